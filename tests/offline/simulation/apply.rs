//! One `apply --yes --allow-destroy` from a fresh clone, through the product's pipeline.

use std::num::NonZeroUsize;

use async_trait::async_trait;
use clusterplan_engine::backend::{Backend, Outcome};
use clusterplan_engine::config::Config;
use clusterplan_engine::execute::{Event, Executor};
use clusterplan_engine::observe;
use clusterplan_engine::pipeline::{self, CheckedPlan, Frontend, Job, Pipeline};
use clusterplan_engine::saved::Stale;
use clusterplan_engine::types::options::{Goal, Reboot};

use super::client::Client;
use super::lock::HEARTBEAT;
use crate::harness::NoState;

pub const RUN_AGAIN: &str = "run the command again to pick up from here";

#[derive(Clone, Copy, Debug)]
pub struct Flags {
    pub reboot: bool,
    pub script: bool,
    pub parallelism: usize,
}

/// Returns the errors that it prints, which are none if it succeeds.
pub async fn apply(client: &Client<'_>, config: &Config, flags: Flags) -> Vec<String> {
    client.log(format_args!("applies with {flags:?}"));
    client.conduct.lock().unwrap().max_unavailable = config.rollout.max_unavailable;
    let heartbeats = async {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            let mut world = client.world();
            client.lease.lock().unwrap().renew(&mut world);
        }
    };
    let printed = tokio::select! {
        biased;
        () = client.kill.cancelled() => vec![RUN_AGAIN.into()],
        printed = heartbeats => printed,
        printed = converge(client, config, flags) => printed,
    };
    client.conduct.lock().unwrap().note_end(&mut client.world());
    client.log(format_args!("ends with {printed:?}"));
    printed
}

async fn converge(client: &Client<'_>, config: &Config, flags: Flags) -> Vec<String> {
    let mut job = Job::new(Goal::Converge);
    job.options.reboot = flags.reboot.then_some(Reboot::Always);
    job.options.script = flags.script.then(|| "true".into());
    let pipeline = Pipeline { config, backend: client, store: &NoState, simulated: true };
    let outcome = match observe::lock(client, config, "someone").await {
        Ok(()) => pipeline.converge(job, &mut Unattended { client, pipeline, flags }).await,
        Err(failure) => Err(Stop::Printed(vec![failure.cause])),
    };
    client.unlock().await;
    match outcome {
        Ok(report) => report.blocked.iter().map(ToString::to_string).collect(),
        Err(Stop::Printed(lines)) => lines,
        Err(Stop::Defect(cause)) => {
            client.world().violation.get_or_insert(cause.clone());
            vec![cause]
        }
    }
}

enum Stop {
    Printed(Vec<String>),
    /// No state of the world excuses it.
    Defect(String),
}

impl From<pipeline::Error> for Stop {
    fn from(error: pipeline::Error) -> Self {
        Stop::Defect(error.to_string())
    }
}

impl From<Stale> for Stop {
    fn from(stale: Stale) -> Self {
        Stop::Defect(format!("{stale:?}"))
    }
}

struct Unattended<'a> {
    client: &'a Client<'a>,
    pipeline: Pipeline<'a>,
    flags: Flags,
}

#[async_trait(?Send)]
impl Frontend for Unattended<'_> {
    type Error = Stop;

    async fn interrupted(&mut self) -> Stop {
        self.client.interrupt.cancelled().await;
        Stop::Printed(vec![RUN_AGAIN.into()])
    }

    async fn carry_out(&mut self, plan: &mut CheckedPlan<'_>) -> Result<(), Stop> {
        let client = self.client;
        if plan.report.operations.is_empty() {
            return Ok(());
        }
        client.conduct.lock().unwrap().note_plan(&plan.report);
        let executor = Executor {
            operator: client,
            store: &NoState,
            parallelism: NonZeroUsize::new(self.flags.parallelism).unwrap(),
            interrupt: &client.interrupt,
            on_event: &|event| match event {
                Event::Started(operation) if operation.repair => {
                    client.log(format!("{} is due, as a repair", operation.id))
                }
                Event::Started(operation) => client.log(format!("{} is due", operation.id)),
                Event::Ended(operation, Outcome::Done, _) => client.log(format!("{} is done", operation.id)),
                Event::Ended(operation, Outcome::Failed(cause), _) => client.log(format!("{}: {cause}", operation.id)),
                Event::Note(..) => {}
            },
        };
        let run = self.pipeline.execute(plan, &executor, None).await.map_err(pipeline::Error::from)?;
        if run.is_complete() {
            return Ok(());
        }
        let failed = run.failed.iter().map(|(id, failure)| format!("{id}: {failure}"));
        let blocked = plan.report.blocked.iter().map(ToString::to_string);
        Err(Stop::Printed(failed.chain(blocked).chain([RUN_AGAIN.into()]).collect()))
    }
}
