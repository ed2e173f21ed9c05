//! Showing a plan, asking, and running it: what all commands that change the cluster share.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Instant;

use clap::Args;
use clusterplan_engine::execute::{Executor, Run};
use clusterplan_engine::observe;
use clusterplan_engine::observed::Revision;
use clusterplan_engine::plan::Goal;
use clusterplan_engine::report::Report;
use clusterplan_engine::request::Request;
use clusterplan_engine::saved::SavedPlan;
use clusterplan_engine::words;
use clusterplan_engine::workflow::Proposal;
use clusterplan_providers::Prompter;
use futures::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use crate::checkout::Checkout;
use crate::error::{Error, Outcome};
use crate::project::{Project, Session};
use crate::render::progress::Progress;
use crate::render::{sentences, text};
use crate::terminal::{self, Signals, Terminal};

const PARALLELISM: NonZeroUsize = NonZeroUsize::new(32).unwrap();

#[derive(Args)]
pub struct Rollout {
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
    /// Consent to losing data, where nobody is asked
    #[arg(long)]
    allow_destroy: bool,
    /// How many operations may run at once. The safety rules hold at any number
    #[arg(long, value_name = "N", default_value_t = PARALLELISM)]
    parallelism: NonZeroUsize,
    #[arg(skip)]
    stop: CancellationToken,
}

/// What a command asks to have carried out.
pub struct Job {
    pub goal: Goal,
    pub request: Request,
    pub reviewed: Option<SavedPlan>,
    pub supersede: bool,
}

impl Job {
    pub fn new(goal: Goal) -> Self {
        Job { goal, request: Request::default(), reviewed: None, supersede: false }
    }
}

/// Machines start, then their services, and then a surge server comes and goes.
const MOST_PLANS: usize = 4;

pub fn fail_if_blocked(report: &Report) -> Result<(), Error> {
    let causes = report.blocked.iter().map(ToString::to_string);
    match (report.blocked.is_empty(), report.operations.is_empty()) {
        (true, _) => Ok(()),
        (false, true) => Err(Error::with_details("the plan is blocked", causes.collect())),
        (false, false) => Err(Error::with_details("part of the plan is blocked", causes.collect())),
    }
}

impl Rollout {
    /// For a command that wipes nothing.
    pub fn harmless(yes: bool) -> Self {
        Rollout { yes, allow_destroy: false, parallelism: PARALLELISM, stop: CancellationToken::new() }
    }

    pub fn unattended(allow_destroy: bool, stop: &CancellationToken) -> Self {
        Rollout { allow_destroy, stop: stop.clone(), ..Rollout::harmless(true) }
    }

    pub async fn run(&self, project: &Project, job: Job) -> Outcome {
        let session = project.open(Some(job.goal.command()))?;
        observe::lock(session.world(), &session.desired, &clusterplan_state::holder(job.goal.command())).await?;
        let outcome = self.converge(project, &session, job).await;
        session.world().unlock().await;
        outcome.map(|()| ExitCode::SUCCESS)
    }

