use clusterplan_engine::pipeline::Job;
use clusterplan_engine::types::options::Goal;

use crate::error::Outcome;
use crate::project::Project;
use crate::rollout::Rollout;

/// Stop managing the cluster: remove clusterplan's markers and records, and restart nothing
#[derive(clap::Args)]
pub struct Release {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Release {
    pub async fn run(self, project: &Project) -> Outcome {
        Rollout::harmless(self.yes).run(project, Job::new(Goal::Release)).await
    }
}
