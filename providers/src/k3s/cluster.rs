//! A real K3s cluster, as the engine's [`World`].

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use clusterplan_engine::desired::{Cni, Desired, Node};
use clusterplan_engine::names::{HostKey, KubeName, NodeName, Role};
use clusterplan_engine::observed::{ClusterView, Health, Machine, Revision, Seen, Service, Workloads};
use clusterplan_engine::operation::Operation;
use clusterplan_engine::reach::{Host, Reach};
use clusterplan_engine::world::{Failure, Step, World};
use futures::future::join_all;

use super::artifacts::Artifacts;
use super::control_plane::ControlPlane;
use super::probe::{self, Findings};
use super::{API_PORT, K3s, operations, text_of};
use crate::Prompter;
use crate::host::{self, Script};
use crate::kubernetes::kubeconfig::Kubeconfig;
use crate::kubernetes::{Kubernetes, failover};
use crate::local::Folder;
use crate::ssh::{Link, Ssh};

/// Long enough for a lone server to restart.
const API_PATIENCE: Duration = Duration::from_secs(120);

pub struct LiveCluster {
    pub(super) k3s: K3s,
    pub(super) desired: Arc<Desired>,
    pub(super) artifacts: Artifacts,
    pub(super) control_plane: Arc<ControlPlane>,
    /// Waits for an API that is restarting.
    pub(super) kubernetes: Kubernetes,
    /// Tries each server once.
    pub(super) kubernetes_now: Kubernetes,
    ssh: Arc<Ssh>,
    declared: HashMap<HostKey, NodeName>,
    visited: Mutex<HashMap<HostKey, (Arc<Link>, Findings)>>,
}

/// A way to the API for the user's own tools.
pub struct Access {
    pub kubeconfig: Kubeconfig,
    /// Whether the URL's server has a firewall that admits only nodes.
    pub is_behind_firewall: bool,
}

impl LiveCluster {
    /// `cache` is a folder for downloads.
    pub fn new(
        k3s: K3s,
        desired: Arc<Desired>,
        folder: Folder,
        cache: &Path,
        prompter: Arc<dyn Prompter>,
    ) -> Result<Self, Failure> {
        let ssh = Ssh::new(folder.clone(), Arc::clone(&k3s.secrets), prompter);
        let missing =
            ssh.missing_files(desired.nodes.values().filter(|node| !node.skip).map(|node| &node.reach.credentials));
        if !missing.is_empty() {
            let each =
                missing.iter().map(|(key, path)| format!("`{key}` names {}, which does not exist", path.display()));
            return Err(Failure::new(each.collect::<Vec<_>>().join("; ")));
        }
        let control_plane = Arc::new(ControlPlane::default());
        let has_pod_network = desired.cluster.network.cni != Cni::None;
        let kubernetes =
            |patience| Kubernetes { client: failover::client(Arc::clone(&control_plane), patience), has_pod_network };
        Ok(LiveCluster {
            artifacts: Artifacts::new(desired.cluster.version, desired.artifacts.clone(), folder, cache),
            kubernetes: kubernetes(API_PATIENCE),
            kubernetes_now: kubernetes(Duration::ZERO),
            declared: desired.nodes.values().map(|node| (node.host.clone(), node.identity.name.clone())).collect(),
            visited: Mutex::default(),
            k3s,
            desired,
            control_plane,
            ssh,
        })
    }

    fn declared_at(&self, host: &HostKey) -> Option<&Node> {
        self.desired.nodes.get(self.declared.get(host)?)
    }

    /// A script with the functions that all of ours share.
    pub(super) fn script(&self, host: &HostKey, time_limit: Duration) -> Script {
        let setting = |key| {
            self.declared_at(host).and_then(|node| text_of(&node.settings, key)?.split(',').next()).unwrap_or_default()
        };
        Script::new(time_limit)
            .set("node_ip", setting("node-ip"))
            .set("interface", setting("flannel-iface"))
            .set("family", if self.desired.cluster.network.pod_cidr.addr().is_ipv4() { "4" } else { "6" })
            .then(host::firewall::FUNCTIONS)
            .then(include_str!("scripts/common.sh"))
    }

    pub(super) async fn inspect(&self, host: &HostKey, link: Arc<Link>) -> Result<Findings, Failure> {
        let report =
            self.script(host, Duration::from_secs(60)).then(host::FACTS).then(probe::SCRIPT).run(&link).await?;
        let findings = probe::read(&report, &self.k3s.masker).map_err(Failure::new)?;
        crate::lock(&self.visited).insert(host.clone(), (link, findings.clone()));
        Ok(findings)
    }

    pub(super) fn visited(&self, host: &HostKey) -> Result<(Arc<Link>, Findings), Failure> {
        crate::lock(&self.visited)
            .get(host)
            .cloned()
            .ok_or_else(|| Failure::new(format!("{host} was not observed; plan again")))
    }

    /// Lets the API be reached through this server, if it has keys to it.
    pub(super) fn enlist(&self, host: &HostKey) -> Result<(), Failure> {
        let (link, Findings { machine, keys, .. }) = self.visited(host)?;
        let Some((keys, installation)) = keys.zip(machine.installation_of(&self.desired.cluster.name)) else {
            return Ok(());
        };
        self.control_plane.add(installation.identity.kube_name.clone(), machine.address, link, keys)
    }

