use std::process::ExitCode;

use crate::error::Outcome;
use crate::output;

/// Print a shell's completion script
#[derive(clap::Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, mut cli: clap::Command) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut cli, "clusterplan", &mut script);
        output::print(&String::from_utf8_lossy(&script))?;
        Ok(ExitCode::SUCCESS)
    }
}
