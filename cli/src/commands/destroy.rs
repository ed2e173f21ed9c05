use clusterplan_engine::plan::Goal;
use clusterplan_engine::workflow::Proposal;

use crate::error::{Error, Outcome};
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
        let plan =
            || Proposal::live(Goal::Destroy, &session.desired, session.world(), &session.store, project.simulate);
        let mut proposal = plan().await?;
        if proposal.report.provisional {
            // Stopped machines are started first, to see whose they are.
            self.rollout.run(&session, &proposal, None).await?;
            proposal = plan().await?;
        }
        match proposal.report.provisional {
            true => Err(Error::plain("a machine has stopped again, so nothing was deleted")),
            false => self.rollout.run(&session, &proposal, Checkout::of(project, &proposal).head.as_ref()).await,
        }
    }
}
