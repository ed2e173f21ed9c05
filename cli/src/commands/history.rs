use std::process::ExitCode;

use clusterplan_engine::types::words::printable;
use clusterplan_state::{Ending, PastRun};
use jiff::Timestamp;
use serde::Serialize;

use crate::error::Outcome;
use crate::format::Listing;
use crate::local_files::LocalFiles;
use crate::project::Project;
use crate::render::style::BOLD;
use crate::render::table::table;

/// List the runs made from this folder, with each operation's result and time
#[derive(clap::Args)]
pub struct History {
    /// How many runs, counting from the last
    #[arg(long, value_name = "N", default_value = "10")]
    limit: u32,
    #[command(flatten)]
    listing: Listing,
}

#[derive(Serialize)]
struct Runs {
    format_version: u32,
    simulated: bool,
    runs: Vec<PastRun>,
}

impl History {
    pub fn run(self, project: &Project) -> Outcome {
        let (config, _) = project.resolve_offline(&project.folder, "", "")?;
        let store = LocalFiles(project).store(&config)?;
        let runs = store.map(|store| store.history(self.limit)).transpose()?.unwrap_or_default();
        self.listing.print(&Runs { format_version: 1, simulated: project.simulate, runs }, render)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn result(ending: Ending, start: Timestamp, end: Option<Timestamp>) -> String {
    let seconds = end.map_or(0.0, |end| end.duration_since(start).as_secs_f32());
    match ending {
        Ending::Done => format!("done in {seconds:.1} s"),
        Ending::Failed => format!("failed after {seconds:.1} s"),
        Ending::Unknown => "did not end".into(),
    }
}

fn render(history: &Runs) -> String {
    let place = if history.simulated { " (simulated)" } else { "" };
    let runs = history.runs.iter().map(|run| {
        let commit = run.git_commit.as_ref().map(|commit| format!(" at {commit:.12}")).unwrap_or_default();
        let heading =
            format!("{} {}{place} by {}{commit}", run.started_at.strftime("%F %T UTC"), run.command, run.operator);
        let operations = run.operations.iter().map(|operation| {
            [
                operation.id.clone(),
                result(operation.result, operation.started_at, operation.ended_at),
                operation.failure.clone().unwrap_or_default(),
            ]
        });
        let ending = result(run.result, run.started_at, run.ended_at);
        format!("{BOLD}{}{BOLD:#}: {ending}\n{}", printable(&heading), table(operations))
    });
    runs.reduce(|earlier, later| format!("{earlier}\n{later}"))
        .unwrap_or(format!("No run{place} has been made from here.\n"))
}
