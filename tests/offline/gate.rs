//! What the executor sees of live health while several operations are under way.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Mutex;

use async_trait::async_trait;
use clusterplan_engine::backend::{Operator, Step};
use clusterplan_engine::execute::{Executor, Run};
use clusterplan_engine::observed::Health;
use clusterplan_engine::plan::{Kind, Operation};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{HostKey, KubeName};
use clusterplan_engine::types::options::Reboot;
use clusterplan_providers::sim::Condition;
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
    /// The servers on which this run has no lock.
    unlocked: &'static [&'static str],
}

impl Slow {
    fn new(harness: Harness) -> Self {
        Slow { harness, unready: Mutex::default(), relapsing: None, unlocked: &[] }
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
    async fn health(&self, subject: Option<&KubeName>) -> Result<Health, Failure> {
        let mut health = self.harness.backend.health(subject).await?;
        health.unready.extend(self.unready.lock().unwrap().iter().cloned());
        let unlocked = health.members.iter().filter(|member| self.unlocked.contains(&member.name()));
        health.unlocked = unlocked.map(|member| member.id).collect();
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

#[test]
fn only_a_run_with_the_lock_on_most_voters_disrupts_or_changes_etcd() {
    let restart = |servers| cluster(servers, 1).replace("[nodes]", "agent.k3s.debug = true\n[nodes]");
    let cases: [(usize, &[&str], bool); 4] =
        [(3, &["cp-3"], true), (3, &["cp-2", "cp-3"], false), (2, &["cp-2"], false), (4, &["cp-3", "cp-4"], false)];
    for (servers, unlocked, may_run) in cases {
        for edit in [restart(servers), cluster(servers, 0), cluster(servers + 1, 1), cluster(1, 1)] {
            let run = Slow { unlocked, ..Slow::new(Harness::applied(&cluster(servers, 1)).edited(&edit)) }.apply();
            let is_harmless = |id: &str| id.starts_with("snapshot/") || id.starts_with("stage-binary/");
            let has_run = !run.done.iter().all(|id| is_harmless(id.as_str()));
            assert_eq!(has_run, may_run, "{unlocked:?} of {servers}: {edit}\n{run:?}");
        }
    }
}

#[test]
fn a_repair_needs_no_lock_on_most_voters() {
    let harness = Harness::applied(&cluster(3, 0)).edited(&cluster(2, 0));
    harness.backend.model().set(&HostKey::new("cp-3.example.com"), Condition::Unreachable);
    let run = Slow { unlocked: &["cp-2", "cp-3"], ..Slow::new(harness) }.apply();
    assert!(run.is_complete() && run.done.iter().any(|id| id.as_str() == "remove-member/cp-3"), "{run:?}");
}
