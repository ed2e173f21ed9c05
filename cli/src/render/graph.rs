//! A plan's graph, for Graphviz or Mermaid. An arrow leads to what happens after.

use std::collections::HashMap;
use std::fmt::Write;

use clusterplan_engine::plan::{Disruption, Kind};
use clusterplan_engine::report::{Report, Step};

use super::sentences;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Notation {
    Dot,
    Mermaid,
}

/// A saved plan could hold any id, and neither notation has an escape for everything.
fn label(id: &str) -> String {
    id.chars().map(|c| if c.is_ascii_alphanumeric() || "-_./".contains(c) { c } else { '?' }).collect()
}

fn colour(step: &Step) -> Option<&'static str> {
    match step.disruption {
        Disruption::None => None,
        Disruption::Restart | Disruption::Drain => Some("orange"),
        Disruption::Destroy => Some("red"),
    }
}

pub fn render(report: &Report, notation: Notation) -> String {
    match notation {
        Notation::Dot => dot(report),
        Notation::Mermaid => mermaid(report),
    }
}

fn dot(report: &Report) -> String {
    let mut text = format!("digraph \"{}\" {{\n  rankdir=LR;\n  node [shape=box];\n", report.cluster.name);
    text.extend(sentences::caveats(report).map(|caveat| format!("  // {caveat}\n")));
    for step in &report.operations {
        let id = label(step.id.as_str());
        let shape = (step.kind == Kind::Barrier).then(|| " [shape=point]".to_owned());
        _ = writeln!(
            text,
            "  \"{id}\"{};",
            colour(step).map(|colour| format!(" [color={colour}]")).or(shape).unwrap_or_default()
        );
        text.extend(step.after.iter().map(|earlier| format!("  \"{}\" -> \"{id}\";\n", label(earlier.as_str()))));
    }
    text + "}\n"
}

fn mermaid(report: &Report) -> String {
    let numbers: HashMap<_, usize> = report.operations.iter().map(|step| &step.id).zip(0..).collect();
    let mut text = String::from("flowchart LR\n");
    text.extend(sentences::caveats(report).map(|caveat| format!("  %% {caveat}\n")));
    for (number, step) in report.operations.iter().enumerate() {
        _ = writeln!(text, "  n{number}[\"{}\"]", label(step.id.as_str()));
        text.extend(colour(step).map(|colour| format!("  style n{number} stroke:{colour}\n")));
        text.extend(
            step.after.iter().filter_map(|id| numbers.get(id)).map(|earlier| format!("  n{earlier} --> n{number}\n")),
        );
    }
    text
}
