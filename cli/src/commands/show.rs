use std::path::PathBuf;
use std::process::ExitCode;

use crate::error::Outcome;
use crate::format::Presentation;
use crate::options::local_path;
use crate::plan_file;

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
        self.presentation.print(&plan_file::read(&self.saved_plan)?.plan)?;
        Ok(ExitCode::SUCCESS)
    }
}
