use std::process::ExitCode;

use clusterplan_engine::{status, workflow};

use crate::error::Outcome;
use crate::project::Project;
use crate::render::{self, Listing};

/// Show how the cluster and its nodes are. Exits with 1 if anything is unhealthy
#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    listing: Listing,
}

impl Status {
    pub async fn run(self, project: &Project) -> Outcome {
        let session = project.open(None)?;
        let observed = workflow::refresh(session.world(), &session.store, &session.desired).await?;
        let desired = session.desired.fitted_to(&observed);
        let sights =
            if observed.cluster.known().is_some() { session.world().sights(&desired).await.ok() } else { None };
        let mut status = status::Status::of(&desired, &observed, sights.unwrap_or_default(), project.simulate);
        if let Some(talos) = session.talos() {
            status.add_stages(talos.credentials(&observed).await, &observed);
            status.last_snapshot = talos.snapshots().pop();
        }
        self.listing.print(&status, render::status::render)?;
        Ok(ExitCode::from(u8::from(!status.healthy)))
    }
}
