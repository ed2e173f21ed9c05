//! An apply's progress: live on a terminal, and timestamped lines elsewhere.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use clusterplan_engine::backend::Outcome;
use clusterplan_engine::execute::Event;
use clusterplan_engine::plan::Kind;
use clusterplan_engine::report::Report;
use clusterplan_engine::types::names::OperationId;
use clusterplan_engine::types::words::printable;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::style::{DIM, GREEN, RED};
use crate::terminal;

pub struct Progress {
    /// The display and its overall bar, on a terminal.
    live: Option<(MultiProgress, ProgressBar)>,
    running: Mutex<HashMap<OperationId, Running>>,
}

struct Running {
    since: Instant,
    note: String,
    spinner: Option<ProgressBar>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

impl Progress {
    pub fn new(report: &Report) -> Self {
        let total = report.operations.iter().filter(|step| step.kind != Kind::Barrier).count() as u64;
        let live = std::io::stderr().is_terminal().then(|| {
            let display = MultiProgress::new();
            let overall = display.add(ProgressBar::new(total).with_style(style("{bar:30} {pos}/{len} {elapsed}")));
            (display, overall)
        });
        terminal::tell("");
        Progress { live, running: Mutex::default() }
    }

    pub fn say(&self, line: &str) {
        match &self.live {
            Some((display, _)) => display.suspend(|| terminal::tell(line)),
            None => terminal::tell(&format!("{:.0} {line}", jiff::Timestamp::now())),
        }
    }

    pub fn show(&self, event: &Event<'_>) {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::Started(operation) => {
                let spinner = self.live.as_ref().map(|(display, overall)| {
                    let spinner =
                        ProgressBar::new_spinner().with_style(style("{spinner} {prefix} {elapsed} {wide_msg}"));
                    display.insert_before(overall, spinner.with_prefix(operation.id.to_string()))
                });
                match &spinner {
                    Some(spinner) => spinner.enable_steady_tick(Duration::from_millis(120)),
                    None => self.say(&format!("start  {}", operation.id)),
                }
                running.insert(operation.id.clone(), Running { since: Instant::now(), note: String::new(), spinner });
            }
            Event::Note(operation, note) => {
                let Some(state) = running.get_mut(&operation.id).filter(|state| state.note != *note) else { return };
                state.note.clone_from(note);
                match &state.spinner {
                    Some(spinner) => spinner.set_message(printable(note)),
                    None => self.say(&format!("       {}: {}", operation.id, printable(note))),
                }
            }
            Event::Ended(operation, outcome) => {
                let Some(state) = running.remove(&operation.id) else { return };
                state.spinner.inspect(ProgressBar::finish_and_clear);
                self.live.iter().for_each(|(_, overall)| overall.inc(1));
                let Outcome::Failed(failure) = outcome else {
                    return self.say(&format!(
                        "{GREEN}done{GREEN:#}   {} {DIM}({:.1} s){DIM:#}",
                        operation.id,
                        state.since.elapsed().as_secs_f32()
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
