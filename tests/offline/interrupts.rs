//! Nothing is begun once the user has asked to stop.

use std::num::NonZeroUsize;

use async_trait::async_trait;
use clusterplan_engine::backend::{Operator, Step};
use clusterplan_engine::execute::Executor;
use clusterplan_engine::observed::Health;
use clusterplan_engine::plan::Operation;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::KubeName;
use clusterplan_providers::sim::Simulator;
use futures::executor::block_on;
use tokio_util::sync::CancellationToken;

use crate::harness::{Harness, NoState};
use crate::support::cluster;

/// When the user presses Ctrl-C.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    DuringHealthCheck,
    /// The cluster is unhealthy until then.
    DuringWait,
}

struct Interrupting<'a> {
    simulator: &'a Simulator,
    moment: Moment,
    interrupt: CancellationToken,
}

#[async_trait]
impl Operator for Interrupting<'_> {
    async fn health(&self, subject: Option<&KubeName>) -> Result<Health, Failure> {
        if self.moment == Moment::DuringWait && !self.interrupt.is_cancelled() {
            return Err(Failure::new("etcd is electing a leader"));
        }
        self.interrupt.cancel();
        self.simulator.health(subject).await
    }

    async fn wait_for_recovery(&self, _: u32) -> bool {
        self.interrupt.cancel();
        true
    }

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        self.simulator.run(operation, step).await
    }
}

#[test]
fn a_disruption_that_waits_at_the_gate_does_not_begin_after_an_interrupt() {
    let restart = cluster(3, 0).replace("[nodes]", "k3s.debug = true\n[nodes]");
    for (edit, moment) in [&restart, &cluster(2, 0), &cluster(4, 0)]
        .into_iter()
        .flat_map(|edit| [(edit, Moment::DuringHealthCheck), (edit, Moment::DuringWait)])
    {
        let harness = Harness::applied(&cluster(3, 0)).edited(edit);
        let (plan, observed) = harness.plan();
        let backend = Interrupting { simulator: &harness.backend, moment, interrupt: CancellationToken::new() };
        let executor = Executor {
            operator: &backend,
            store: &NoState,
            parallelism: NonZeroUsize::MIN,
            interrupt: &backend.interrupt,
            on_event: &|_| (),
        };
        let run = block_on(executor.run(&plan, &harness.desired(&observed)));
        let is_harmless = |id: &str| id.starts_with("snapshot/") || id.starts_with("stage-binary/");
        assert!(run.done.iter().all(|id| is_harmless(id.as_str())) && run.failed.len() == 1, "{moment:?}: {run:?}");
    }
}
