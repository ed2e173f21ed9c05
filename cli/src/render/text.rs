//! A plan for the terminal.

use std::fmt::Write;

use clusterplan_engine::plan::ObjectAction;
use clusterplan_engine::report::{Change, NodeChange, Report};
use clusterplan_engine::types::document::{DiffLine, LineChange};
use clusterplan_engine::types::words::{count, printable};

use super::sentences;
use super::style::{BOLD, DIM, GREEN, RED, YELLOW};

pub fn render(report: &Report) -> String {
    let mut heading = format!("{BOLD}{}{BOLD:#}: {}\n", report.cluster.name, printable(&sentences::size(report)));
    heading.extend(sentences::caveats(report).map(|caveat| format!("{YELLOW}{caveat}{YELLOW:#}\n")));
    let blocked = report.blocked.iter().map(ToString::to_string);
    let sections = [
        heading,
        drift(report),
        nodes(report),
        stacks(report),
        titled(&format!("{RED}Blocked{RED:#}"), blocked.map(|line| format!("  ! {}\n", printable(&line))).collect()),
        titled(
            &format!("{YELLOW}Warnings{YELLOW:#}"),
            report.warnings.iter().map(|line| format!("  * {}\n", printable(line))).collect(),
        ),
        rollout(report),
        format!("{BOLD}Plan: {}.{BOLD:#}\n", sentences::totals(report)),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

fn titled(title: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("{title}\n{body}") }
}

fn drift(report: &Report) -> String {
    let entries = report.drift.iter().map(|drift| {
        format!(
            "  {}: {}\n{}",
            drift.node,
            printable(&drift.what),
            drift.diff.as_ref().map(|diff| diff_lines(&diff.lines)).unwrap_or_default()
        )
    });
    titled(&format!("{YELLOW}Drift, since the last apply{YELLOW:#}"), entries.collect())
}

fn nodes(report: &Report) -> String {
    let widest = |length: fn(&NodeChange) -> usize| report.nodes.iter().map(length).max().unwrap_or(0).min(63);
    let (names, hosts) = (widest(|node| node.node.as_str().len()), widest(|node| node.host.len()));
    let mut text = String::new();
    for group in sentences::alike(&report.nodes) {
        let first = group[0];
        let (sign, colour) = match first.change {
            Change::Add => ('+', GREEN),
            Change::Change => ('~', YELLOW),
            Change::Replace => ('±', RED),
            Change::Remove => ('-', RED),
        };
        let steps = printable(&first.steps.join(", "));
        for node in &group {
            _ = writeln!(
                text,
                "  {colour}{sign} {:names$}{colour:#}  {:6}  {:hosts$}  {steps}",
                node.node,
                node.role,
                printable(&node.host)
            );
            text.extend(sentences::losses(node).map(|losses| format!("        {}\n", printable(&losses))));
        }
        for diff in &first.diffs {
            let shared = if group.len() > 1 {
                format!(", the same on {}", count(group.len(), first.role.as_str()))
            } else {
                String::new()
            };
            _ = write!(text, "      {DIM}{}{shared}{DIM:#}\n{}", printable(&diff.file), diff_lines(&diff.lines));
        }
    }
    text
}

fn stacks(report: &Report) -> String {
    let mut text = String::new();
    for stack in &report.stacks {
        let steps = if stack.steps.is_empty() { String::new() } else { format!(": {}", stack.steps.join(", ")) };
        _ = writeln!(text, "  {BOLD}{} {}{BOLD:#}{}", stack.kind, stack.stack, printable(&steps));
        for object in &stack.objects {
            let (sign, colour) = match object.change {
                ObjectAction::Add => ('+', GREEN),
                ObjectAction::Change => ('~', YELLOW),
                ObjectAction::Remove => ('-', RED),
            };
            let note = object.note.as_ref().map(|note| format!("  {}", printable(note))).unwrap_or_default();
            _ = write!(
                text,
                "  {colour}{sign} {}{colour:#}{note}\n{}",
                printable(&object.object.to_string()),
                diff_lines(&object.diff)
            );
        }
    }
    text
}

fn diff_lines(lines: &[DiffLine]) -> String {
    let lines = lines.iter().map(|line| {
        let text = printable(&line.text);
        match line.change {
            LineChange::Same => format!("        {text}\n"),
            LineChange::Added => format!("      {GREEN}+ {text}{GREEN:#}\n"),
            LineChange::Removed => format!("      {RED}- {text}{RED:#}\n"),
        }
    });
    lines.collect()
}

fn rollout(report: &Report) -> String {
    if report.operations.is_empty() {
        return if report.blocked.is_empty() { "No changes.\n".into() } else { String::new() };
    }
    let stages = report.order.iter().zip(1..).map(|(stage, number)| {
        format!("{BOLD}{:9}{BOLD:#}{number}. {}\n", if number == 1 { "Order" } else { "" }, printable(stage))
    });
    format!("{}{BOLD}Impact{BOLD:#}   {}\n", stages.collect::<String>(), sentences::impact(report))
}