    /// A provisional plan is followed by another, which sees more.
    async fn converge(&self, project: &Project, session: &Session, mut job: Job) -> Result<(), Error> {
        let interrupt = self.stop.child_token();
        // Once listened for, a signal no longer ends the process, so the listener lasts through all rounds.
        let mut signals: Option<Signals> = None;
        for round in 0..MOST_PLANS {
            let desired = session.desired.with_request(job.request);
            let mut proposal = tokio::select! {
                biased;
                Some(()) = OptionFuture::from(signals.as_mut().map(Signals::next)) => return Err(interrupted()),
                () = interrupt.cancelled() => return Err(interrupted()),
                live = Proposal::live(job.goal, &desired, session.world(), &session.store, project.simulate) => live?,
            };
            let is_empty = proposal.report.operations.is_empty() && proposal.report.blocked.is_empty();
            match &job.reviewed {
                _ if round > 0 && is_empty => return Ok(()),
                Some(saved) if round == 0 => proposal = proposal.as_reviewed(saved)?,
                Some(_) => {
                    return Err(Error::plain(
                        "the saved plan has run, but it could not see all that the file asks for; plan and review again",
                    ));
                }
                None => {}
            }

            let checkout = Checkout::of(project, &proposal);
            match checkout.warning.filter(|_| job.goal == Goal::Converge) {
                Some(complaint) if checkout.is_older && !job.supersede => return Err(Error::plain(complaint)),
                warning => proposal.report.warnings.extend(warning),
            }
            let report = &proposal.report;
            terminal::print(&text::render(report))?;
            if !report.operations.is_empty() {
                self.get_consent(report)?;
                let began = Instant::now();
                let signals = match &mut signals {
                    Some(signals) => signals,
                    None => signals.insert(Signals::listen()?),
                };
                let run = self.execute(session, &proposal, checkout.head.as_ref(), signals, &interrupt).await;
                session.save_world()?;
                conclude(run?, began, report.simulated)?;
            }
            if !report.provisional || report.operations.is_empty() {
                return fail_if_blocked(report);
            }
            job.request = proposal.remaining_request();
        }
        Err(Error::plain("what was started keeps stopping, so the rest was not done; see `clusterplan status`"))
    }

    fn get_consent(&self, report: &Report) -> Result<(), Error> {
        let destroys = report.impact.destroyed > 0;
        let harm = match report.loss {
            Some(_) => "takes the cluster's data back".into(),
            None => sentences::harm(report),
        };
        if self.yes {
            return match destroys && !self.allow_destroy {
                true => {
                    Err(Error::plain(format!("this plan {harm}, so nothing was done; add --allow-destroy to consent")))
                }
                false => Ok(()),
            };
        }
        let question = if destroys { format!("This {harm}.") } else { "Apply this plan?".into() };
        terminal::tell("");
        match Terminal.confirm(&question) {
            Some(true) => Ok(()),
            Some(false) => Err(Error::plain("not confirmed, so nothing was done")),
            None if destroys => {
                Err(Error::plain("there is no terminal to ask at, so nothing was done; add --yes and --allow-destroy"))
            }
            None => Err(Error::plain(
                "there is no terminal to ask at, so nothing was done; add --yes, or apply a saved plan",
            )),
        }
    }

    async fn execute(
        &self,
        session: &Session,
        proposal: &Proposal<'_>,
        revision: Option<&Revision>,
        signals: &mut Signals,
        interrupt: &CancellationToken,
    ) -> Result<Run, Error> {
        let progress = Progress::new(&proposal.report);
        let executor = Executor {
            world: session.world(),
            store: &session.store,
            parallelism: self.parallelism,
            interrupt,
            on_event: &|event| progress.show(&event),
        };
        let stop = async {
            signals.next().await;
            interrupt.cancel();
            progress.say(
                "Stopping: nothing new starts, and what is running may finish. Press Ctrl-C again to leave at once.",
            );
            signals.next().await;
        };
        tokio::select! {
            // A signal that came during the question must stop the first operation.
            biased;
            () = stop => Err(interrupted()),
            run = proposal.execute(&executor, revision) => Ok(run?),
        }
    }
}

fn interrupted() -> Error {
    Error::plain("interrupted; run the command again to pick up from here")
}

fn conclude(run: Run, began: Instant, simulated: bool) -> Result<(), Error> {
    let done = words::count(run.done.len(), "operation");
    let place = if simulated { " (simulated)" } else { "" };
    if run.is_complete() {
        return terminal::print(&format!("\nDone{place}: {done} in {:.1} s.\n", began.elapsed().as_secs_f32()));
    }
    let mut details: Vec<String> = run.failed.iter().map(|(id, failure)| format!("failed: {id}: {failure}")).collect();
    details.splice(0..0, (!run.not_run.is_empty()).then(|| format!("left to do: {}", words::list(&run.not_run, 12))));
    details.extend(run.journal_error.map(|error| error.to_string()));
    let summary = format!(
        "{done} done, {} failed and {} not run{place}; run the command again to pick up from here",
        run.failed.len(),
        run.not_run.len()
    );
    Err(Error::with_details(summary, details))
}
