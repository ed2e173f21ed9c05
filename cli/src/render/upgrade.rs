//! The answer of `upgrade`.

use clusterplan_engine::config::Concern;
use clusterplan_engine::report::upgrade::{Stage, Status, Upgrade};
use clusterplan_engine::types::words::printable;
use jiff::civil::Date;

use super::markup::{code, fit, prose};
use super::style::{BOLD, RED, YELLOW};

fn support(end: Option<Date>) -> String {
    end.map(|end| format!(" (end of support {end})")).unwrap_or_default()
}

fn subject(answer: &Upgrade) -> String {
    let place = if answer.simulated { "(simulated) " } else { "" };
    format!("{place}is at {}{}", answer.from, support(answer.end_of_support))
}

fn title(stage: &Stage) -> String {
    let status = match stage.status {
        Status::Open => "nothing that was checked blocks it",
        Status::Blocked => "blocked",
        Status::Unknown => "unknown",
    };
    format!("{}{}: {status}", stage.version, support(stage.end_of_support))
}

fn weight(finding: &Concern) -> &'static str {
    if finding.blocks { "blocks" } else { "warning" }
}

fn conclusion(answer: &Upgrade) -> String {
    match (answer.steps.first(), answer.next) {
        (None, _) => "There is no later release to go to.".into(),
        (_, Some(next)) => format!("The next step is {next}."),
        (Some(first), None) => match first.status {
            Status::Open => format!("The next step is a release of {}.", first.version),
            Status::Blocked => format!("The next step, {}, is blocked.", first.version),
            Status::Unknown => format!("It is unknown what stands in the way of {}.", first.version),
        },
    }
}

pub fn text(answer: &Upgrade) -> String {
    let mut text = format!("{BOLD}{}{BOLD:#} {}\n", answer.cluster, subject(answer));
    for (stage, number) in answer.steps.iter().zip(1..) {
        text += &format!("\n{BOLD}{number}. {}{BOLD:#}\n", title(stage));
        for finding in &stage.findings {
            let colour = if finding.blocks { RED } else { YELLOW };
            text += &format!("  {colour}{:7}{colour:#}  {}\n", weight(finding), printable(&finding.message));
        }
    }
    if !answer.unchecked.is_empty() {
        text += &format!("\n{BOLD}Not checked{BOLD:#}\n");
        text.extend(answer.unchecked.iter().map(|spot| format!("  {}\n", printable(spot))));
    }
    text + &format!("\n{BOLD}{}{BOLD:#}\n", conclusion(answer))
}

pub fn markdown(answer: &Upgrade, budget: usize) -> String {
    let mut lines = vec![format!("\n{}\n", prose(&conclusion(answer)))];
    for (stage, number) in answer.steps.iter().zip(1..) {
        lines.push(format!("\n#### {number}. {}\n", prose(&title(stage))));
        lines.extend(stage.findings.first().map(|_| "\n".into()));
        let line = |finding: &Concern| format!("- **{}** {}\n", weight(finding), prose(&finding.message));
        lines.extend(stage.findings.iter().map(line));
    }
    lines.extend(answer.unchecked.first().map(|_| "\n#### Not checked\n\n".into()));
    lines.extend(answer.unchecked.iter().map(|spot| format!("- {}\n", prose(spot))));
    fit(format!("### {} {}\n", code(answer.cluster.as_str()), prose(&subject(answer))), lines, budget)
}
