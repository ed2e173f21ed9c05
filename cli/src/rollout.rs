//! Showing a plan, asking, and running it: what all commands that change the cluster share.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Instant;

use clap::Args;
use clusterplan_engine::execute::{Executor, Run};
use clusterplan_engine::observe;
use clusterplan_engine::observed::Revision;
use clusterplan_engine::pipeline::{CheckedPlan, Frontend, Job};
use clusterplan_engine::report::Report;
use clusterplan_engine::types::failure::ErrorCode;
use clusterplan_engine::types::options::Goal;
use clusterplan_engine::types::words;
use clusterplan_providers::local::Prompter;
use futures::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use crate::checkout::Checkout;
use crate::error::{Error, Outcome};
use crate::format::TextOrJson;
use crate::project::Project;
use crate::render::progress::Progress;
use crate::render::{sentences, text};
use crate::session::{Needs, Session};
use crate::signals::Signals;
use crate::terminal::{self, Terminal};
use crate::{events, output};

pub const PARALLELISM: NonZeroUsize = NonZeroUsize::new(32).unwrap();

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
    /// Apply a checkout that lacks the commit applied last.
    #[arg(skip)]
    pub supersede: bool,
    /// How the plan and the result are printed.
    #[arg(skip)]
    pub format: TextOrJson,
}

pub fn fail_if_blocked(report: &Report) -> Result<(), Error> {
    let causes = report.blocked.iter().map(ToString::to_string);
    match (report.blocked.is_empty(), report.operations.is_empty()) {
        (true, _) => Ok(()),
        (false, true) => Err(Error::with_details(ErrorCode::Blocked, "the plan is blocked", causes.collect())),
        (false, false) => Err(Error::with_details(ErrorCode::Blocked, "part of the plan is blocked", causes.collect())),
    }
}

impl Rollout {
    /// For a command that wipes nothing.
    pub fn harmless(yes: bool) -> Self {
        Rollout {
            yes,
            allow_destroy: false,
            parallelism: PARALLELISM,
            stop: CancellationToken::new(),
            supersede: false,
            format: TextOrJson::Text,
        }
    }

    pub fn unattended(allow_destroy: bool, stop: &CancellationToken) -> Self {
        Rollout { allow_destroy, stop: stop.clone(), ..Rollout::harmless(true) }
    }

    pub async fn run(&self, project: &Project, job: Job) -> Outcome {
        let needs = match job.goal {
            Goal::Converge => Needs::Everything,
            Goal::Restore => Needs::Nodes,
            Goal::Destroy | Goal::Release => Needs::Logins,
        };
        let session = Session::open(project, Some(job.goal.command()), needs)?;
        let pipeline = session.pipeline();
        observe::lock(pipeline.backend, &session.config, &clusterplan_state::holder(job.goal.command())).await?;
        let mut console =
            Console { rollout: self, project, session: &session, interrupt: self.stop.child_token(), signals: None };
        let outcome = pipeline.converge(job, &mut console).await;
        pipeline.backend.unlock().await;
        fail_if_blocked(&outcome?).map(|()| ExitCode::SUCCESS)
    }

    fn get_consent(&self, report: &Report) -> Result<(), Error> {
        let destroys = report.impact.destroyed > 0;
        let harm = match report.loss {
            Some(_) => "takes the cluster's data back".into(),
            None => sentences::harm(report),
        };
        if self.yes {
            return match destroys && !self.allow_destroy {
                true => Err(Error::new(
                    ErrorCode::NoConsent,
                    format!("this plan {harm}, so nothing was done; add --allow-destroy to consent"),
                )),
                false => Ok(()),
            };
        }
        let cure = if destroys { "add --yes and --allow-destroy" } else { "add --yes, or apply a saved plan" };
        let cannot_ask = |why| Error::new(ErrorCode::NoConsent, format!("{why}, so nothing was done; {cure}"));
        if self.format == TextOrJson::Json {
            return Err(cannot_ask("`--format json` does not ask for consent"));
        }
        let question = if destroys { format!("This {harm}.") } else { "Apply this plan?".into() };
        terminal::tell("");
        match Terminal.confirm(&question) {
            Some(true) => Ok(()),
            Some(false) => Err(Error::new(ErrorCode::NoConsent, "not confirmed, so nothing was done")),
            None => Err(cannot_ask("there is no terminal to ask at")),
        }
    }
}

