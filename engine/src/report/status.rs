//! How the cluster is, from an observation. What is not known is said to be so.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde::Serialize;

use crate::check::Margin;
use crate::desired::Desired;
use crate::observed::{ClusterView, Member, Observed, PodState, Seen, Service, Snapshot, StatusDetails};
use crate::types::failure::Failure;
use crate::types::machine::{MachineDetail, State};
use crate::types::names::{ClusterName, HostKey, Identity, NodeName, ProviderName, Role};
use crate::types::version::Version;
use crate::types::words;

/// Certificates that end sooner than this count as a fault.
const LEAST_CERTIFICATE_DAYS: i64 = 7;

/// What `clusterplan status --format json` prints. Later releases may add fields.
#[derive(Debug, Serialize)]
pub struct Status {
    pub format_version: u32,
    pub cluster: ClusterName,
    pub simulated: bool,
    pub healthy: bool,
    pub conditions: Vec<Condition>,
    pub quorum: Option<Margin>,
    pub last_snapshot: Option<Snapshot>,
    pub backups: Backups,
    /// The one in the file, if there is one.
    pub endpoint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vip: Option<VipStatus>,
    /// The API servers that the cluster lists. Agents fail over among them.
    pub discovered_endpoints: Vec<String>,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Debug, Serialize)]
pub struct VipStatus {
    pub address: Ipv4Addr,
    /// Among the servers that were reached.
    pub holders: Vec<NodeName>,
}

#[derive(Debug, Default, Serialize)]
pub struct Backups {
    /// The newest snapshot whose hash matches. Those in S3 are not opened.
    pub newest_good: Option<Snapshot>,
    /// The names of newer ones whose hash does not.
    pub damaged: Vec<String>,
    /// Null if no place but the servers is set up.
    pub off_servers: Option<OffServers>,
}

#[derive(Debug, Serialize)]
pub struct OffServers {
    pub place: String,
    pub newest: Option<Snapshot>,
    /// Why the place could not be listed.
    pub error: Option<String>,
}

impl Backups {
    /// Opening a snapshot reads it whole.
    pub const MAX_OPENED: usize = 5;

    /// Takes the snapshots newest first, and returns whether that was the last one needed.
    pub fn note(&mut self, snapshot: &Snapshot, is_good: bool) -> bool {
        match is_good {
            true => self.newest_good = Some(snapshot.clone()),
            false => self.damaged.push(snapshot.name.clone()),
        }
        is_good
    }
}

