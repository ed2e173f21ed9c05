//! What `snapshot verify` found.

use clusterplan_engine::types::words::{list, printable};
use clusterplan_providers::live::snapshots::{Check, Verification};
use serde::Serialize;

use super::markup::prose;
use super::style::{BOLD, GREEN, RED};
use super::table::table;

/// Later releases may add fields.
#[derive(Serialize)]
pub struct Verdict {
    format_version: u32,
    snapshot: String,
    /// A node's name, "S3" or a folder. Null for a file that was named.
    place: Option<String>,
    pub passed: bool,
    #[serde(flatten)]
    verification: Verification,
}

fn row(check: &Check) -> [String; 3] {
    let outcome = check.passed.map_or("unknown", |passed| if passed { "ok" } else { "failed" });
    [outcome.into(), format!("{:?}", check.subject).to_lowercase(), check.detail.clone()]
}

impl Verdict {
    pub fn new(snapshot: String, place: Option<String>, verification: Verification) -> Self {
        Verdict { format_version: 1, snapshot, place, passed: verification.has_passed(), verification }
    }

    fn subject(&self) -> String {
        self.place.as_ref().map_or(self.snapshot.clone(), |place| format!("{} (from {place})", self.snapshot))
    }

    fn outcome(&self) -> &'static str {
        if self.passed { "passed" } else { "failed" }
    }

    /// Empty if the database could not be read.
    fn objects(&self) -> String {
        let mut counts: Vec<_> = self.verification.objects.iter().collect();
        counts.sort_by_key(|(_, number)| std::cmp::Reverse(**number));
        list(counts.iter().map(|(resource, number)| format!("{number} {resource}")), 12)
    }

    pub fn text(&self) -> String {
        let colour = if self.passed { GREEN } else { RED };
        let (subject, checks) = (printable(&self.subject()), table(self.verification.checks.iter().map(row)));
        let objects =
            self.verification.revision.map(|_| format!("\n{BOLD}Objects{BOLD:#}  {}\n", printable(&self.objects())));
        format!(
            "{BOLD}{subject}{BOLD:#}: {colour}{}{colour:#}\n\n{checks}{}",
            self.outcome(),
            objects.unwrap_or_default()
        )
    }

    pub fn markdown(&self, budget: usize) -> String {
        let rows = self.verification.checks.iter().map(row);
        let rows: String = rows
            .map(|[outcome, subject, detail]| format!("| {outcome} | {subject} | {} |\n", prose(&detail)))
            .collect();
        let checks = format!(
            "### {}: {}\n\n| Result | Check | Detail |\n| --- | --- | --- |\n{rows}",
            prose(&self.subject()),
            self.outcome()
        );
        let objects = self.verification.revision.map(|_| format!("\nObjects: {}\n", prose(&self.objects())));
        let objects = objects.filter(|objects| checks.len() + objects.len() <= budget);
        checks + &objects.unwrap_or_default()
    }
}
