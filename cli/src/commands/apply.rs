use std::path::PathBuf;

use clusterplan_engine::plan::Goal;
use clusterplan_engine::saved::{SavedPlan, Stale};
use clusterplan_engine::workflow::Proposal;

use super::show::read_saved;
use crate::error::{Error, Outcome};
use crate::project::{Project, Session};
use crate::rollout::{self, Checkout, Rollout};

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
        let plan =
            || Proposal::live(Goal::Converge, &session.desired, session.world(), &session.store, project.simulate);
        let mut proposal = plan().await?;
        if let Some(saved) = &saved {
            proposal = proposal.as_reviewed(saved).map_err(refusal)?;
        }
        let is_provisional = proposal.report.provisional;
        let outcome = self.carry_out(project, &session, proposal).await?;
        if !is_provisional {
            return Ok(outcome);
        }
        // What was down is up, so now the rest can be seen.
        let rest = plan().await?;
        match (rest.report.operations.is_empty() && rest.report.blocked.is_empty(), &saved) {
            (true, _) => Ok(outcome),
            (false, Some(_)) => Err(Error::plain(
                "the saved plan has run, but it could not see all that the file asks for; plan and review again",
            )),
            (false, None) => {
                let report = rest.report.clone();
                self.carry_out(project, &session, rest).await?;
                rollout::fail_if_blocked(&report).map(|()| outcome)
            }
        }
    }

    async fn carry_out(&self, project: &Project, session: &Session, mut proposal: Proposal<'_>) -> Outcome {
        let checkout = Checkout::of(project, &proposal);
        match checkout.warning {
            Some(complaint) if checkout.is_older && !self.supersede => return Err(Error::plain(complaint)),
            warning => proposal.report.warnings.extend(warning),
        }
        self.rollout.run(session, &proposal, checkout.head.as_ref()).await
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
