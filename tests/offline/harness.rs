//! The engine on the simulator, in this process, for tests that run thousands of plans.

use std::num::NonZeroUsize;
use std::path::Path;

use clusterplan_engine::backend::{Outcome, Store, StoreError};
use clusterplan_engine::config::Config;
use clusterplan_engine::config::load::{Source, Text};
use clusterplan_engine::config::resolve::resolve;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::execute::{Event, Executor, Run};
use clusterplan_engine::observe::observe;
use clusterplan_engine::observed::{Observed, Record, Revision};
use clusterplan_engine::plan::Plan;
use clusterplan_engine::types::names::OperationId;
use clusterplan_engine::types::options::{Goal, PlanOptions};
use clusterplan_engine::types::problem::Problems;
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_providers::distro::Sources;
use clusterplan_providers::machine::Registry;
use clusterplan_providers::sim::{Model, Simulator};
use futures::executor::block_on;
use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;
use tokio_util::sync::CancellationToken;

/// Keeps nothing, so each plan is made as a fresh clone would make it.
pub struct NoState;

impl Store for NoState {
    fn last_servers(&self) -> Result<Vec<Record>, StoreError> {
        Ok(Vec::new())
    }

    fn save_observation(&self, _: &Observed) -> Result<(), StoreError> {
        Ok(())
    }

    fn begin_run(&self, _: &str, _: Option<&Revision>) -> Result<(), StoreError> {
        Ok(())
    }

    fn operation_started(&self, _: &OperationId) -> Result<(), StoreError> {
        Ok(())
    }

    fn operation_ended(&self, _: &OperationId, _: &Outcome) -> Result<(), StoreError> {
        Ok(())
    }

    fn end_run(&self, _: bool) -> Result<(), StoreError> {
        Ok(())
    }
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

pub fn resolve_from(source: &dyn Source, file_name: &Path) -> (Option<Config>, Problems) {
    let distributions = clusterplan_providers::distro::distributions(Sources::offline(), FingerprintKey::new(b"key"));
    resolve(source, file_name, &distributions, &Registry::new(false))
}

pub fn resolve_text(text: &str, file_name: &str) -> (Option<Config>, Problems) {
    resolve_from(&Text(text), Path::new(file_name))
}

pub struct Harness {
    pub config: Config,
    pub backend: Simulator,
    pub options: PlanOptions,
}

impl Harness {
    pub fn new(cluster_file: &str, model: Model) -> Self {
        let (config, problems) = resolve_text(cluster_file, "cluster.toml");
        let config = config.unwrap_or_else(|| panic!("{problems:#?}"));
        Harness { backend: Simulator::new(model), config, options: PlanOptions::default() }
    }

    pub fn applied(cluster_file: &str) -> Self {
        let harness = Harness::new(cluster_file, Model::default());
        assert!(harness.execute(&harness.plan().0, 8, None).is_complete());
        harness
    }

    /// The same machines under another cluster file.
    pub fn edited(&self, cluster_file: &str) -> Self {
        Harness::new(cluster_file, self.backend.model().clone())
    }

    pub fn desired(&self, observed: &Observed) -> Desired {
        Desired::new(&self.config, Goal::Converge, &self.options, observed)
    }

    pub fn plan(&self) -> (Plan, Observed) {
        let observed = block_on(observe(&self.backend, &self.config, Vec::new()));
        (clusterplan_engine::planner::plan(&self.desired(&observed), &observed), observed)
    }

    /// With `stop_after`, it is interrupted once that many operations have ended.
    pub fn execute(&self, plan: &Plan, parallelism: usize, stop_after: Option<usize>) -> Run {
        let interrupt = CancellationToken::new();
        let ended = std::sync::atomic::AtomicUsize::new(1);
        let executor = Executor {
            operator: &self.backend,
            store: &NoState,
            parallelism: NonZeroUsize::new(parallelism).unwrap(),
            interrupt: &interrupt,
            on_event: &|event| {
                let has_ended = matches!(event, Event::Ended(..));
                if has_ended && Some(ended.fetch_add(1, std::sync::atomic::Ordering::Relaxed)) == stop_after {
                    interrupt.cancel();
                }
            },
        };
        let observed = block_on(observe(&self.backend, &self.config, Vec::new()));
        block_on(executor.run(plan, &self.desired(&observed)))
    }
}

/// Whether this cluster file would resolve in that folder.
pub fn is_valid(folder: &Path, cluster_file: &serde_json::Value) -> bool {
    std::fs::write(folder.join("candidate.json"), cluster_file.to_string()).unwrap();
    resolve_from(&clusterplan_providers::local::Folder(folder.into()), Path::new("candidate.json")).0.is_some()
}
