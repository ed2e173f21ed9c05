//! Mistakes in the cluster file, each with its line.

use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use clusterplan_engine::types::masking::Lines;
use clusterplan_engine::types::problem::{Problem, Problems, Severity};
use clusterplan_engine::types::secret::looks_sensitive;
use clusterplan_engine::types::words::printable;

const MAX_SHOWN: usize = 100;
const MAX_SHOWN_LINE_LENGTH: usize = 300;

/// `name` gives a file's name as the user would write it.
pub fn render(problems: &Problems, name: impl Fn(&Path) -> String) -> String {
    let renderer = Renderer::styled().term_width(2 * MAX_SHOWN_LINE_LENGTH);
    let mut text = String::new();
    for problem in problems.iter().take(MAX_SHOWN) {
        let file = &problems.files[problem.at.file];
        text += &renderer.render(&[diagnose(problem, problems, &printable(&name(&file.path)))]);
        text.push('\n');
    }
    text.extend(problems.iter().nth(MAX_SHOWN).map(|_| format!("  Only the first {MAX_SHOWN} problems are shown.\n")));
    text
}

fn diagnose<'a>(problem: &Problem, problems: &'a Problems, file: &str) -> Group<'a> {
    let source = &problems.files[problem.at.file].text;
    let (before, rest) = source.split_at(source.floor_char_boundary(problem.at.start));
    let start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let line = source[start..before.len() + rest.find('\n').unwrap_or(rest.len())].trim_end();
    let number = before.matches('\n').count() + 1;
    let has_place = problem.at.end > 0;

    let message = printable(&problem.message);
    let message = if has_place { format!("{file}:{number}: {message}") } else { message };
    let level = match problem.severity {
        Severity::Error | Severity::Fault => Level::ERROR,
        Severity::Warning => Level::WARNING,
    };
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
    let is_quoted = has_place
        && !may_be_secret
        && line.len() <= MAX_SHOWN_LINE_LENGTH
        && printable(&line.replace('\t', " ")).len() == line.len();
    let quote = Snippet::source(line).line_start(number).annotation(AnnotationKind::Primary.span(0..line.len()));
    let quote = is_quoted.then_some(quote);
    level.primary_title(message).elements(quote).element(Level::HELP.message(printable(&problem.hint)))
}
