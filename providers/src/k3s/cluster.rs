//! A real K3s cluster, as the engine's [`World`].

use std::collections::BTreeMap;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use clusterplan_engine::desired::{Desired, Node};
use clusterplan_engine::names::{ClusterId, HostKey, KubeName, Role};
use clusterplan_engine::observed::{ClusterView, Health, Machine, Revision, Seen, Service, Sights, Workloads};
use clusterplan_engine::operation::Operation;
use clusterplan_engine::provision::{Existing, Site};
use clusterplan_engine::reach::{Credentials, Reach};
use clusterplan_engine::world::{Failure, Step, World};

use super::artifacts::Artifacts;
use super::control_plane::ControlPlane;
use super::probe::{self, Findings};
use super::{K3s, operations, texts_of};
use crate::host::{self, Lease, Script};
use crate::{Workshop, seen};

use crate::kubernetes::{API_PATIENCE, Kubernetes, failover};
use crate::local::Folder;

use crate::machine::fleet::Fleet;
use crate::ssh::{Link, Ssh};
use crate::stacks::Deployer;
use clusterplan_engine::stacks::Stacks;
use clusterplan_engine::stacks::seen::ObjectStates;

pub struct LiveCluster {
    pub(super) k3s: K3s,
    pub(super) desired: Arc<Desired>,
    pub(super) artifacts: Artifacts,
    pub(super) control_plane: Arc<ControlPlane>,
    /// Waits for an API that is restarting.
    pub(super) kubernetes: Kubernetes,
    /// Tries each server once.
    pub(super) kubernetes_now: Kubernetes,
    pub(super) fleet: Fleet,
    pub(super) folder: Folder,
    pub(super) lease: Arc<Lease>,
    pub(super) deployer: Deployer,
    visited: Mutex<BTreeMap<HostKey, Visited>>,
}

#[derive(Clone)]
pub(super) struct Visited {
    pub link: Arc<Link>,
    pub findings: Findings,
    /// The node that the file wants there.
    pub node: Option<Node>,
}

impl LiveCluster {
    pub fn new(desired: Arc<Desired>, workshop: Workshop) -> Result<Self, Failure> {
        let Workshop { secrets, providers, folder, cache, prompter, .. } = workshop;
        let k3s = K3s::new(secrets, desired.key().clone());
        let ssh = Ssh::new(folder.clone(), Arc::clone(&k3s.secrets), prompter);
        let missing = ssh.missing_files(
            desired
                .nodes
                .values()
                .chain(desired.pools.iter().map(|pool| &pool.template))
                .filter(|node| !node.skip)
                .map(|node| &node.reach.credentials),
        );
        if !missing.is_empty() {
            let each =
                missing.iter().map(|(key, path)| format!("`{key}` names {}, which does not exist", path.display()));
            return Err(Failure::new(each.collect::<Vec<_>>().join("; ")));
        }
        let (control_plane, lease) = (Arc::new(ControlPlane::default()), Arc::new(Lease::default()));
        let kubernetes =
            |patience| Kubernetes::new(failover::client(Arc::clone(&control_plane), lease.clone(), patience), &desired);
        Ok(LiveCluster {
            artifacts: Artifacts::new(desired.artifacts.clone(), folder.clone(), &cache),
            deployer: Deployer { kubernetes: kubernetes(Duration::from_secs(15)), folder: folder.clone(), cache },
            kubernetes: kubernetes(API_PATIENCE),
            kubernetes_now: kubernetes(Duration::ZERO),
            fleet: Fleet::new(providers, desired.cluster.name.clone(), ssh, None),
            visited: Mutex::default(),
            k3s,
            desired,
            control_plane,
            folder,
            lease,
        })
    }

    /// A script with the functions that all of ours share.
    pub(super) fn script(&self, node: Option<&Node>, time_limit: Duration) -> Script {
        let given = |key| node.map(|node| texts_of(&node.settings, key)).unwrap_or_default();
        let families =
            self.desired.cluster.network.pod_cidrs.iter().map(|it| if it.addr().is_ipv4() { "4" } else { "6" });
        let chosen =
            node.iter().flat_map(|node| &node.attachment).flat_map(|it| &it.addresses).map(ToString::to_string);
        Script::new(time_limit)
            .set(
                "node_ips",
                chosen
                    .chain(given("node-ip").into_iter().map(Into::into))
                    .collect::<Vec<_>>()
                    .join(" ")
                    .replace(',', " "),
            )
            .set(
                "interface",
                node.and_then(Node::interface).or(given("flannel-iface").first().copied()).unwrap_or_default(),
            )
            .set("families", families.collect::<Vec<_>>().join(" "))
            .set("cluster", self.desired.cluster.name.as_str())
            .set("lease", self.lease.token())
            .set("snapshot_dir", given("etcd-snapshot-dir").concat())
            .then(host::firewall::FUNCTIONS)
            .then(host::NEEDS)
            .then(host::files::FUNCTIONS)
            .then(include_str!("scripts/common.sh"))
            .then(include_str!("scripts/snapshots.sh"))
    }

