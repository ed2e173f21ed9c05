use std::path::PathBuf;

use clusterplan_engine::pipeline::Job;
use clusterplan_engine::saved::SavedPlan;
use clusterplan_engine::types::options::{Goal, PlanOptions};

use super::show::read_saved;
use crate::error::{Error, Outcome};
use crate::options::local_path;
use crate::project::Project;
use crate::request;
use crate::rollout::Rollout;

/// Show the plan, ask, and run it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clusterplan apply reviewed.plan     Run a saved plan, if it is still right
  clusterplan apply --only w-1        Leave the rest for later
  clusterplan apply --reboot=needed   Reboot the nodes that have updates, in turn")]
pub struct Apply {
    /// A file from `plan --out`. It runs unasked, and only if it is still the right plan
    #[arg(value_parser = local_path())]
    saved_plan: Option<PathBuf>,
    #[command(flatten)]
    rollout: Rollout,
    #[command(flatten)]
    flags: request::Flags,
    /// Apply this checkout although it lacks the commit that was applied last
    #[arg(long)]
    supersede: bool,
}

impl Apply {
    pub async fn run(mut self, project: &Project) -> Outcome {
        let request = self.flags.request()?;
        let reviewed = self.saved_plan.as_deref().map(read_saved).transpose()?;
        if let Some(saved) = &reviewed {
            check_offline(saved, &request, project)?;
            self.rollout.yes = true;
        }
        self.rollout.supersede = self.supersede;
        self.rollout.run(project, Job { goal: Goal::Converge, options: request, reviewed }).await
    }
}

fn check_offline(saved: &SavedPlan, request: &PlanOptions, project: &Project) -> Result<(), Error> {
    match (saved.plan.simulated, project.simulate) {
        (true, false) => Err(Error::plain("this plan was simulated, so it runs only with --simulate")),
        (false, true) => {
            Err(Error::plain("this plan was made for real machines; to rehearse, run `apply --simulate` without it"))
        }
        _ => {
            let (offline, _) = project.resolve_offline(&project.folder, saved.salt(), "")?;
            Ok(saved.compare_file(&offline, request)?)
        }
    }
}
