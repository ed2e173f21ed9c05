//! The simulator: a model of machines, etcd and Kubernetes that stands in for real ones.

mod model;
mod operations;
mod seed;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::names::{HostKey, KubeName};
use clusterplan_engine::observed::{ClusterView, Health, Machine, Revision, Seen, Workloads};
use clusterplan_engine::operation::Operation;
use clusterplan_engine::reach::Reach;
use clusterplan_engine::world::{Failure, Step, World};

pub use self::model::{Condition, Model, Overview};

pub struct Simulator {
    model: Mutex<Model>,
    desired: Arc<Desired>,
}

impl Simulator {
    pub fn new(model: Model, desired: Arc<Desired>) -> Self {
        Simulator { model: Mutex::new(model), desired }
    }

    pub fn model(&self) -> std::sync::MutexGuard<'_, Model> {
        crate::lock(&self.model)
    }
}

#[async_trait]
impl World for Simulator {
    async fn probe(&self, reach: &Reach) -> Seen<Machine> {
        self.model().probe(&reach.destination.key())
    }

    async fn view(&self, servers: &[HostKey]) -> Seen<ClusterView> {
        self.model().view(servers).map_or_else(|failure| Seen::Unknown { cause: failure.cause }, Seen::Known)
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

    async fn run(&self, operation: &Operation, _: &Step<'_>) -> Result<(), Failure> {
        self.model().run(operation, &self.desired)
    }

    async fn record_revision(&self, revision: &Revision) -> Result<(), Failure> {
        self.model().writable()?.revision = Some(revision.clone());
        Ok(())
    }
}
