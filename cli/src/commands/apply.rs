use std::path::PathBuf;

use clusterplan_engine::plan::Goal;
use clusterplan_engine::saved::{SavedPlan, Stale};
use clusterplan_engine::workflow::Proposal;

use super::show::read_saved;
use crate::error::{Error, Outcome};
use crate::project::Project;
use crate::rollout::{self, Rollout};

/// Show the plan, ask, and run it
#[derive(clap::Args)]
pub struct Apply {
    /// A file from `plan --out`. It runs unasked, and only if it is still the right plan
    saved_plan: Option<PathBuf>,
    #[command(flatten)]
    rollout: Rollout,
    /// Apply this checkout although a later commit has been applied
    #[arg(long)]
    supersede: bool,
}

impl Apply {
    pub async fn run(mut self, project: &Project) -> Outcome {
        let saved = self.saved_plan.as_deref().map(read_saved).transpose()?;
        if let Some(saved) = &saved {
            check_offline(saved, project)?;
            self.rollout.yes = true;
        }
        let session = project.open(Some("apply"))?;
        let mut proposal =
            Proposal::live(Goal::Converge, &session.desired, session.world(), &session.store, project.simulate).await?;
        if let Some(saved) = &saved {
            proposal = proposal.as_reviewed(saved).map_err(refusal)?;
        }
        let (revision, complaint) = rollout::checkout(project, &proposal);
        if let Some(complaint) = complaint.filter(|_| !self.supersede && !proposal.report.operations.is_empty()) {
            return Err(Error::plain(complaint));
        }
        self.rollout.run(&session, &proposal, revision.as_ref()).await
    }
}

fn check_offline(saved: &SavedPlan, project: &Project) -> Result<(), Error> {
    match (saved.plan.simulated, project.simulate) {
        (true, false) => Err(Error::plain("this plan was simulated, so it runs only with --simulate")),
        (false, true) => {
            Err(Error::plain("this plan was made for real machines; to rehearse, run `apply --simulate` without it"))
        }
        _ => saved.compare_file(&project.resolve_offline(&project.folder, saved.salt(), "")?.0).map_err(refusal),
    }
}

fn refusal(stale: Stale) -> Error {
    match stale {
        Stale::AlreadyApplied => Error::plain("this plan has already been applied, so nothing was done"),
        Stale::Differs(differences) => {
            Error::with_details("the saved plan is stale, so nothing was done; plan and review again", differences)
        }
    }
}
