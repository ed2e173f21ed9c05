use std::process::ExitCode;

use clusterplan_engine::desired::Desired;
use clusterplan_engine::report::status;

use crate::error::Outcome;
use crate::format::Listing;
use crate::project::Project;
use crate::render;
use crate::session::{Needs, Session};

/// Show how the cluster and its nodes are. Exits with 1 if anything is unhealthy
#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    listing: Listing,
}

impl Status {
    pub async fn run(self, project: &Project) -> Outcome {
        let session = Session::open(project, None, Needs::Logins)?;
        let observed = session.pipeline().refresh().await?;
        let desired = Desired::declared(&session.config, &observed);
        let status_details = if observed.cluster.known().is_some() {
            session.pipeline().backend.status_details(&desired).await.ok()
        } else {
            None
        };
        let mut status = status::Status::of(&desired, &observed, status_details.unwrap_or_default(), project.simulate);
        if let Ok(backend) = session.live() {
            backend.driver.extend_status(&mut status, &observed).await;
        }
        self.listing.print(&status, render::status::render)?;
        Ok(ExitCode::from(u8::from(!status.healthy)))
    }
}