    pub(super) async fn inspect(
        &self,
        host: &HostKey,
        link: Arc<Link>,
        node: Option<&Node>,
    ) -> Result<Findings, Failure> {
        let takes_over = self.lease.is_news_to(host);
        let (prelude, time_limit) = if takes_over { ("take_over", 960) } else { ("", 60) };
        let script = self
            .script(node, Duration::from_secs(time_limit))
            .then(prelude)
            .set("chooses_address", node.is_some_and(|node| node.addressing.is_some()).to_string())
            .set("naming", node.map(|node| format!("{:?}", node.naming)).unwrap_or_default())
            .set("imports", self.desired.cluster.imported.is_some().to_string())
            .set("needs", host::facts::lines(node.iter().flat_map(|node| &node.needs)));
        let report = script.then(host::FACTS).then(probe::SCRIPT).run(&link).await?;
        if takes_over {
            self.lease.note_told(host);
        }
        if node.is_some_and(|node| node.identity.role == Role::Server && !node.skip) {
            self.lease.extend(host, &link);
        }
        let mut findings = probe::read(&report, &self.k3s.masker, node, &self.desired.cluster).map_err(Failure::new)?;
        findings.machine.instance_id = node.and_then(|node| self.fleet.listed(node.reach.place.instance()?)?.id);
        crate::lock(&self.visited)
            .insert(host.clone(), Visited { link, findings: findings.clone(), node: node.cloned() });
        Ok(findings)
    }

    pub(super) fn visited(&self, host: &HostKey) -> Result<Visited, Failure> {
        crate::lock(&self.visited)
            .get(host)
            .cloned()
            .ok_or_else(|| Failure::new(format!("{host} was not observed; plan again")))
    }

    pub(super) fn all_visited(&self) -> Vec<Visited> {
        crate::lock(&self.visited).values().cloned().collect()
    }

    /// The id in the marker of this host or, failing that, of any.
    pub(super) fn id_in_use(&self, host: &HostKey) -> Option<ClusterId> {
        let mut hosts = self.visited(host).into_iter().chain(self.all_visited());
        hosts.find_map(|it| Some(it.findings.machine.installation_of(&self.desired.cluster.name)?.cluster_id.clone()))
    }

    /// K3s's add-ons by the names that `disable` takes, and whether each is healthy.
    pub(super) async fn components(&self) -> Result<BTreeMap<String, bool>, Failure> {
        let component = |(name, is_healthy): (String, bool)| match name.as_str() {
            "coredns" | "traefik" | "metrics-server" => Some((name, is_healthy)),
            "local-path-provisioner" => Some(("local-storage".into(), is_healthy)),
            _ => None,
        };
        Ok(self.kubernetes_now.system_deployments().await?.into_iter().filter_map(component).collect())
    }

    /// Lets the API be reached through this server, if it has keys to it.
    pub(super) fn enlist(&self, host: &HostKey) -> Result<(), Failure> {
        let Visited { link, findings: Findings { machine, keys, .. }, .. } = self.visited(host)?;
        let Some((keys, installation)) = keys.zip(machine.installation_of(&self.desired.cluster.name)) else {
            return Ok(());
        };
        self.control_plane.add(installation.identity.kube_name.clone(), machine.addresses.first().copied(), link, keys)
    }

    pub(super) fn runs_on(&self, machine: &Machine) -> bool {
        machine.installation_of(&self.desired.cluster.name).is_some_and(|it| it.service == Service::Running)
    }

    async fn ask_cluster(&self, servers: &[HostKey]) -> Result<ClusterView, Failure> {
        let mut servers = servers.to_vec();
        servers.sort_by_key(|host| !self.visited(host).is_ok_and(|it| self.runs_on(&it.findings.machine)));
        self.control_plane.clear();
        servers.iter().try_for_each(|host| self.enlist(host))?;
        let kubernetes = &self.kubernetes_now;
        let ((members, server), nodes, records, components) = futures::try_join!(
            self.control_plane.members(),
            kubernetes.nodes(),
            kubernetes.records(),
            self.components()
        )?;
        Ok(records.into_view(server.keys.cluster_id.clone(), nodes, members, components))
    }
}

#[async_trait]
impl World for LiveCluster {
    async fn instances(&self, site: &Site, credentials: &Credentials) -> Result<Vec<Existing>, Failure> {
        self.fleet.visit(site, credentials).await
    }

    async fn lock(&self, servers: &[&Node], holder: &str) -> Result<(), Failure> {
        let links =
            servers.iter().filter_map(|server| Some((server.host.clone(), self.fleet.link(&server.reach).ok()?)));
        self.lease.take(links.collect(), holder).await
    }

    async fn probe(&self, reach: &Reach, node: Option<&Node>) -> Seen<Machine> {
        seen(async { Ok(self.inspect(&reach.place.key(), self.fleet.link(reach)?, node).await?.machine) }.await)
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
        let ((members, _), nodes) = futures::try_join!(self.control_plane.members(), self.kubernetes_now.nodes())?;
        Ok(Health::new(members, nodes, subject))
    }

    async fn wait_for_recovery(&self, waits: u32) -> bool {
        crate::wait::for_recovery(waits).await
    }

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        operations::run(self, operation, step).await
    }

    async fn save_snapshot(&self) -> Result<String, Failure> {
        self.take_snapshot(super::snapshots::Occasion::Asked, &self.desired).await
    }

    async fn record_revision(&self, revision: &Revision) -> Result<(), Failure> {
        self.kubernetes_now.write_revision(revision).await
    }
}
