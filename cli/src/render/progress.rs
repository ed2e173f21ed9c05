//! An apply's progress: live on a terminal, and timestamped lines elsewhere.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::Duration;

use clusterplan_engine::backend::Outcome;
use clusterplan_engine::execute::Event;
use clusterplan_engine::plan::Kind;
use clusterplan_engine::report::Report;
use clusterplan_engine::types::names::OperationId;
use clusterplan_engine::types::words::printable;
use clusterplan_providers::lock;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::style::{DIM, GREEN, RED};
use crate::terminal;

pub struct Progress {
    /// The display and its overall bar, on a terminal.
    live: Option<(MultiProgress, ProgressBar)>,
    spinners: Mutex<HashMap<OperationId, ProgressBar>>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

impl Progress {
    pub fn new(report: &Report) -> Self {
        let total = report.operations.iter().filter(|step| step.kind != Kind::Barrier).count() as u64;
        // A log's lines would tear the display.
        let is_live = std::io::stderr().is_terminal() && !tracing::enabled!(tracing::Level::DEBUG);
        let live = is_live.then(|| {
            let display = MultiProgress::new();
            let overall = display.add(ProgressBar::new(total).with_style(style("{bar:30} {pos}/{len} {elapsed}")));
            (display, overall)
        });
        terminal::tell("");
        Progress { live, spinners: Mutex::default() }
    }

    pub fn say(&self, line: &str) {
        match &self.live {
            Some((display, _)) => display.suspend(|| terminal::tell(line)),
            None => terminal::tell(&format!("{:.0} {line}", jiff::Timestamp::now())),
        }
    }

    pub fn show(&self, event: &Event<'_>) {
        let mut spinners = lock(&self.spinners);
        match event {
            Event::Started(operation) => match &self.live {
                Some((display, overall)) => {
                    let spinner =
                        ProgressBar::new_spinner().with_style(style("{spinner} {prefix} {elapsed} {wide_msg}"));
                    let spinner = display.insert_before(overall, spinner.with_prefix(operation.id.to_string()));
                    spinner.enable_steady_tick(Duration::from_millis(120));
                    spinners.insert(operation.id.clone(), spinner);
                }
                None => self.say(&format!("start  {}", operation.id)),
            },
            Event::Note(operation, note) => match spinners.get(&operation.id) {
                Some(spinner) => spinner.set_message(printable(note)),
                None => self.say(&format!("       {}: {}", operation.id, printable(note))),
            },
            Event::Ended(operation, outcome, took) => {
                spinners.remove(&operation.id).inspect(ProgressBar::finish_and_clear);
                self.live.iter().for_each(|(_, overall)| overall.inc(1));
                let Outcome::Failed(failure) = outcome else {
                    return self.say(&format!(
                        "{GREEN}done{GREEN:#}   {} {DIM}({:.1} s){DIM:#}",
                        operation.id,
                        took.as_secs_f32()
                    ));
                };
                self.say(&format!("{RED}failed{RED:#} {}: {}", operation.id, printable(&failure.cause)));
                failure
                    .remote_log
                    .iter()
                    .flat_map(|log| log.lines())
                    .for_each(|line| self.say(&format!("       {DIM}| {}{DIM:#}", printable(line))));
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.live.iter().for_each(|(_, overall)| overall.finish_and_clear());
    }
}
