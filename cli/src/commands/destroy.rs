use clusterplan_engine::plan::Goal;
use clusterplan_engine::workflow::Proposal;

use crate::error::Outcome;
use crate::project::Project;
use crate::rollout::{self, Rollout};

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
        let (revision, _) = rollout::checkout(project, &proposal);
        self.rollout.run(&session, &proposal, revision.as_ref()).await
    }
}
