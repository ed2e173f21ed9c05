//! A real Talos cluster, as the engine's [`World`].

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use clusterplan_engine::desired::{Desired, Node};
use clusterplan_engine::names::{HostKey, KubeName};
use clusterplan_engine::observed::{ClusterView, Health, Machine, Revision, Seen, Sights, Workloads};
use clusterplan_engine::operation::Operation;
use clusterplan_engine::plan::{Blocked, Plan};
use clusterplan_engine::provision::{Existing, Site};
use clusterplan_engine::reach::{Credentials, Reach};
use clusterplan_engine::stacks::Stacks;
use clusterplan_engine::stacks::seen::ObjectStates;
use clusterplan_engine::talos::Talos;
use clusterplan_engine::world::{Failure, Step, World};
use futures::future::join_all;
use tokio::sync::OnceCell;

use super::bundle::Bundle;
use super::config::Configs;
use super::probe::Findings;
use super::servers::Servers;
use super::{operations, talosctl};
use crate::kubernetes::lock::Lock;
use crate::kubernetes::management::Management;
use crate::kubernetes::{API_PATIENCE, API_PORT, Kubernetes, failover, kubeconfig};
use crate::local::{Folder, Secrets};
use crate::machine::fleet::Fleet;
use crate::ssh::Ssh;
use crate::stacks::Deployer;
use crate::tunnel::ClientIdentity;
use crate::{Workshop, seen, wait};

pub struct TalosCluster {
    pub(super) desired: Arc<Desired>,
    pub(super) talos: Talos,
    pub(super) secrets: Arc<Secrets>,
    pub(super) folder: Folder,
    pub(super) snapshots: PathBuf,
    pub(super) management: Option<Arc<Management>>,
    pub(super) fleet: Fleet,
    pub(super) bundle: OnceCell<Result<Arc<Bundle>, Failure>>,
    pub(super) configs: Configs,
    pub(super) admin: OnceCell<ClientIdentity>,
    pub(super) servers: Arc<Servers>,
    /// Waits for an API that is restarting.
    pub(super) kubernetes: Kubernetes,
    /// Tries each server once.
    pub(super) kubernetes_now: Kubernetes,
    pub(super) lock: Arc<Lock>,
    pub(super) deployer: Deployer,
    pub(super) visited: Mutex<BTreeMap<HostKey, Findings>>,
    pub(super) turns: Mutex<BTreeMap<HostKey, Arc<tokio::sync::Mutex<()>>>>,
}

impl TalosCluster {
    pub fn new(desired: Arc<Desired>, talos: Talos, workshop: Workshop) -> Result<Self, Failure> {
        talosctl::check_version(talos.version)?;
        let Workshop { secrets, providers, folder, cache, snapshots, prompter } = workshop;
        let management = desired.cluster.management.as_ref().map(|it| Management::open(it, &folder, talos.timeout));
        let management = management.transpose()?.map(Arc::new);
        let (servers, lock) = (Arc::new(Servers::default()), Arc::new(Lock::default()));
        let kubernetes =
            |patience| Kubernetes::new(failover::client(Arc::clone(&servers), lock.clone(), patience), &desired);
        let ssh = Ssh::new(folder.clone(), Arc::clone(&secrets), prompter);
        Ok(TalosCluster {
            deployer: Deployer { kubernetes: kubernetes(Duration::from_secs(15)), folder: folder.clone(), cache },
            kubernetes: kubernetes(API_PATIENCE),
            kubernetes_now: kubernetes(Duration::ZERO),
            fleet: Fleet::new(providers, desired.cluster.name.clone(), ssh, management.clone()),
            bundle: OnceCell::new(),
            configs: Configs::default(),
            admin: OnceCell::new(),
            visited: Mutex::default(),
            turns: Mutex::default(),
            desired,
            talos,
            secrets,
            folder,
            snapshots,
            management,
            servers,
            lock,
        })
    }

    pub(super) fn visited(&self, host: &HostKey) -> Option<Findings> {
        crate::lock(&self.visited).get(host).cloned()
    }

