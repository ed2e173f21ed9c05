//! What happens to the workloads, as rows.

use clusterplan_engine::plan::{Application, Effect};
use clusterplan_engine::report::Impact;
use clusterplan_engine::types::words::count;

use super::markup::{code, prose};
use super::table::table;

pub const TITLE: &str = "Applications";
pub const MARKDOWN_HEADER: &str = "| Effect | Workload | Why |\n|---|---|---|\n";

fn label(effect: Effect) -> String {
    effect.to_string().replace('-', " ")
}

pub fn text<'a>(applications: impl Iterator<Item = &'a Application>) -> String {
    table(
        applications
            .map(|application| [label(application.effect), application.id.to_string(), application.reason.clone()]),
    )
}

/// `clip` shortens a text.
pub fn markdown_row(application: &Application, clip: impl Fn(&str) -> String) -> String {
    let stress = if application.effect > Effect::Unknown { "**" } else { "" };
    let (name, reason) = (code(&clip(&application.id.to_string())), prose(&clip(&application.reason)));
    format!("| {stress}{}{stress} | {name} | {reason} |\n", label(application.effect))
}

/// Absent if nothing is forecast, or if no other workload is touched.
pub fn staying_up(impact: &Impact) -> Option<String> {
    let others = impact.staying_up.filter(|others| *others > 0)?;
    let noun = if impact.applications.is_empty() { "workload" } else { "other" };
    Some(format!("{} {} up.", count(others, noun), if others == 1 { "stays" } else { "stay" }))
}
