//! The simulator: a model of machines, etcd and Kubernetes that stands in for real ones.

mod applications;
mod controls;
mod machines;
mod model;
mod operations;
mod restore;
mod seed;

use std::sync::Mutex;

use async_trait::async_trait;
use clusterplan_engine::backend::{Backend, Observer, Operator, Step};
use clusterplan_engine::config::{Config, Node};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{
    Applications, ClusterView, Health, Machine, ObjectStates, Progress, Revision, Seen, StatusDetails,
};
use clusterplan_engine::plan::Operation;
use clusterplan_engine::types::connection::{Connection, Credentials};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{MachineStatus, Site};
use clusterplan_engine::types::names::{HostKey, KubeName};
use clusterplan_engine::types::options::PlanOptions;
use clusterplan_engine::types::stacks::Stacks;

pub use self::controls::{Condition, Overview};
pub use self::model::Model;

pub struct Simulator {
    model: Mutex<Model>,
}

impl Simulator {
    pub fn new(model: Model) -> Self {
        Simulator { model: Mutex::new(model) }
    }

    pub fn model(&self) -> std::sync::MutexGuard<'_, Model> {
        crate::util::lock(&self.model)
    }
}

#[async_trait]
impl Observer for Simulator {
    async fn instances(&self, site: &Site, _: &Credentials) -> Result<Vec<MachineStatus>, Failure> {
        Ok(self.model().instances_at(site))
    }

    async fn probe(&self, connection: &Connection, _: Option<&Node>) -> Seen<Machine> {
        self.model().probe(&connection.place.key())
    }

    async fn view(&self, servers: &[HostKey]) -> Seen<ClusterView> {
        self.model().view(servers).map_or_else(|failure| Seen::Unknown { cause: failure.cause }, Seen::Known)
    }

    async fn stacks(
        &self,
        config: &Config,
        _: &PlanOptions,
        view: Option<&ClusterView>,
    ) -> (Stacks, Seen<ObjectStates>) {
        let (stacks, model) = (config.with_stacks_by_inputs().stacks, self.model());
        let cluster = view.and_then(|view| model.clusters.get(&view.id));
        let states = cluster.map(|cluster| cluster.stacks.states(&stacks, config.key())).unwrap_or_default();
        (stacks, Seen::Known(states))
    }

    async fn status_details(&self, _: &Desired) -> Result<StatusDetails, Failure> {
        Ok(StatusDetails::default())
    }
}

#[async_trait]
impl Operator for Simulator {
    async fn health(&self, subject: Option<&KubeName>) -> Result<Health, Failure> {
        self.model().health(subject)
    }

    async fn applications(&self, desired: &Desired) -> Result<Applications, Failure> {
        self.model().applications(desired)
    }

    /// Nothing in the model mends itself.
    async fn wait_for_recovery(&self, _: u32) -> bool {
        false
    }

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        self.model().run(operation, step.desired)
    }
}

#[async_trait]
impl Backend for Simulator {
    /// The lock on the state file is all that one simulator needs.
    async fn lock(&self, _: &[&Node], _: &str) -> Result<(), Failure> {
        Ok(())
    }

    async fn save_snapshot(&self) -> Result<String, Failure> {
        self.model().save_snapshot("on-demand")
    }

    async fn record_revision(&self, revision: &Revision) -> Result<(), Failure> {
        self.model().writable()?.revision = Some(revision.clone());
        Ok(())
    }

    async fn mark_revision(&self, revision: &Revision, step: &Step<'_>) {
        for host in self.model().hosts.values_mut().filter(|host| host.reachable) {
            if host.machine.installation_of(&step.desired.cluster.name).is_some_and(|server| server.has_etcd_data) {
                host.machine.revision = Some(revision.clone());
            }
        }
    }

    async fn record_progress(&self, progress: Option<&Progress>) -> Result<(), Failure> {
        self.model().writable()?.progress = progress.cloned();
        Ok(())
    }
}
