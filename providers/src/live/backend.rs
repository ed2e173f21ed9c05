//! Observes and changes a real cluster, and leaves its machines to the distribution's driver.

use std::collections::BTreeMap;

use async_trait::async_trait;
use clusterplan_engine::backend::{Backend, Observer, Operator, Releases, Step};
use clusterplan_engine::config::{Cni, Config, Node};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observe::observe_servers;
use clusterplan_engine::observed::{
    Applications, ClusterView, Health, Machine, ObjectStates, Observed, Progress, Revision, Seen, StatusDetails,
};
use clusterplan_engine::plan::{Action, Blocked, Operation, Plan};
use clusterplan_engine::types::connection::{Connection, Credentials};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{MachineStatus, ProviderNotes, Site};
use clusterplan_engine::types::names::{HostKey, KubeName};
use clusterplan_engine::types::options::{Goal, PlanOptions};
use clusterplan_engine::types::stacks::Stacks;
use clusterplan_engine::upgrade::Usage;

use super::access::Access;
use super::context::Context;
use super::driver::{Driver, Occasion};
use crate::kubernetes::{Kubernetes, add_ons};
use crate::util::{seen, wait};

pub struct LiveBackend {
    pub driver: Box<dyn Driver>,
}

impl LiveBackend {
    fn context(&self) -> &Context {
        self.driver.context()
    }

    /// Works after [`access`](Self::access), or an observation.
    pub fn api(&self) -> &Kubernetes {
        &self.context().kubernetes_no_retry
    }

    /// A kubeconfig for the user. It needs the servers, and no working API.
    pub async fn access(&self) -> Result<Access, Failure> {
        self.driver.access(&observe_servers(self, &self.context().config).await).await
    }

    /// The distribution's own add-ons, and whether each is healthy.
    async fn components(&self) -> Result<BTreeMap<String, bool>, Failure> {
        let deployments = self.api().system_deployments().await?.into_iter();
        Ok(deployments
            .filter_map(|(name, is_healthy)| Some((self.driver.component(&name)?.into(), is_healthy)))
            .collect())
    }

    async fn ask_cluster(&self, servers: &[HostKey]) -> Result<ClusterView, Failure> {
        self.driver.connect(servers).await?;
        let ((members, id), nodes, records, components) = futures::try_join!(
            self.driver.etcd_members(),
            self.api().nodes(),
            self.api().records(),
            self.components()
        )?;
        Ok(records.into_view(id, nodes, members, components))
    }
}

#[async_trait]
impl Observer for LiveBackend {
    async fn instances(&self, site: &Site, credentials: &Credentials) -> Result<Vec<MachineStatus>, Failure> {
        self.context().fleet.visit(site, credentials).await
    }

    async fn preflight(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        [self.driver.preflight(plan, desired).await, self.context().deployer.lacking_helm(plan, desired).await].concat()
    }

    async fn can_supply(&self, nodes: &[&Node], desired: &Desired) -> bool {
        self.context().fleet.can_supply(nodes, desired).await
    }

    async fn notes(&self, plan: &Plan, desired: &Desired) -> ProviderNotes {
        let mut notes = self.context().fleet.notes(plan, desired).await;
        notes.warnings.extend(self.driver.unpublished(plan.goal).await);
        notes
    }

    async fn probe(&self, connection: &Connection, node: Option<&Node>) -> Seen<Machine> {
        seen(self.driver.probe(connection, node).await)
    }

    async fn view(&self, servers: &[HostKey]) -> Seen<ClusterView> {
        seen(self.ask_cluster(servers).await)
    }

    async fn stacks(
        &self,
        config: &Config,
        options: &PlanOptions,
        view: Option<&ClusterView>,
    ) -> (Stacks, Seen<ObjectStates>) {
        self.context().deployer.observe(config, options, view).await
    }

    async fn releases(&self, plan: &Plan, desired: &Desired, view: Option<&ClusterView>) -> Releases {
        self.context().deployer.releases(plan, desired, view).await
    }

    async fn usage(&self) -> Usage {
        self.api().usage().await
    }

    async fn status_details(&self, desired: &Desired) -> Result<StatusDetails, Failure> {
        self.api().status_details(desired, |server| self.driver.control_plane_pods(server)).await
    }
}

#[async_trait]
impl Operator for LiveBackend {
    async fn health(&self, subject: Option<&KubeName>) -> Result<Health, Failure> {
        let ((members, _), nodes) = futures::try_join!(self.driver.etcd_members(), self.api().nodes())?;
        Ok(Health { unlocked: self.driver.unlocked_among(&members)?, ..Health::new(members, nodes, subject) })
    }

