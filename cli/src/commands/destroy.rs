use clusterplan_engine::pipeline::Job;
use clusterplan_engine::types::options::Goal;

use crate::error::Outcome;
use crate::project::Project;
use crate::rollout::Rollout;

/// Remove the cluster, with all its data, from every machine
#[derive(clap::Args)]
pub struct Destroy {
    #[command(flatten)]
    rollout: Rollout,
}

impl Destroy {
    pub async fn run(self, project: &Project) -> Outcome {
        self.rollout.run(project, Job::new(Goal::Destroy)).await
    }
}
