use clusterplan_engine::plan::Goal;
use clusterplan_engine::workflow::Proposal;

use crate::error::Outcome;
use crate::project::Project;
use crate::rollout::{Checkout, Rollout};

/// Remove the cluster, with all its data, from every machine
#[derive(clap::Args)]
pub struct Destroy {
    #[command(flatten)]
    rollout: Rollout,
}

impl Destroy {
    pub async fn run(self, project: &Project) -> Outcome {
        let session = project.open(Some("destroy"))?;
        let proposal =
            Proposal::live(Goal::Destroy, &session.desired, session.world(), &session.store, project.simulate).await?;
        self.rollout.run(&session, &proposal, Checkout::of(project, &proposal).head.as_ref()).await
    }
}