    /// Visits the servers only. It needs no working API.
    pub async fn access(&self) -> Result<Access, Failure> {
        let servers: Vec<&Node> = self.desired.with_role(Role::Server).filter(|server| !server.skip).collect();
        let seen = join_all(servers.iter().map(|server| self.probe(&server.reach))).await;
        let mut found: Vec<_> =
            servers.iter().filter_map(|server| Some((server, self.visited(&server.host).ok()?))).collect();
        found.retain(|(_, (_, it))| {
            it.keys.is_some() && it.machine.installation_of(&self.desired.cluster.name).is_some()
        });
        found.sort_by_key(|(_, (_, it))| (!self.runs_on(&it.machine), it.machine.firewall.is_some()));
        found.iter().try_for_each(|(server, _)| self.enlist(&server.host))?;
        let Some((_, (link, Findings { machine, keys: Some(keys), .. }))) = found.into_iter().next() else {
            let unknown = servers.iter().zip(seen).find_map(|(server, seen)| match seen {
                Seen::Unknown { cause } => Some(format!("{}: {cause}", server.identity.name)),
                Seen::Known(_) => None,
            });
            return Err(Failure::new(
                unknown.unwrap_or("no server holds the cluster yet; run `clusterplan apply`".into()),
            ));
        };

        let cluster = &self.desired.cluster;
        let (host, port, is_certified) = match &cluster.endpoint {
            Some(endpoint) => (endpoint.host.clone(), endpoint.port, true),
            None => {
                let host: Host = link.hostname().await?.parse().map_err(Failure::new)?;
                let is_certified = machine.address.map(Host::from).as_ref() == Some(&host);
                (host, None, is_certified)
            }
        };
        let url = format!("https://{}:{}", host.bracketed(), port.unwrap_or(API_PORT));
        Ok(Access {
            kubeconfig: Kubeconfig { name: cluster.name.clone(), identity: keys.admin, url, is_certified },
            is_behind_firewall: machine.firewall.is_some() && cluster.network.api_sources.is_empty(),
        })
    }

    /// Carries one connection to the API, through the first server that takes it. Follows [`access`](Self::access).
    pub async fn relay(&self, mut client: tokio::net::TcpStream) -> Result<(), Failure> {
        let mut failure = Failure::new("no server is known");
        for server in self.control_plane.servers() {
            match server.link.forward("127.0.0.1", API_PORT).await {
                // Either side may hang up at any time, and that is no fault.
                Ok(mut api) => return tokio::io::copy_bidirectional(&mut client, &mut api).await.map(drop).or(Ok(())),
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }

    fn runs_on(&self, machine: &Machine) -> bool {
        machine.installation_of(&self.desired.cluster.name).is_some_and(|it| it.service == Service::Running)
    }

    async fn ask_cluster(&self, servers: &[HostKey]) -> Result<ClusterView, Failure> {
        let mut servers = servers.to_vec();
        servers.sort_by_key(|host| !self.visited(host).is_ok_and(|(_, findings)| self.runs_on(&findings.machine)));
        self.control_plane.clear();
        servers.iter().try_for_each(|host| self.enlist(host))?;
        let kubernetes = &self.kubernetes_now;
        let ((members, server), nodes, records) =
            futures::try_join!(self.control_plane.members(), kubernetes.nodes(), kubernetes.records())?;
        Ok(ClusterView {
            id: server.keys.cluster_id.clone(),
            nodes,
            members,
            records: records.nodes,
            revision: records.revision,
        })
    }
}

fn seen<T>(result: Result<T, Failure>) -> Seen<T> {
    result.map_or_else(
        |failure| {
            tracing::debug!("{}: {}", failure.cause, failure.remote_log.as_deref().unwrap_or_default());
            Seen::Unknown { cause: failure.cause }
        },
        Seen::Known,
    )
}

#[async_trait]
impl World for LiveCluster {
    async fn probe(&self, reach: &Reach) -> Seen<Machine> {
        seen(self.inspect(&reach.destination.key(), self.ssh.link(reach)).await.map(|findings| findings.machine))
    }

    async fn view(&self, servers: &[HostKey]) -> Seen<ClusterView> {
        seen(self.ask_cluster(servers).await)
    }

    async fn workloads(&self, nodes: &[KubeName]) -> Result<BTreeMap<KubeName, Workloads>, Failure> {
        self.kubernetes_now.workloads(nodes).await
    }

    async fn health(&self, subject: Option<&KubeName>) -> Result<Health, Failure> {
        let ((members, _), nodes) = futures::try_join!(self.control_plane.members(), self.kubernetes_now.nodes())?;
        Ok(Health {
            members,
            subject_is_ready: subject.and_then(|name| nodes.get(name)).is_some_and(|node| node.ready),
            unready: nodes.into_iter().filter(|(_, node)| !node.ready).map(|(name, _)| name).collect(),
        })
    }

    async fn wait_for_recovery(&self, waits: u32) -> bool {
        tokio::time::sleep(Duration::from_secs(1)).await;
        u64::from(waits) < API_PATIENCE.as_secs()
    }

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        operations::run(self, operation, step).await
    }

    async fn record_revision(&self, revision: &Revision) -> Result<(), Failure> {
        self.kubernetes_now.write_revision(revision).await
    }
}