/// One run, as the person at the terminal sees it.
struct Console<'a> {
    rollout: &'a Rollout,
    project: &'a Project,
    session: &'a Session,
    interrupt: CancellationToken,
    /// Once listened for, a signal no longer ends the process, so the listener lasts through all plans.
    signals: Option<Signals>,
}

#[async_trait::async_trait(?Send)]
impl Frontend for Console<'_> {
    type Error = Error;

    async fn interrupted(&mut self) -> Error {
        tokio::select! {
            Some(()) = OptionFuture::from(self.signals.as_mut().map(Signals::next)) => interrupted(),
            () = self.interrupt.cancelled() => interrupted(),
        }
    }

    async fn carry_out(&mut self, checked: &mut CheckedPlan<'_>) -> Result<(), Error> {
        let checkout = Checkout::of(self.project, checked);
        match checkout.warning.filter(|_| checked.present().plan.goal == Goal::Converge) {
            Some(complaint) if checkout.is_stale && !self.rollout.supersede => {
                return Err(Error::new(ErrorCode::StaleCheckout, complaint));
            }
            warning => checked.report.warnings.extend(warning),
        }
        self.session.estimate(checked, self.rollout.parallelism);
        match self.rollout.format {
            TextOrJson::Text => output::print(&text::render(&checked.report, None))?,
            // Once a plan has run, a reader that has left must not keep the next from finishing the work.
            TextOrJson::Json if self.signals.is_some() => drop(events::print_plan(&checked.report)),
            TextOrJson::Json => events::print_plan(&checked.report)?,
        }
        if checked.report.operations.is_empty() {
            return Ok(());
        }
        self.rollout.get_consent(&checked.report)?;
        let began = Instant::now();
        let run = self.execute(checked, checkout.head.as_ref()).await;
        self.session.save_simulator()?;
        let summary = conclude(run?, began, checked.report.simulated, &self.interrupt)?;
        match self.rollout.format {
            TextOrJson::Text => output::print(&format!("\n{summary}\n")),
            TextOrJson::Json => Ok(()),
        }
    }
}

impl Console<'_> {
    async fn execute(&mut self, checked: &CheckedPlan<'_>, revision: Option<&Revision>) -> Result<Run, Error> {
        let signals = match &mut self.signals {
            Some(signals) => signals,
            none => none.insert(Signals::listen()?),
        };
        let (pipeline, progress) = (self.session.pipeline(), Progress::new(&checked.report));
        let executor = Executor {
            operator: pipeline.backend,
            store: pipeline.store,
            parallelism: self.rollout.parallelism,
            interrupt: &self.interrupt,
            on_event: &|event| {
                progress.show(&event);
                if self.rollout.format == TextOrJson::Json {
                    events::print_progress(&event);
                }
            },
        };
        let stop = async {
            signals.next().await;
            self.interrupt.cancel();
            progress.say(
                "Stopping: nothing new starts, and what is running may finish. Press Ctrl-C again to leave at once.",
            );
            signals.next().await;
        };
        tokio::select! {
            // A signal that came during the question must stop the first operation.
            biased;
            () = stop => Err(interrupted()),
            run = pipeline.execute(checked, &executor, revision) => Ok(run?),
        }
    }
}

fn interrupted() -> Error {
    Error::new(ErrorCode::Interrupted, "interrupted; run the command again to pick up from here")
}

/// Sums up a run, as an error unless it is complete.
fn conclude(run: Run, began: Instant, simulated: bool, interrupt: &CancellationToken) -> Result<String, Error> {
    let done = words::count(run.done.len(), "operation");
    let place = if simulated { " (simulated)" } else { "" };
    if run.is_complete() {
        return Ok(format!("Done{place}: {done} in {:.1} s.", began.elapsed().as_secs_f32()));
    }
    let code = match &run.journal_error {
        _ if interrupt.is_cancelled() => ErrorCode::Interrupted,
        Some(_) if run.failed.is_empty() => ErrorCode::State,
        _ => ErrorCode::Incomplete,
    };
    let failed = run.failed.iter().map(|(id, failure)| format!("failed: {id}: {failure} [{}]", failure.code));
    let mut details: Vec<String> = failed.collect();
    details.splice(0..0, (!run.not_run.is_empty()).then(|| format!("left to do: {}", words::list(&run.not_run, 12))));
    details.extend(run.journal_error.map(|error| error.to_string()));
    let summary = format!(
        "{done} done, {} failed and {} not run{place}; run the command again to pick up from here",
        run.failed.len(),
        run.not_run.len()
    );
    Err(Error::with_details(code, summary, details))
}
