use std::process::ExitCode;

use clusterplan_engine::config::schema;
use clusterplan_engine::report::Report;
use clusterplan_providers::machine::Registry;

use crate::error::Outcome;
use crate::{events, output};

/// Print a JSON Schema, for editors or policy tools
#[derive(clap::Args)]
pub struct Schema {
    #[arg(value_enum, default_value = "cluster", ignore_case = true)]
    of: Subject,
}

#[derive(Clone, clap::ValueEnum)]
enum Subject {
    /// The cluster file
    Cluster,
    /// The output of `plan --format json`
    Plan,
    /// A line of `apply --format json`
    Event,
}

impl Schema {
    pub fn run(self) -> Outcome {
        output::print_json(&match self.of {
            Subject::Cluster => schema::schema(&Registry::built_in_schemas()),
            Subject::Plan => Report::schema(),
            Subject::Event => events::schema(),
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
