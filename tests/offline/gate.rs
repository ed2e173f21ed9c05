//! What the executor sees of live health while several operations are under way.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Mutex;

use async_trait::async_trait;
use clusterplan_engine::backend::{Operator, Step};
use clusterplan_engine::config::Node;
use clusterplan_engine::execute::{Executor, Run};
use clusterplan_engine::observed::{Health, Revision};
use clusterplan_engine::plan::{Kind, Operation};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::KubeName;
use clusterplan_engine::types::options::Reboot;
use futures::executor::block_on;
use tokio_util::sync::CancellationToken;

use crate::harness::{Harness, NoState};
use crate::support::cluster;

/// The simulator, with operations that take time. A node is unready while it reboots.
struct Slow {
    harness: Harness,
    unready: Mutex<BTreeSet<KubeName>>,
    /// It stays unready after its reboot.
    relapsing: Option<&'static str>,
}

impl Slow {
    fn new(harness: Harness) -> Self {
        Slow { harness, unready: Mutex::default(), relapsing: None }
    }

    fn apply(&self) -> Run {
        let (plan, observed) = self.harness.plan();
        let executor = Executor {
            operator: self,
            store: &NoState,
            parallelism: NonZeroUsize::MAX,
            interrupt: &CancellationToken::new(),
            on_event: &|_| (),
        };
        block_on(executor.run(&plan, &self.harness.desired(&observed)))
    }
}

#[async_trait]
impl Operator for Slow {
    async fn lock(&self, _: &[&Node], _: &str) -> Result<(), Failure> {
        unreachable!()
    }
    async fn save_snapshot(&self) -> Result<String, Failure> {
        unreachable!()
    }
    async fn record_revision(&self, _: &Revision) -> Result<(), Failure> {
        unreachable!()
    }

    async fn health(&self, subject: Option<&KubeName>) -> Result<Health, Failure> {
        let mut health = self.harness.backend.health(subject).await?;
        health.unready.extend(self.unready.lock().unwrap().iter().cloned());
        Ok(health)
    }

    async fn wait_for_recovery(&self, _: u32) -> bool {
        false
    }

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        if operation.kind() == Kind::Reboot {
            let name = &operation.subject()?.kube_name;
            self.unready.lock().unwrap().insert(name.clone());
            for _ in 0..10 {
                tokio::task::yield_now().await;
            }
            if self.relapsing != Some(name.as_str()) {
                self.unready.lock().unwrap().remove(name);
            }
        }
        self.harness.backend.run(operation, step).await
    }
}

fn patching_two_agents_at_once() -> Slow {
    let mut harness = Harness::applied(&format!("rollout.max_unavailable = 2\n{}", cluster(1, 4)));
    (harness.options.reboot, harness.options.script) = (Some(Reboot::Always), Some("true".into()));
    Slow::new(harness)
}

#[test]
fn a_planned_reboot_after_a_script_is_no_relapse() {
    let run = patching_two_agents_at_once().apply();
    assert!(run.is_complete(), "{run:?}");
}

#[test]
fn a_node_that_is_unready_after_its_reboot_halts_the_rollout() {
    let run = Slow { relapsing: Some("w-1"), ..patching_two_agents_at_once() }.apply();
    let reboots = run.done.iter().filter(|id| id.as_str().starts_with("reboot/w-"));
    assert_eq!((reboots.count(), run.is_complete()), (2, false), "{run:?}");
}
