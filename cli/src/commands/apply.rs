use std::path::PathBuf;

use clusterplan_engine::pipeline::Job;
use clusterplan_engine::saved::SavedPlan;
use clusterplan_engine::types::options::{Goal, PlanOptions};

use crate::error::{Error, Outcome};
use crate::format::TextOrJson;
use crate::options::local_path;
use crate::project::Project;
use crate::rollout::Rollout;
use crate::{events, plan_file, plan_flags};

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
    flags: plan_flags::Flags,
    /// Apply this checkout although it lacks the commit that was applied last
    #[arg(long)]
    supersede: bool,
    /// With json, an event on each line of standard output
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: TextOrJson,
}

impl Apply {
    pub async fn run(self, project: &Project) -> Outcome {
        let format = self.format;
        let outcome = self.converge(project).await;
        if format == TextOrJson::Json {
            events::print_end(outcome.as_ref().err());
        }
        outcome
    }

    async fn converge(mut self, project: &Project) -> Outcome {
        let options = self.flags.options()?;
        let reviewed = self.saved_plan.as_deref().map(plan_file::read).transpose()?;
        if let Some(saved) = &reviewed {
            check_offline(saved, &options, project)?;
            self.rollout.yes = true;
        }
        self.rollout.supersede = self.supersede;
        self.rollout.format = self.format;
        self.rollout.run(project, Job { goal: Goal::Converge, options, reviewed }).await
    }
}

fn check_offline(saved: &SavedPlan, options: &PlanOptions, project: &Project) -> Result<(), Error> {
    match (saved.plan.simulated, project.simulate) {
        (true, false) => Err(Error::invalid("this plan was simulated, so it runs only with --simulate")),
        (false, true) => {
            Err(Error::invalid("this plan was made for real machines; to rehearse, run `apply --simulate` without it"))
        }
        _ => {
            let (offline, _) = project.resolve_offline(&project.folder, saved.salt(), "")?;
            Ok(saved.compare_file(&offline, options)?)
        }
    }
}
