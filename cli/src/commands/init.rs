use std::fs;
use std::io::ErrorKind;
use std::process::ExitCode;

use clusterplan_providers::local::write_new;

use crate::error::{Error, Outcome};
use crate::output;
use crate::project::Project;

/// Write a starter cluster file
#[derive(clap::Args)]
pub struct Init {
    /// Describe Lima VMs on this machine, instead of hosts to fill in
    #[arg(long)]
    lima: bool,
}

impl Init {
    pub fn run(self, project: &Project) -> Outcome {
        let path = project.display(&project.file_name);
        let write = || {
            fs::create_dir_all(&project.folder.0)?;
            let text = if self.lima { include_str!("starter-lima.toml") } else { include_str!("starter.toml") };
            write_new(&path, text.as_bytes())
        };
        write().map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => {
                Error::plain(format!("{} already exists; name another file with -f", path.display()))
            }
            _ => Error::plain(format!("cannot write {}: {error}", path.display())),
        })?;
        output::print(&format!(
            "Wrote {}. Try it with `clusterplan apply --simulate{}`.\n",
            path.display(),
            project.flags()
        ))?;
        Ok(ExitCode::SUCCESS)
    }
}
