//! Mistakes in the cluster file, each with its line.

use std::io::IsTerminal;
use std::path::Path;

use clusterplan_engine::types::masking::Lines;
use clusterplan_engine::types::problem::{Problem, Problems, Severity};
use clusterplan_engine::types::secret::looks_sensitive;
use clusterplan_engine::types::words::printable;
use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource};

const MAX_SHOWN: usize = 100;
const LONGEST_LINE_SHOWN: usize = 300;

/// `name` gives a file's name as the user would write it.
pub fn render(problems: &Problems, name: impl Fn(&Path) -> String) -> String {
    let theme = if std::io::stderr().is_terminal() { GraphicalTheme::unicode() } else { GraphicalTheme::none() };
    let handler = GraphicalReportHandler::new_themed(theme).with_context_lines(0).with_wrap_lines(false);
    let mut text = String::new();
    for problem in problems.iter().take(MAX_SHOWN) {
        let file = &problems.files[problem.at.file];
        _ = handler.render_report(&mut text, diagnose(problem, problems, &printable(&name(&file.path))).as_ref());
    }
    text.extend(problems.iter().nth(MAX_SHOWN).map(|_| format!("  Only the first {MAX_SHOWN} problems are shown.\n")));
    text
}

fn diagnose(problem: &Problem, problems: &Problems, file: &str) -> miette::Report {
    let source = &problems.files[problem.at.file].text;
    let (before, rest) = source.split_at(source.floor_char_boundary(problem.at.start));
    let start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let line = source[start..before.len() + rest.find('\n').unwrap_or(rest.len())].trim_end();
    let number = before.matches('\n').count() + 1;
    let has_place = problem.at.end > 0;

    let message = printable(&problem.message);
    let message = if has_place { format!("{file}:{number}: {message}") } else { message };
    let diagnostic = match problem.severity {
        Severity::Error | Severity::Fault => MietteDiagnostic::new(message),
        Severity::Warning => {
            MietteDiagnostic::new(format!("warning: {message}")).with_severity(miette::Severity::Warning)
        }
    };
    let diagnostic = diagnostic.with_help(printable(&problem.hint));
    let suggests_secret_here = |other: &Problem| {
        other.at.file == problem.at.file
            && (start..=start + line.len()).contains(&other.at.start)
            && (other.is_at_secret || other.message.contains("unknown key"))
    };
    // Errors end up in CI logs, so a line that may hold a secret is named and not quoted.
    let may_be_secret = problem.message.starts_with("not valid")
        || problems.iter().any(suggests_secret_here)
        || Lines::default().mask(line) != line
        || looks_sensitive(line)
        || looks_sensitive(&problem.message)
        || line.to_lowercase().contains("key");
    if !has_place
        || may_be_secret
        || line.len() > LONGEST_LINE_SHOWN
        || printable(&line.replace('\t', " ")).len() != line.len()
    {
        return diagnostic.into();
    }
    let span = LabeledSpan::underline(number - 1..number - 1 + line.len());
    miette::Report::new(diagnostic.with_label(span))
        .with_source_code(NamedSource::new(file, "\n".repeat(number - 1) + line))
}
