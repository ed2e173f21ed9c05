//! Showing a plan, asking, and running it: what `apply` and `destroy` share.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Instant;

use clap::Args;
use clusterplan_engine::execute::{Executor, Run};
use clusterplan_engine::observed::Revision;
use clusterplan_engine::report::Report;
use clusterplan_engine::words;
use clusterplan_engine::workflow::Proposal;
use clusterplan_providers::Prompter;
use clusterplan_providers::local::Repository;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Outcome};
use crate::project::{Project, Session};
use crate::render::progress::Progress;
use crate::render::text;
use crate::terminal::{self, Terminal};

#[derive(Args)]
pub struct Rollout {
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
    /// Consent to wiping or abandoning machines, where nobody is asked
    #[arg(long)]
    allow_destroy: bool,
    /// How many operations may run at once. The safety rules hold at any number
    #[arg(long, value_name = "N", default_value = "32")]
    parallelism: NonZeroUsize,
}

#[derive(Default)]
pub struct Checkout {
    pub head: Option<Revision>,
    /// Set if a later commit has already been applied.
    pub is_older: bool,
    pub warning: Option<String>,
}

impl Checkout {
    pub fn of(project: &Project, proposal: &Proposal<'_>) -> Self {
        let repository =
            (!proposal.report.operations.is_empty()).then(|| Repository::around(&project.folder.0).ok()).flatten();
        let Some((head, repository)) = repository.and_then(|it| Some((it.head()?, it))) else {
            return Checkout::default();
        };
        let applied = proposal.applied_revision();
        let is_older = applied.is_some_and(|applied| repository.is_older(&head, applied));
        let warning = applied.filter(|applied| is_older || repository.lacks(&head, applied)).map(|applied| {
            let (relation, cure) = match is_older {
                true => ("is older than", "pull, or apply with --supersede"),
                false => ("does not descend from", "check that the plan undoes nothing"),
            };
            format!(
                "this checkout ({:.12}) {relation} the commit last applied ({:.12}); {cure}",
                head.commit, applied.commit
            )
        });
        Checkout { head: Some(head), is_older, warning }
    }
}

pub fn fail_if_blocked(report: &Report) -> Result<(), Error> {
    let causes = report.blocked.iter().map(ToString::to_string);
    match (report.blocked.is_empty(), report.operations.is_empty()) {
        (true, _) => Ok(()),
        (false, true) => Err(Error::with_details("the plan is blocked", causes.collect())),
        (false, false) => Err(Error::with_details("part of the plan is blocked", causes.collect())),
    }
}

impl Rollout {
    pub async fn run(&self, session: &Session, proposal: &Proposal<'_>, revision: Option<&Revision>) -> Outcome {
        let report = &proposal.report;
        terminal::print(&text::render(report))?;
        if !report.operations.is_empty() {
            self.get_consent(report)?;
            let began = Instant::now();
            let run = self.execute(session, proposal, revision).await;
            session.save_world()?;
            conclude(run?, began, report.simulated)?;
            if report.provisional {
                // The plan that follows decides whether anything is still blocked.
                return Ok(ExitCode::SUCCESS);
            }
        }
        fail_if_blocked(report)?;
        Ok(ExitCode::SUCCESS)
    }

    fn get_consent(&self, report: &Report) -> Result<(), Error> {
        let victims = words::count(report.impact.destroyed, "machine");
        let destroys = report.impact.destroyed > 0;
        if self.yes {
            return match destroys && !self.allow_destroy {
                true => Err(Error::plain(format!(
                    "this plan wipes or abandons {victims}, so nothing was done; add --allow-destroy to consent"
                ))),
                false => Ok(()),
            };
        }
        let question = if destroys { format!("This wipes or abandons {victims}.") } else { "Apply this plan?".into() };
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
    ) -> Result<Run, Error> {
        let progress = Progress::new(&proposal.report);
        let interrupt = CancellationToken::new();
        let executor = Executor {
            world: session.world(),
            store: &session.store,
            parallelism: self.parallelism,
            interrupt: &interrupt,
            on_event: &|event| progress.show(&event),
        };
        let listen = |kind| signal(kind).map_err(|error| Error::plain(format!("cannot listen for Ctrl-C: {error}")));
        let (mut keyboard, mut supervisor) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        let stop = async {
            let mut next = async || tokio::select! { _ = keyboard.recv() => (), _ = supervisor.recv() => () };
            next().await;
            interrupt.cancel();
            progress.say(
                "Stopping: nothing new starts, and what is running may finish. Press Ctrl-C again to leave at once.",
            );
            next().await;
        };
        tokio::select! {
            run = proposal.execute(&executor, revision) => Ok(run?),
            () = stop => Err(Error::plain("interrupted; run the command again to pick up from here")),
        }
    }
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
