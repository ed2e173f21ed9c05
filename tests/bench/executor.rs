//! Runs plans whose operations sleep for known times, with a real journal.
//!
//! Takes a number of runs. Prints a line for each: the plan, its critical path and the time taken, in seconds.

#[allow(dead_code)]
#[path = "../offline/harness.rs"]
mod harness;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use clusterplan_engine::desired::{Desired, Node};
use clusterplan_engine::execute::Executor;
use clusterplan_engine::names::{HostKey, KubeName};
use clusterplan_engine::observed::{ClusterView, Health, Machine, Revision, Seen, Sights, Workloads};
use clusterplan_engine::operation::{Kind, Operation};
use clusterplan_engine::plan::Plan;
use clusterplan_engine::provision::{Existing, Site};
use clusterplan_engine::reach::{Credentials, Reach};
use clusterplan_engine::stacks::Stacks;
use clusterplan_engine::stacks::seen::ObjectStates;
use clusterplan_engine::world::{Failure, Step, Store, World};
use clusterplan_providers::sim::{Model, Simulator};
use clusterplan_state::Database;
use tokio_util::sync::CancellationToken;

use self::harness::Harness;

/// From 50 to 150 ms, and the same at each run.
fn length(operation: &Operation) -> Duration {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(operation.id.as_str());
    if operation.kind() == Kind::Barrier { Duration::ZERO } else { Duration::from_millis(50 + hash % 101) }
}

fn critical_path(plan: &Plan) -> Duration {
    let mut ends: Vec<Duration> = Vec::new();
    for operation in &plan.operations {
        let start = operation.after.iter().map(|&earlier| ends[earlier]).max().unwrap_or_default();
        ends.push(start + length(operation));
    }
    ends.into_iter().max().unwrap_or_default()
}

/// Has only what the executor asks for.
struct Slow<'a>(&'a Simulator);

#[async_trait::async_trait]
impl World for Slow<'_> {
    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        tokio::time::sleep(length(operation)).await;
        self.0.run(operation, step).await
    }

    async fn health(&self, subject: Option<&KubeName>) -> Result<Health, Failure> {
        self.0.health(subject).await
    }

    async fn wait_for_recovery(&self, _: u32) -> bool {
        false
    }

    async fn instances(&self, _: &Site, _: &Credentials) -> Result<Vec<Existing>, Failure> {
        unreachable!()
    }

    async fn lock(&self, _: &[&Node], _: &str) -> Result<(), Failure> {
        unreachable!()
    }

    async fn probe(&self, _: &Reach, _: Option<&Node>) -> Seen<Machine> {
        unreachable!()
    }

    async fn view(&self, _: &[HostKey]) -> Seen<ClusterView> {
        unreachable!()
    }

    async fn stacks(&self, _: &Desired, _: Option<&ClusterView>) -> (Stacks, Seen<ObjectStates>) {
        unreachable!()
    }

    async fn sights(&self, _: &Desired) -> Result<Sights, Failure> {
        unreachable!()
    }

    async fn workloads(&self, _: &[KubeName]) -> Result<BTreeMap<KubeName, Workloads>, Failure> {
        unreachable!()
    }

    async fn save_snapshot(&self) -> Result<String, Failure> {
        unreachable!()
    }

    async fn record_revision(&self, _: &Revision) -> Result<(), Failure> {
        unreachable!()
    }
}

fn cluster_file(version: &str) -> String {
    let agents: Vec<String> = (1..=27).map(|number| format!("a{number}")).collect();
    format!(
        r#"
        cluster = {{ name = "bench", version = "{version}" }}
        rollout.max_unavailable = 9
        pools.servers = {{ role = "server", hosts = ["s1", "s2", "s3"] }}
        pools.agents = {{ role = "agent", hosts = {agents:?} }}
        "#
    )
}

async fn time(name: &str, harness: Harness) {
    let (plan, observed) = harness.plan();
    let desired = harness.desired.as_planned(&observed);
    let folder = tempfile::tempdir().unwrap();
    let store = Database::open(&folder.path().join("state.db"), &desired.cluster.name).unwrap();
    store.begin_run("apply", None).unwrap();
    let executor = Executor {
        world: &Slow(&harness.world),
        store: &store,
        parallelism: NonZeroUsize::new(32).unwrap(),
        interrupt: &CancellationToken::new(),
        on_event: &|_| {},
    };
    let began = Instant::now();
    let run = executor.run(&plan, &desired).await;
    let taken = began.elapsed();
    assert!(run.is_complete(), "{run:?}");
    println!("{name} {} {}", critical_path(&plan).as_secs_f64(), taken.as_secs_f64());
}

#[tokio::main]
async fn main() {
    let runs = std::env::args().nth(1).map_or(1, |runs| runs.parse().expect("a number of runs"));
    let (old, new) = (cluster_file("v1.33.4+k3s1"), cluster_file("v1.34.3+k3s1"));
    for _ in 0..runs {
        time("create", Harness::new(&old, Model::default())).await;
        time("upgrade", Harness::applied(&old).edited(&new)).await;
    }
}