    async fn applications(&self, _: &Desired) -> Result<Applications, Failure> {
        self.api().applications().await
    }

    async fn wait_for_recovery(&self, waits: u32) -> bool {
        wait::for_recovery(waits).await
    }

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        self.driver.ensure_lock(operation, step.desired.goal).await?;
        step.require_no_interrupt()?;
        let Context { kubernetes, deployer, .. } = self.context();
        match &operation.action {
            Action::AwaitComponents { names } => add_ons::until_available(names, step, || self.components()).await,
            Action::Snapshot => {
                let saved = self.driver.save_snapshot(Occasion::BeforeChange, Some(step.desired)).await;
                saved.map(|name| (step.note)(format!("saved {name}")))
            }
            Action::Drain { leaving } => {
                let node = operation.subject()?;
                if let (true, Ok(successor)) = (leaving, step.declared(node)) {
                    self.context().fleet.preflight_replacement(successor).await?;
                }
                if let Ok(declared) = step.declared(node) {
                    self.driver.before_drain(declared).await?;
                }
                kubernetes.drain(&node.kube_name, *leaving, operation.repair, step).await
            }
            Action::Uncordon => kubernetes.uncordon(&operation.subject()?.kube_name).await,
            Action::DeleteRecord => kubernetes.delete_record(&operation.subject()?.name).await,
            Action::DeleteRecords => kubernetes.disown_cordons().await.and(kubernetes.delete_records().await),
            Action::Stack { name, step: task } => deployer.run(name, task, step).await,
            Action::Barrier => Ok(()),
            Action::CreateMachine { .. }
            | Action::StartMachine { .. }
            | Action::UpdateMachine { .. }
            | Action::DeleteMachine { .. }
            | Action::InstallDeps { .. }
            | Action::ConfigureHost { .. }
            | Action::RunScript
            | Action::Reboot { .. }
            | Action::OpenFirewall { .. }
            | Action::CloseFirewall { .. }
            | Action::StageBinary
            | Action::InitServer { .. }
            | Action::JoinServer { .. }
            | Action::JoinAgent { .. }
            | Action::Start
            | Action::Restart { .. }
            | Action::Check
            | Action::RotateToken
            | Action::ChangeKeys { .. }
            | Action::UpgradeControlPlane
            | Action::RewriteSecrets { .. }
            | Action::Adopt { .. }
            | Action::Release
            | Action::StageSnapshot
            | Action::MarkRestore { .. }
            | Action::Stop
            | Action::ResetServer { .. }
            | Action::Rejoin { .. }
            | Action::EndRestore
            | Action::Rename { .. }
            | Action::UpdateNode { .. }
            | Action::MarkProtection { .. }
            | Action::RemoveMember { .. }
            | Action::DeleteNode { .. }
            | Action::Uninstall { .. }
            | Action::WriteFiles
            | Action::UpdateProxy => self.driver.run(operation, step).await,
        }
    }
}

#[async_trait]
impl Backend for LiveBackend {
    async fn lock(&self, servers: &[&Node], holder: &str) -> Result<(), Failure> {
        self.driver.lock(servers, holder).await
    }

    async fn unlock(&self) {
        self.driver.unlock().await;
    }

    async fn save_snapshot(&self) -> Result<String, Failure> {
        self.driver.save_snapshot(Occasion::Asked, None).await
    }

    async fn record_revision(&self, revision: &Revision) -> Result<(), Failure> {
        self.api().write_revision(revision).await
    }

    async fn mark_revision(&self, revision: &Revision, step: &Step<'_>) {
        self.driver.mark_revision(revision, step).await;
    }

    async fn record_progress(&self, progress: Option<&Progress>) -> Result<(), Failure> {
        self.context().kubernetes.write_progress(progress).await
    }

    async fn publish(&self, goal: Goal, observed: &Observed) -> Result<(), Failure> {
        self.context().fleet.label().await?;
        self.driver.publish(goal, observed).await
    }

    async fn await_dns(&self, step: &Step<'_>) -> Result<(), Failure> {
        let cluster = &step.desired.cluster;
        match cluster.network.cni == Cni::Flannel && !cluster.disable.contains("coredns") {
            true => self.api().until_dns_is_ready(self.driver.add_on_delay(), step).await,
            false => Ok(()),
        }
    }
}
