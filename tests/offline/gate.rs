//! What the executor sees of live health while several operations are under way.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use clusterplan_engine::backend::{Operator, Step};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::execute::{Executor, Run};
use clusterplan_engine::observed::{Applications, Health};
use clusterplan_engine::plan::{Kind, Operation};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{HostKey, KubeName};
use clusterplan_engine::types::options::Reboot;
use clusterplan_providers::sim::Condition;
use futures::executor::block_on;
use tokio_util::sync::CancellationToken;

use crate::forecast::{deployment, file};
use crate::harness::{Harness, NoState};
use crate::support::{Project, cluster};

/// The simulator, with operations that take time. A node is unready while it reboots.
struct Slow {
    harness: Harness,
    unready: Mutex<BTreeSet<KubeName>>,
    /// It stays unready after its reboot.
    relapsing: Option<&'static str>,
    /// The servers on which this run has no lock.
    unlocked: &'static [&'static str],
    /// The pods, wherever the drains have left them.
    applications: Applications,
    most_unready: AtomicUsize,
}

impl Slow {
    fn new(harness: Harness) -> Self {
        Slow {
            harness,
            unready: Mutex::default(),
            relapsing: None,
            unlocked: &[],
            applications: Applications::default(),
            most_unready: AtomicUsize::new(0),
        }
    }

    fn apply(&self) -> Run {
        self.apply_in_parallel(NonZeroUsize::MAX)
    }

    fn apply_in_parallel(&self, parallelism: NonZeroUsize) -> Run {
        let (plan, observed) = self.harness.plan();
        let executor = Executor {
            operator: self,
            store: &NoState,
            parallelism,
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

    async fn applications(&self, _: &Desired) -> Result<Applications, Failure> {
        Ok(self.applications.clone())
    }

    async fn wait_for_recovery(&self, waits: u32) -> bool {
        tokio::task::yield_now().await;
        waits < 3
    }

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        if operation.kind() == Kind::Reboot {
            let name = &operation.subject()?.kube_name;
            self.unready.lock().unwrap().insert(name.clone());
            self.most_unready.fetch_max(self.unready.lock().unwrap().len(), Ordering::Relaxed);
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

/// The plan is made with no knowledge of the pods, as if they had moved since.
fn rebooting_with_replicas(replicas: u32, rollout: &str) -> Slow {
    let project = Project::applied(&(file(1, 2, &[deployment("web", replicas, serde_json::json!({}))]) + rollout));
    let model = serde_json::from_str(&project.read(".clusterplan/simulator.json")).unwrap();
    let mut harness = Harness::new(&project.read("cluster.toml"), model);
    harness.options.reboot = Some(Reboot::Always);
    let desired = harness.desired(&harness.plan().1);
    let applications = block_on(harness.backend.applications(&desired)).unwrap();
    assert_eq!(applications.workloads.len(), 1);
    Slow { applications, ..Slow::new(harness) }
}

#[test]
fn nodes_that_have_come_to_hold_all_of_a_workload_take_turns() {
    for (replicas, parallelism, most) in [(1, 32, 2), (2, 32, 1), (2, 1, 1)] {
        let slow = rebooting_with_replicas(replicas, "max_unavailable = 2\n");
        let run = slow.apply_in_parallel(NonZeroUsize::new(parallelism).unwrap());
        assert_eq!((run.is_complete(), slow.most_unready.into_inner()), (true, most), "{run:?}");
    }
}

#[test]
fn the_last_ready_replica_of_a_guarded_workload_is_not_drained() {
    let run = rebooting_with_replicas(1, "keep_up = ['shop/web']\n").apply();
    let (id, failure) = &run.failed[0];
    assert_eq!(
        (id.as_str(), failure.cause.contains("shop/web would have no ready replica")),
        ("drain/w-1", true),
        "{run:?}"
    );
    assert!(!run.done.iter().any(|id| id.as_str().starts_with("reboot/w-")));
}