impl OffServers {
    pub fn of(place: &str, listed: Result<Vec<Snapshot>, Failure>) -> Self {
        OffServers {
            place: place.into(),
            error: listed.as_ref().err().map(ToString::to_string),
            newest: listed.into_iter().flatten().max_by_key(|snapshot| snapshot.taken_at),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct NodeStatus {
    pub node: NodeName,
    pub role: Role,
    pub host: HostKey,
    /// A skipped node does not count against the cluster's health.
    pub skipped: bool,
    pub reachable: Option<bool>,
    pub service: Option<Service>,
    pub ready: Option<bool>,
    pub version: Option<Version>,
    pub etcd: Option<EtcdRole>,
    pub reboot_pending: Option<bool>,
    pub certificates_expire: Option<Timestamp>,
    /// Each is "Ready", or says why not.
    pub static_pods: BTreeMap<String, String>,
    /// Each is "Ready" or "Starting", or says why not. Empty where the control plane has no pods.
    pub control_plane_pods: BTreeMap<String, String>,
    /// Null unless a provider has a machine for it.
    pub machine: Option<ProvidedMachine>,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Serialize)]
pub struct ProvidedMachine {
    pub provider: ProviderName,
    pub name: String,
    pub state: State,
    #[serde(flatten)]
    pub detail: MachineDetail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EtcdRole {
    Leader,
    Voter,
    Learner,
    Down,
    Sqlite,
}

#[derive(Debug, Serialize)]
pub struct Condition {
    #[serde(rename = "type")]
    pub name: &'static str,
    /// Null if it cannot be told.
    pub holds: Option<bool>,
    /// Why it does not hold, for people.
    pub reason: Option<String>,
}

impl Condition {
    pub fn unless(name: &'static str, fault: Option<String>) -> Self {
        Condition { name, holds: Some(fault.is_none()), reason: fault }
    }

    fn unknown(name: &'static str, why: &str) -> Self {
        Condition { name, holds: None, reason: Some(why.into()) }
    }
}

const NO_API: &str = "the cluster does not answer";

impl Status {
    /// `desired` must have been made from `observed`.
    pub fn of(desired: &Desired, observed: &Observed, mut status_details: StatusDetails, simulated: bool) -> Self {
        let view = observed.cluster.known();
        let declared = desired.nodes.values().map(|node| (&node.identity, node.host.clone(), node.skip));
        let recorded = view.into_iter().flat_map(|view| view.records.values());
        let departed = recorded.filter(|record| !desired.nodes.contains_key(&record.identity.name));
        let mut nodes: Vec<_> = declared
            .chain(departed.map(|record| (&record.identity, record.place.key(), false)))
            .map(|(identity, host, skipped)| node(identity, host, skipped, &desired.cluster.name, observed))
            .collect();
        nodes.sort_by_key(|node| node.role);
        for node in &mut nodes {
            let pods = status_details.static_pods.remove(&node.node).unwrap_or_default();
            let unready = pods.iter().filter(|(_, state)| **state != PodState::Ready).map(|(name, _)| name);
            let fault = listed(unready, "not ready");
            node.conditions.extend((!pods.is_empty()).then(|| Condition::unless("StaticPodsReady", fault)));
            node.static_pods = as_text(pods);

            let pods = status_details.control_plane_pods.remove(&node.node).unwrap_or_default();
            let failing = pods.iter().filter(|(_, state)| !matches!(state, PodState::Ready | PodState::Starting));
            let fault = listed(failing.map(|(name, state)| format!("{name} ({state})")), "not ready");
            node.conditions.extend((!pods.is_empty()).then(|| Condition::unless("ControlPlanePodsReady", fault)));
            node.control_plane_pods = as_text(pods);
        }

        let machines = || observed.hosts.values().filter_map(Seen::known);
        let quorum =
            view.map(|view| Margin::new(view.voters().filter(|member| member.healthy).count(), view.voters().count()));
        let unwell = nodes
            .iter()
            .filter(|node| !node.skipped && node.conditions.iter().any(|condition| condition.holds == Some(false)));
        let restore = observed.unfinished_restore(&desired.cluster.name);
        let mut conditions = cluster_conditions(&observed.cluster);
        conditions.push(Condition::unless("NodesHealthy", listed(unwell.map(|node| &node.node), "not healthy")));
        conditions.push(Condition::unless("NoRestorePending", restore.map(|intent| intent.reminder())));
        let split = observed.split(&desired.cluster.name);
        conditions.extend(split.map(|split| Condition::unless("OneCluster", Some(split.describe()))));
        let last_snapshot = machines().flat_map(|machine| &machine.snapshots).max_by_key(|snapshot| snapshot.taken_at);
        Status {
            format_version: 1,
            cluster: desired.cluster.name.clone(),
            simulated,
            healthy: conditions.iter().all(|condition| condition.holds == Some(true)),
            conditions,
            quorum,
            endpoint: desired.cluster.endpoint.as_ref().map(|endpoint| {
                format!("{}:{}", endpoint.host.bracketed(), endpoint.port.unwrap_or(crate::config::DEFAULT_API_PORT))
            }),
            vip: None,
            discovered_endpoints: status_details.endpoints,
            backups: Backups { newest_good: last_snapshot.filter(|_| simulated).cloned(), ..Backups::default() },
            last_snapshot: last_snapshot.cloned(),
            nodes,
        }
    }

    pub fn add_vip(&mut self, vip: VipStatus) {
        let fault = match &vip.holders[..] {
            [_] => None,
            [] => Some(format!("no server in reach holds {}; see `journalctl -u clusterplan-vip` on one", vip.address)),
            many => Some(format!(
                "{} all hold {}; let VRRP (IP protocol 112, to 224.0.0.18) pass between them",
                words::list(many, 5),
                vip.address
            )),
        };
        self.healthy &= fault.is_none();
        self.conditions.push(Condition::unless("VipHeld", fault));
        self.vip = Some(vip);
    }

    /// Adds how far the cluster has come, from the distribution's `credentials` to its last worker.
    pub fn add_stages(&mut self, credentials: Vec<Condition>, observed: &Observed) {
        let lacking = |name, state, lacks: &dyn Fn(&NodeStatus) -> bool| {
            Condition::unless(
                name,
                listed(self.nodes.iter().filter(|node| !node.skipped && lacks(node)).map(|node| &node.node), state),
            )
        };
        let is_unwell = |node: &NodeStatus| node.conditions.iter().any(|condition| condition.holds != Some(true));
        let has_data = observed.servers(&self.cluster).next().is_some();
        let stages = [
            lacking("InfrastructureReady", "not there", &|node| node.reachable != Some(true)),
            lacking("BootstrapReady", "not configured", &|node| node.service.is_none()),
            Condition::unless(
                "ControlPlaneInitialized",
                (!has_data).then(|| "no server that answers has etcd's data".into()),
            ),
            lacking("ControlPlaneReady", "not ready", &|node| node.role == Role::Server && is_unwell(node)),
            lacking("WorkersReady", "not ready", &|node| node.role == Role::Agent && is_unwell(node)),
        ];
        self.conditions.splice(0..0, credentials.into_iter().chain(stages));
        let unmet = listed(
            self.conditions.iter().filter(|condition| condition.holds != Some(true)).map(|condition| condition.name),
            "not met",
        );
        self.healthy = unmet.is_none();
        self.conditions.push(Condition::unless("Ready", unmet));
    }
}

fn listed<T: std::fmt::Display>(names: impl Iterator<Item = T>, state: &str) -> Option<String> {
    Some(words::list(names, 10)).filter(|names| !names.is_empty()).map(|names| format!("{state}: {names}"))
}

fn cluster_conditions(cluster: &Seen<ClusterView>) -> Vec<Condition> {
    let view = match cluster {
        Seen::Known(view) => view,
        Seen::Unknown { cause } => {
            let rest = ["EtcdHealthy", "ComponentsHealthy"].map(|name| Condition::unknown(name, NO_API));
            return std::iter::once(Condition::unless("ApiAnswers", Some(cause.clone()))).chain(rest).collect();
        }
    };
    let down = view.members.iter().filter(|member| !member.healthy);
    let failing = view.components.iter().filter(|(_, is_healthy)| !**is_healthy);
    vec![
        Condition::unless("ApiAnswers", None),
        Condition::unless("EtcdHealthy", listed(down.map(Member::name), "down")),
        Condition::unless("ComponentsHealthy", listed(failing.map(|(name, _)| name), "not available")),
    ]
}

fn as_text(pods: BTreeMap<String, PodState>) -> BTreeMap<String, String> {
    pods.into_iter().map(|(name, state)| (name, state.to_string())).collect()
}

fn node(identity: &Identity, host: HostKey, skipped: bool, cluster: &ClusterName, observed: &Observed) -> NodeStatus {
    let (machine, view) = (observed.machine(&host), observed.cluster.known());
    let installed = machine.ok().and_then(|machine| machine.installation_of(cluster));
    let kube_node = view.and_then(|view| view.nodes.get(&identity.kube_name));
    let member = view.and_then(|view| view.members_of(&identity.kube_name).next());
    let certificates = installed.and_then(|installation| installation.certificates);

    let mut conditions = Vec::new();
    if !skipped {
        conditions.push(Condition::unless("Reachable", machine.err().map(str::to_owned)));
        let fault = match installed.map(|installation| installation.service) {
            Some(Service::Running) => None,
            Some(Service::Starting) => Some("its service does not come up"),
            Some(Service::Stopped) => Some("its service is stopped"),
            None => Some("it is not installed; run `clusterplan apply`"),
        };
        conditions.push(match machine {
            Ok(_) => Condition::unless("ServiceRunning", fault.map(str::to_owned)),
            Err(_) => Condition::unknown("ServiceRunning", "the host is out of reach"),
        });
    }
    let mut as_the_cluster_sees = |name, fault: Option<&str>| {
        conditions
            .push(view.map_or(Condition::unknown(name, NO_API), |_| Condition::unless(name, fault.map(Into::into))));
    };
    as_the_cluster_sees(
        "Ready",
        match kube_node {
            None => Some("it has no Node"),
            Some(node) if !node.ready => Some(node.trouble.as_deref().unwrap_or("its Node is not Ready")),
            Some(node) => node.cordoned_by_us.then_some("an unfinished apply left it cordoned"),
        },
    );
    if identity.runs_etcd() {
        let fault = member
            .map_or(Some("it is no etcd member"), |member| (!member.healthy).then_some("its member does not answer"));
        as_the_cluster_sees("EtcdMember", fault);
    }
    conditions.extend(certificates.map(|expiry| {
        let cure = || format!("they end on {}; run `apply --rotate-certs`", expiry.at.strftime("%F"));
        Condition::unless("CertificatesValid", (expiry.days_left < LEAST_CERTIFICATE_DAYS).then(cure))
    }));
    let provided = observed.instances.get(&host);
    // A node that works is not failed for its provider's trouble, such as a BMC that does not answer.
    let is_working = kube_node.is_some_and(|node| node.ready);
    let faults = provided.map(|provided| provided.detail.error.clone().filter(|_| !is_working));
    conditions.extend(faults.map(|fault| Condition::unless("MachineHealthy", fault)));

    NodeStatus {
        node: identity.name.clone(),
        role: identity.role,
        skipped,
        reachable: (!skipped).then_some(machine.is_ok_and(|machine| machine.exists)),
        service: installed.map(|installation| installation.service),
        ready: view.map(|_| kube_node.is_some_and(|node| node.ready)),
        version: installed
            .and_then(|installation| installation.applied_version)
            .or(kube_node.and_then(|node| node.version)),
        etcd: member.map(|member| match (member.healthy, member.leader, member.voter) {
            _ if installed.is_some_and(|installation| installation.is_on_sqlite) => EtcdRole::Sqlite,
            (false, ..) => EtcdRole::Down,
            (_, true, _) => EtcdRole::Leader,
            (_, _, true) => EtcdRole::Voter,
            _ => EtcdRole::Learner,
        }),
        reboot_pending: machine.ok().map(|machine| machine.wants_reboot),
        certificates_expire: certificates.map(|expiry| expiry.at),
        static_pods: BTreeMap::new(),
        control_plane_pods: BTreeMap::new(),
        machine: provided.map(|provided| ProvidedMachine {
            provider: provided.instance.site.provider.clone(),
            name: provided.instance.name.clone(),
            state: provided.state,
            detail: provided.detail.clone(),
        }),
        conditions,
        host,
    }
}
