//! The simulator: a model of machines, etcd and Kubernetes that stands in for real ones.

mod machines;
mod model;
mod operations;
mod restore;
mod seed;

use std::collections::BTreeMap;
use std::sync::Mutex;

use async_trait::async_trait;
use clusterplan_engine::desired::{Desired, Node};
use clusterplan_engine::names::{HostKey, KubeName};
use clusterplan_engine::observed::{ClusterView, Health, Machine, Revision, Seen, Sights, Workloads};
use clusterplan_engine::operation::Operation;
use clusterplan_engine::provision::{Existing, Site};
use clusterplan_engine::reach::{Credentials, Reach};
use clusterplan_engine::stacks::Stacks;
use clusterplan_engine::stacks::seen::ObjectStates;
use clusterplan_engine::world::{Failure, Step, World};

pub use self::model::{Condition, Model, Overview};

pub struct Simulator {
    model: Mutex<Model>,
}

impl Simulator {
    pub fn new(model: Model) -> Self {
        Simulator { model: Mutex::new(model) }
    }

    pub fn model(&self) -> std::sync::MutexGuard<'_, Model> {
        crate::lock(&self.model)
    }
}

#[async_trait]
impl World for Simulator {
    async fn instances(&self, site: &Site, _: &Credentials) -> Result<Vec<Existing>, Failure> {
        Ok(self.model().instances_at(site))
    }

    /// The lock on the state file is all that one simulator needs.
    async fn lock(&self, _: &[&Node], _: &str) -> Result<(), Failure> {
        Ok(())
    }

    async fn probe(&self, reach: &Reach, _: Option<&Node>) -> Seen<Machine> {
        self.model().probe(&reach.place.key())
    }

    async fn view(&self, servers: &[HostKey]) -> Seen<ClusterView> {
        self.model().view(servers).map_or_else(|failure| Seen::Unknown { cause: failure.cause }, Seen::Known)
    }

    async fn stacks(&self, desired: &Desired, view: Option<&ClusterView>) -> (Stacks, Seen<ObjectStates>) {
        let (stacks, model) = (desired.with_stacks_by_inputs().stacks, self.model());
        let cluster = view.and_then(|view| model.clusters.get(&view.id));
        let states = cluster.map(|cluster| cluster.stacks.states(&stacks, desired.key())).unwrap_or_default();
        (stacks, Seen::Known(states))
    }

    async fn sights(&self, _: &Desired) -> Result<Sights, Failure> {
        Ok(Sights::default())
    }

    /// The model has no pods, so nothing is said of them.
    async fn workloads(&self, _: &[KubeName]) -> Result<BTreeMap<KubeName, Workloads>, Failure> {
        Ok(BTreeMap::new())
    }

    async fn health(&self, subject: Option<&KubeName>) -> Result<Health, Failure> {
        self.model().health(subject)
    }

    /// Nothing in the model mends itself.
    async fn wait_for_recovery(&self, _: u32) -> bool {
        false
    }

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        self.model().run(operation, step.desired)
    }

    async fn save_snapshot(&self) -> Result<String, Failure> {
        self.model().save_snapshot("on-demand")
    }

    async fn record_revision(&self, revision: &Revision) -> Result<(), Failure> {
        self.model().writable()?.revision = Some(revision.clone());
        Ok(())
    }
}
