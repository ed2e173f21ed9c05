use std::process::ExitCode;

use clusterplan_engine::workflow::refresh;

use crate::error::{Error, Outcome};
use crate::project::Project;
use crate::terminal;

/// Print an administrator's talosconfig, with the servers' present addresses
#[derive(clap::Args)]
pub struct Talosconfig;

impl Talosconfig {
    pub async fn run(self, project: &Project) -> Outcome {
        let session = project.open(None)?;
        let cluster = session.talos().ok_or(Error::plain("only a real Talos cluster has a talosconfig"))?;
        let observed = refresh(session.world(), &session.store, &session.desired).await?;
        terminal::print(&cluster.talosconfig(&observed).await?)?;
        Ok(ExitCode::SUCCESS)
    }
}
