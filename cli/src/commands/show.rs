use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clusterplan_engine::saved::SavedPlan;
use clusterplan_providers::local::read_bounded;

use crate::error::{Error, Outcome};
use crate::format::Presentation;
use crate::options::local_path;

const LARGEST_PLAN: usize = 256 << 20;

/// Show a saved plan
#[derive(clap::Args)]
pub struct Show {
    /// A file from `plan --out`
    #[arg(value_parser = local_path())]
    saved_plan: PathBuf,
    #[command(flatten)]
    presentation: Presentation,
}

impl Show {
    pub fn run(self) -> Outcome {
        self.presentation.print(&read_saved(&self.saved_plan)?.plan)?;
        Ok(ExitCode::SUCCESS)
    }
}

pub fn read_saved(path: &Path) -> Result<SavedPlan, Error> {
    let cannot = |cause: &dyn std::fmt::Display| Error::invalid(format!("cannot read {}: {cause}", path.display()));
    match read_bounded(path, LARGEST_PLAN).map_err(|error| cannot(&error))? {
        bytes if bytes.len() > LARGEST_PLAN => Err(cannot(&"it is larger than 256 MiB")),
        bytes => SavedPlan::read(&bytes).map_err(|error| cannot(&error)),
    }
}
