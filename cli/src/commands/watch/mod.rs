mod election;
mod files;
mod health;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clusterplan_engine::pipeline::Job;
use clusterplan_engine::types::options::{Goal, PlanOptions};
use clusterplan_providers::lock;
use tokio::task::{JoinError, JoinHandle};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use self::election::Election;
use self::files::Files;
use self::health::{Health, Leadership, log};
use crate::error::{Error, Outcome};
use crate::project::Project;
use crate::rollout::{self, Rollout};
use crate::session::{Needs, Session};
use crate::signals::Signals;

const TICK: Duration = Duration::from_millis(500);
/// For a renewal that is under way, and then the resignation. Failing that, the Lease lapses.
const PARTING_TIME: Duration = Duration::from_secs(9);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(600);

/// Keep the cluster at the file: apply each edit, and mend drift. Of several watchers, one acts
#[derive(clap::Args)]
pub struct Watch {
    /// How often to look for drift
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = interval)]
    interval: Duration,
    /// Also run plans that lose data. Without it, such a plan waits for a person
    #[arg(long)]
    allow_destroy: bool,
    /// Answer GET /healthz at this address, such as 127.0.0.1:8080
    #[arg(long, value_name = "ADDRESS")]
    health: Option<SocketAddr>,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    clusterplan_engine::config::resolve::duration(text.trim())
}

fn on_own_thread(work: impl AsyncFnOnce() + Send + 'static) -> JoinHandle<()> {
    let runtime = tokio::runtime::Handle::current();
    tokio::task::spawn_blocking(move || runtime.block_on(work()))
}

/// A supervisor restarts a watcher only if it fails.
fn pass_on_panic(ended: Result<(), JoinError>) {
    ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
}

impl Watch {
    pub async fn run(self, project: &Project) -> Outcome {
        project.resolve_offline(&project.folder, "", "")?;
        let (stop, mut signals) = (CancellationToken::new(), Signals::listen()?);
        let health = Arc::new(Mutex::new(Health::default()));
        let listener = health::listen(self.health).await?;
        let resign = CancellationToken::new();

        // A secret's command blocks the thread that runs it, so the election and the work have one each.
        let mut campaign = on_own_thread({
            let (project, health, resign) = (project.clone(), Arc::clone(&health), resign.clone());
            async move || Election::new().run(&project, &health, &resign).await
        });
        let keep = on_own_thread({
            let (project, health, stop) = (project.clone(), Arc::clone(&health), stop.clone());
            async move || self.keep(&project, &health, &stop).await
        });
        let interrupted = async {
            signals.next().await;
            stop.cancel();
            signals.next().await;
        };
        tokio::select! {
            ended = keep => pass_on_panic(ended),
            ended = &mut campaign => pass_on_panic(ended),
            () = interrupted => {}
            () = health::serve(listener, &health) => {}
        }
        resign.cancel();
        drop(timeout(PARTING_TIME, campaign).await);
        log("stopped");
        Ok(ExitCode::SUCCESS)
    }

    async fn keep(&self, project: &Project, health: &Mutex<Health>, stop: &CancellationToken) {
        let (mut files, mut due, mut retry) = (Files::of(project), Instant::now(), FIRST_RETRY);
        while timeout(TICK, stop.cancelled()).await.is_err() {
            files.poll();
            if files.have_changed_and_settled() {
                log("the files have changed");
                (files, due, retry) = (Files::of(project), Instant::now(), FIRST_RETRY);
            }
            if matches!(lock(health).leadership, Leadership::Starting | Leadership::Follows(_)) {
                (due, lock(health).failure) = (Instant::now(), None);
            } else if Instant::now() >= due && files.are_at_rest() {
                let failure = self.reconcile(project, &mut files, stop).await.err();
                lock(health).failure = failure.as_ref().map(Error::summary);
                let pause = if failure.is_some() { retry } else { self.interval };
                (due, retry) = (
                    Instant::now() + pause,
                    if failure.is_some() { MAX_RETRY_DELAY.min(retry * 2) } else { FIRST_RETRY },
                );
                if let Some(error) = failure.filter(|_| !stop.is_cancelled()) {
                    error.report();
                    log(&format!("trying again in {} s", pause.as_secs()));
                }
            }
        }
    }

    async fn reconcile(&self, project: &Project, files: &mut Files, stop: &CancellationToken) -> Result<(), Error> {
        // A look takes no lock, so a person's apply is in the way only of real work.
        let look = async {
            let session = Session::open(project, None, Needs::Everything)?;
            let report = session.pipeline().plan(Goal::Converge, &PlanOptions::default()).await?.report;
            Ok::<_, Error>(report)
        };
        let Some(report) = stop.run_until_cancelled(look).await.transpose()? else { return Ok(()) };
        files.poll();
        match report.operations.is_empty() {
            // The rollout reads them again, and must not find them half written.
            _ if !files.are_at_rest() => Ok(()),
            true => rollout::fail_if_blocked(&report),
            false => {
                Rollout::unattended(self.allow_destroy, stop).run(project, Job::new(Goal::Converge)).await.map(drop)
            }
        }
    }
}
