use std::path::PathBuf;
use std::process::ExitCode;

use super::plan::Comparison;
use crate::error::Outcome;
use crate::options::local_path;
use crate::project::Project;
use crate::render::graph::{self, Notation};
use crate::{output, plan_file, rollout};

/// Print the plan's operations and what each waits for
#[derive(clap::Args)]
pub struct Graph {
    /// A file from `plan --out`, instead of a new plan
    #[arg(conflicts_with_all = ["against", "no_refresh", "request"], value_parser = local_path())]
    saved_plan: Option<PathBuf>,
    /// How to print the graph
    #[arg(long, value_enum, default_value = "dot", ignore_case = true)]
    format: Notation,
    #[command(flatten)]
    comparison: Comparison,
}

impl Graph {
    pub async fn run(self, project: &Project) -> Outcome {
        let report = match &self.saved_plan {
            Some(path) => plan_file::read(path)?.plan,
            None => self.comparison.plan(project, None).await?,
        };
        output::print(&graph::render(&report, self.format))?;
        rollout::fail_if_blocked(&report)?;
        Ok(ExitCode::SUCCESS)
    }
}
