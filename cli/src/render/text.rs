//! A plan for the terminal.

use std::fmt::Write;

use clusterplan_engine::plan::{ObjectAction, ObjectChange};
use clusterplan_engine::report::{Change, NodeChange, Report};
use clusterplan_engine::types::document::{DiffLine, LineChange};
use clusterplan_engine::types::words::{count, list, printable};

use super::style::{BOLD, DIM, GREEN, RED, YELLOW};
use super::{applications, highlights, sentences};

/// `note` ends the heading.
pub fn render(report: &Report, note: Option<&str>) -> String {
    let mut heading = format!("{BOLD}{}{BOLD:#}: {}\n", report.cluster.name, printable(&sentences::size(report)));
    heading.extend(sentences::caveats(report).map(|caveat| format!("{YELLOW}{caveat}{YELLOW:#}\n")));
    heading.extend(note.map(|note| format!("{DIM}{note}{DIM:#}\n")));
    let blocked = report.blocked.iter().map(ToString::to_string);
    let sections = [
        heading,
        highlighted(report),
        drift(report),
        nodes(report),
        stacks(report),
        settings(report),
        forecast(report),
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
    let objects = sentences::drifted_objects(report)
        .map(|(change, what)| format!("  {}: {what}\n", printable(&change.object.to_string())));
    titled(&format!("{YELLOW}Drift, since the last apply{YELLOW:#}"), entries.chain(objects).collect())
}

fn highlighted(report: &Report) -> String {
    let lines = highlights::of(report).into_iter().map(|(highlight, objects)| {
        format!(
            "  {:5}  {}\n",
            highlights::label(highlight.topic),
            printable(&format!("{} {}", list(objects, 10), highlight.what))
        )
    });
    titled(&format!("{YELLOW}{}{YELLOW:#}", highlights::TITLE), lines.collect())
}

fn forecast(report: &Report) -> String {
    let rest = applications::staying_up(&report.impact).map(|sentence| format!("  {sentence}\n"));
    let rows = applications::text(report.impact.applications.iter());
    titled(&format!("{BOLD}{}{BOLD:#}", applications::TITLE), rows + &rest.unwrap_or_default())
}

fn settings(report: &Report) -> String {
    let lines = report.settings.iter().map(|setting| {
        let edit =
            format!("{}: {} -> {}", setting.key, sentences::value(&setting.before), sentences::value(&setting.after));
        match &setting.weakens {
            Some(what) => format!("  {RED}!{RED:#} {}  {RED}weakens a guard:{RED:#} {what}\n", printable(&edit)),
            None => format!("  {YELLOW}~{YELLOW:#} {}\n", printable(&edit)),
        }
    });
    titled(&format!("{BOLD}Settings{BOLD:#}"), lines.collect())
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
        text.extend(stack.objects.iter().map(object));
        let Some(release) = &stack.release else { continue };
        let (objects, notes) = sentences::release(release);
        let mut rendered: String = objects.into_iter().map(object).collect();
        if !release.labels.is_empty() {
            rendered += &format!("  {YELLOW}~ the shared labels{YELLOW:#}\n{}", diff_lines(&release.labels));
        }
        rendered.extend(notes.iter().map(|note| format!("  {}.\n", printable(note))));
        _ = writeln!(text, "    {BOLD}rendered by Helm{BOLD:#}");
        text.extend(rendered.lines().map(|line| format!("  {line}\n")));
    }
    text
}

fn object(object: &ObjectChange) -> String {
    let (sign, colour) = match object.change {
        ObjectAction::Add => ('+', GREEN),
        ObjectAction::Change if object.destroys => ('±', RED),
        ObjectAction::Change => ('~', YELLOW),
        ObjectAction::Remove => ('-', RED),
    };
    let note = object.note.as_ref().map(|note| format!("  {}", printable(note))).unwrap_or_default();
    format!("  {colour}{sign} {}{colour:#}{note}\n{}", printable(&object.object.to_string()), diff_lines(&object.diff))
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
        return match sentences::only_settings(report) {
            _ if !report.blocked.is_empty() => String::new(),
            Some(summary) => format!("This has {summary}.\n"),
            None => "No changes.\n".into(),
        };
    }
    let stages = report.order.iter().zip(1..).map(|(stage, number)| {
        format!("{BOLD}{:9}{BOLD:#}{number}. {}\n", if number == 1 { "Order" } else { "" }, printable(stage))
    });
    let time = sentences::duration(report).map(|time| format!("{BOLD}Time{BOLD:#}     {time}\n")).unwrap_or_default();
    format!("{}{time}{BOLD}Impact{BOLD:#}   {}\n", stages.collect::<String>(), sentences::impact(report))
}
