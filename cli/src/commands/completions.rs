use std::process::ExitCode;

use clap::CommandFactory;

use crate::error::Outcome;
use crate::{Cli, terminal};

/// Print a shell's completion script
#[derive(clap::Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "clusterplan", &mut script);
        terminal::print(&String::from_utf8_lossy(&script))?;
        Ok(ExitCode::SUCCESS)
    }
}
