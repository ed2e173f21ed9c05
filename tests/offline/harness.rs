//! The engine on the simulator, in this process, for tests that run thousands of plans.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use clusterplan_engine::desired::Desired;
use clusterplan_engine::execute::{Executor, Run};
use clusterplan_engine::names::OperationId;
use clusterplan_engine::observe::observe;
use clusterplan_engine::observed::{Observed, Revision};
use clusterplan_engine::plan::Plan;
use clusterplan_engine::problem::Problems;
use clusterplan_engine::resolve::{Flavour, resolve};
use clusterplan_engine::secret::FingerprintKey;
use clusterplan_engine::spec::{Source, Text};
use clusterplan_engine::world::{Outcome, Store, StoreError};
use clusterplan_providers::k3s::K3s;
use clusterplan_providers::local::Secrets;
use clusterplan_providers::sim::{Model, Simulator};
use clusterplan_providers::talos::Talos;
use futures::executor::block_on;
use tokio_util::sync::CancellationToken;

/// Keeps nothing, so each plan is made as a fresh clone would make it.
pub struct NoState;

impl Store for NoState {
    fn last_observation(&self) -> Result<Option<Observed>, StoreError> {
        Ok(None)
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

pub fn resolve_from(source: &dyn Source, file_name: &Path) -> (Option<Desired>, Problems) {
    let key = FingerprintKey::new(b"key");
    resolve(
        source,
        file_name,
        &|flavour| match flavour {
            Flavour::K3s => Arc::new(K3s::new(Arc::new(Secrets::offline()), key.clone())),
            Flavour::Talos => Arc::new(Talos(key.clone())),
        },
        &clusterplan_providers::machine::Registry::new(false),
    )
}

pub fn resolve_text(text: &str, file_name: &str) -> (Option<Desired>, Problems) {
    resolve_from(&Text(text), Path::new(file_name))
}

pub struct Harness {
    pub desired: Desired,
    pub world: Simulator,
}

impl Harness {
    pub fn new(cluster_file: &str, model: Model) -> Self {
        let (desired, problems) = resolve_text(cluster_file, "cluster.toml");
        let desired = desired.unwrap_or_else(|| panic!("{problems:#?}"));
        Harness { world: Simulator::new(model), desired }
    }

    pub fn applied(cluster_file: &str) -> Self {
        let harness = Harness::new(cluster_file, Model::default());
        assert!(harness.execute(&harness.plan().0, 8, None).is_complete());
        harness
    }

    /// The same machines under another cluster file.
    pub fn edited(&self, cluster_file: &str) -> Self {
        Harness::new(cluster_file, self.world.model().clone())
    }

    pub fn plan(&self) -> (Plan, Observed) {
        let observed = block_on(observe(&self.world, &self.desired, None));
        (clusterplan_engine::plan::plan(&self.desired.as_planned(&observed), &observed), observed)
    }

    /// With `stop_after`, it is interrupted once that many operations have ended.
    pub fn execute(&self, plan: &Plan, parallelism: usize, stop_after: Option<usize>) -> Run {
        let interrupt = CancellationToken::new();
        let ended = std::sync::atomic::AtomicUsize::new(1);
        let executor = Executor {
            world: &self.world,
            store: &NoState,
            parallelism: NonZeroUsize::new(parallelism).unwrap(),
            interrupt: &interrupt,
            on_event: &|event| {
                let has_ended = matches!(event, clusterplan_engine::execute::Event::Ended(..));
                if has_ended && Some(ended.fetch_add(1, std::sync::atomic::Ordering::Relaxed)) == stop_after {
                    interrupt.cancel();
                }
            },
        };
        let observed = block_on(observe(&self.world, &self.desired, None));
        block_on(executor.run(plan, &self.desired.as_planned(&observed)))
    }
}