    /// Lets etcd and the API be reached through this machine, if it is a server with data.
    pub(super) async fn enlist(&self, findings: &Findings) -> Result<(), Failure> {
        let is_ours = findings.machine.installation_of(&self.desired.cluster.name).is_some();
        let Some(running) = findings.running.as_ref().filter(|it| is_ours && it.has_etcd_data) else { return Ok(()) };
        let fetch = async || {
            let text = self.bundle().await?.call(findings.address, "kubeconfig -").run().await?;
            kubeconfig::identity_in(&text).ok_or_else(|| Failure::new("Talos gave no kubeconfig"))
        };
        let port =
            running.config.at("/cluster/controlPlane/localAPIServerPort").as_u64().and_then(|it| it.try_into().ok());
        self.servers
            .add(SocketAddr::new(findings.address, port.unwrap_or(API_PORT)), self.admin.get_or_try_init(fetch).await?)
    }

    async fn ask_cluster(&self, servers: &[HostKey]) -> Result<ClusterView, Failure> {
        let found: Vec<_> = servers.iter().filter_map(|host| self.visited(host)).collect();
        self.servers.addresses().into_iter().for_each(|address| self.servers.forget(address));
        for findings in &found {
            self.enlist(findings).await?;
        }
        let id = found.iter().find_map(|it| Some(it.running.as_ref()?.config.cluster_id()));
        let kubernetes = &self.kubernetes_now;
        let ((members, _), nodes, records, mut components) = futures::try_join!(
            self.members(),
            kubernetes.nodes(),
            kubernetes.records(),
            kubernetes.system_deployments()
        )?;
        components.retain(|name, _| name == "coredns");
        Ok(records.into_view(id.ok_or_else(|| Failure::new("no server is known"))?, nodes, members, components))
    }
}

#[async_trait]
impl World for TalosCluster {
    async fn instances(&self, site: &Site, credentials: &Credentials) -> Result<Vec<Existing>, Failure> {
        self.fleet.visit(site, credentials).await
    }

    async fn lock(&self, servers: &[&Node], holder: &str) -> Result<(), Failure> {
        let name = format!("clusterplan-lock-{}", self.desired.cluster.name);
        if let Some(management) = &self.management {
            return self.lock.take(management.client.clone(), &management.namespace, &name, holder).await;
        }
        let found = join_all(servers.iter().map(|node| self.inspect(&node.reach.place, Some(node)))).await;
        for findings in found.iter().flatten() {
            self.enlist(findings).await?;
        }
        // Without an API, all that a plan can do is to found the cluster or to start it.
        if self.kubernetes_now.records().await.is_err() {
            return Ok(());
        }
        let unguarded = failover::client(Arc::clone(&self.servers), Arc::new(Lock::default()), Duration::ZERO);
        self.lock.take(unguarded, "kube-system", &name, holder).await
    }

    async fn unlock(&self) {
        self.lock.release().await;
    }

    async fn vet(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        self.obstacles(plan, desired).await
    }

    async fn probe(&self, reach: &Reach, node: Option<&Node>) -> Seen<Machine> {
        seen(self.inspect(&reach.place, node).await.map(|findings| findings.machine))
    }

    async fn view(&self, servers: &[HostKey]) -> Seen<ClusterView> {
        seen(self.ask_cluster(servers).await)
    }

    async fn stacks(&self, desired: &Desired, view: Option<&ClusterView>) -> (Stacks, Seen<ObjectStates>) {
        self.deployer.observe(desired, view).await
    }

    async fn sights(&self, desired: &Desired) -> Result<Sights, Failure> {
        self.kubernetes_now.sights(desired).await
    }

    async fn workloads(&self, nodes: &[KubeName]) -> Result<BTreeMap<KubeName, Workloads>, Failure> {
        self.kubernetes_now.workloads(nodes).await
    }

    async fn health(&self, subject: Option<&KubeName>) -> Result<Health, Failure> {
        let ((members, _), nodes) = futures::try_join!(self.members(), self.kubernetes_now.nodes())?;
        Ok(Health::new(members, nodes, subject))
    }

    async fn wait_for_recovery(&self, waits: u32) -> bool {
        wait::for_recovery(waits).await
    }

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        operations::run(self, operation, step).await
    }

    async fn save_snapshot(&self) -> Result<String, Failure> {
        self.take_snapshot("on-demand").await
    }

    async fn record_revision(&self, revision: &Revision) -> Result<(), Failure> {
        self.kubernetes_now.write_revision(revision).await
    }
}
