//! Runs plans whose operations sleep for known times, with a real journal.
//!
//! Takes a number of runs. Prints a line for each: the plan, its critical path and the time taken, in seconds.

#[allow(dead_code)]
#[path = "../offline/harness.rs"]
mod harness;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use clusterplan_engine::backend::{Operator, Step, Store};
use clusterplan_engine::execute::Executor;
use clusterplan_engine::observed::Health;
use clusterplan_engine::plan::{Kind, Operation, Plan};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::KubeName;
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
impl Operator for Slow<'_> {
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
    let desired = harness.desired(&observed);
    let folder = tempfile::tempdir().unwrap();
    let store = Database::open(&folder.path().join("state.db"), &desired.cluster.name).unwrap();
    store.begin_run("apply", None).unwrap();
    let executor = Executor {
        operator: &Slow(&harness.backend),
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
