use std::process::ExitCode;

use clusterplan_engine::types::failure::ErrorCode;

use crate::error::{Error, Outcome};
use crate::output;
use crate::project::Project;
use crate::session::{Needs, Session};

/// Print an administrator's talosconfig, with the servers' present addresses
#[derive(clap::Args)]
pub struct Talosconfig;

impl Talosconfig {
    pub async fn run(self, project: &Project) -> Outcome {
        let session = Session::open(project, None, Needs::Logins)?;
        let cluster = session
            .live()
            .map_err(|_| Error::new(ErrorCode::Unsupported, "only a real Talos cluster has a talosconfig"))?;
        let observed = session.pipeline().refresh().await?;
        output::print(&cluster.driver.talosconfig(&observed).await?)?;
        Ok(ExitCode::SUCCESS)
    }
}
