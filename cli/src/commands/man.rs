use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;

use crate::Cli;
use crate::error::{Error, Outcome};

/// Write the man pages
#[derive(clap::Args)]
pub struct Man {
    /// Where to put them, such as ~/.local/share/man/man1
    folder: PathBuf,
}

impl Man {
    pub fn run(self) -> Outcome {
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.folder))
            .map_err(|error| Error::plain(format!("cannot write to {}: {error}", self.folder.display())))?;
        Ok(ExitCode::SUCCESS)
    }
}
