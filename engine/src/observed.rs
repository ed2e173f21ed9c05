//! What was found on the machines and in the cluster. It holds no secret.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::addressing::Attachment;
use crate::desired::{Node, Taint};
use crate::document::{Configuration, Documents};
use crate::firewall::Rule;
use crate::names::{ClusterId, ClusterName, HostKey, Identity, KubeName, MachineId, NodeName, Role, StackName, Zone};
use crate::need::Need;
use crate::operation::Operation;
use crate::provision::Existing;
use crate::reach::Place;
use crate::secret::Fingerprint;
use crate::stacks::seen::{Inventory, ObjectStates};
use crate::version::Version;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    pub hosts: BTreeMap<HostKey, Seen<Machine>>,
    /// The machines that providers have for this cluster.
    pub instances: BTreeMap<HostKey, Existing>,
    pub cluster: Seen<ClusterView>,
    /// While the cluster is not seen: its last known servers, but for those since found empty.
    pub former_servers: Vec<Record>,
    pub objects: Seen<ObjectStates>,
}

/// Unknown is not absent: nothing may be concluded from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Seen<T> {
    Known(T),
    Unknown { cause: String },
}

impl<T> Seen<T> {
    pub fn known(&self) -> Option<&T> {
        match self {
            Seen::Known(value) => Some(value),
            Seen::Unknown { .. } => None,
        }
    }
}

impl Observed {
    pub fn nothing() -> Self {
        Observed {
            hosts: BTreeMap::new(),
            instances: BTreeMap::new(),
            cluster: Seen::Unknown { cause: "it is new".into() },
            former_servers: Vec::new(),
            objects: Seen::Unknown { cause: "they were not looked at; plan without --no-refresh".into() },
        }
    }

    /// Whether the cluster's record says that the provider's machine at `host` is one of its nodes.
    pub fn vouches_for(&self, host: &HostKey) -> bool {
        let Some((view, existing)) = self.cluster.known().zip(self.instances.get(host)) else { return false };
        view.records
            .values()
            .any(|record| record.place.instance() == Some(&existing.instance) && record.instance_id == existing.id)
    }

    /// What the cluster called `name` has on the machine that `operation` changes.
    pub fn installation_under(&self, operation: &Operation, name: &ClusterName) -> Option<&Installation> {
        let target = operation.target.as_ref().filter(|target| !target.machine.is_unmade())?;
        self.machine(&target.host).ok()?.installation_of(name)
    }
    pub fn unfinished_restore(&self) -> Option<&RestoreIntent> {
        self.hosts.values().find_map(|seen| seen.known()?.restore.as_ref())
    }

    /// The machine at `host`, or why it is unknown.
    pub fn machine(&self, host: &HostKey) -> Result<&Machine, &str> {
        match self.hosts.get(host) {
            Some(Seen::Known(machine)) => Ok(machine),
            Some(Seen::Unknown { cause }) => Err(cause),
            None => Err("it is not in the stored observation; plan without --no-refresh"),
        }
    }

    /// Each machine that has begun to be a node of the cluster called `name`.
    pub fn installations<'a>(&'a self, name: &'a ClusterName) -> impl Iterator<Item = (&'a Machine, &'a Installation)> {
        let machines = self.hosts.values().filter_map(Seen::known);
        machines.filter_map(move |machine| {
            Some((machine, machine.installation_of(name).filter(|it| it.phase != Phase::Waiting)?))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub id: MachineId,
    /// False if its provider has yet to make it.
    pub exists: bool,
    pub instance_id: Option<String>,
    /// Where other nodes reach it: one address for each family of the pod network, once it has them.
    pub addresses: Vec<IpAddr>,
    /// Present if the node says how to choose them.
    pub attachment: Option<Seen<Attachment>>,
    pub hostname: Option<String>,
    pub occupant: Occupant,
    /// What any node would need on this host, whatever the file says.
    pub own_needs: BTreeSet<Need>,
    pub met: BTreeSet<Need>,
    /// The settings that we made. No other is ever undone.
    pub ours: BTreeSet<Need>,
    pub packaging: Packaging,
    /// Releases that are on the machine, checked and ready to be switched to.
    pub staged: BTreeSet<Version>,
    /// Present if a firewall is on.
    pub firewall: Option<Firewall>,
    /// Why it could not become a node.
    pub obstacles: Vec<String>,
    /// Files that change the node's settings, and that we did not write.
    pub foreign_files: Vec<String>,
    /// Its system has updates that only a reboot puts to use.
    pub wants_reboot: bool,
    pub snapshots: Vec<Snapshot>,
    /// Present until a restore has ended.
    pub restore: Option<RestoreIntent>,
    /// Present if its stranger is a node that could be imported.
    pub foreign: Option<Foreign>,
}

/// A snapshot of etcd.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub name: String,
    pub bytes: u64,
    pub taken_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestoreIntent {
    /// As it was given to `snapshot restore`.
    pub source: String,
    pub leader: NodeName,
    pub stage: RestoreStage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RestoreStage {
    /// The server still has the old cluster's data.
    Marked,
    /// It has the restored data or, unless it leads, none.
    Rebuilt,
}

impl RestoreIntent {
    pub fn reminder(&self) -> String {
        format!("a restore is unfinished; resume it with `clusterplan snapshot restore {}`", self.source)
    }
}

/// A node that another tool installed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Foreign {
    pub cluster_id: ClusterId,
    pub role: Role,
    pub kube_name: KubeName,
    /// Why it cannot be adopted.
    pub obstacles: Vec<String>,
}

impl Machine {
    /// A machine with all that a node needs, and no node.
    pub fn empty(id: MachineId, address: Option<IpAddr>) -> Self {
        Machine {
            id,
            exists: true,
            instance_id: None,
            addresses: address.into_iter().collect(),
            attachment: None,
            hostname: None,
            occupant: Occupant::Nobody,
            own_needs: BTreeSet::new(),
            met: BTreeSet::new(),
            ours: BTreeSet::new(),
            packaging: Packaging::Live,
            staged: BTreeSet::new(),
            firewall: None,
            obstacles: Vec::new(),
            foreign_files: Vec::new(),
            wants_reboot: false,
            snapshots: Vec::new(),
            restore: None,
            foreign: None,
        }
    }

    pub fn unmade(host: &HostKey) -> Self {
        Machine { exists: false, ..Machine::empty(MachineId::unmade(host), None) }
    }

    /// Notes that we have seen to these needs.
    pub fn meet(&mut self, needs: impl Iterator<Item = Need>) {
        for need in needs {
            self.ours.extend(need.is_undone_when_dropped().then(|| need.clone()));
            self.met.insert(need);
        }
    }

    pub fn installation_of(&self, cluster: &ClusterName) -> Option<&Installation> {
        match &self.occupant {
            Occupant::Node(installation) if installation.cluster == *cluster => Some(installation),
            _ => None,
        }
    }
}

/// How a package comes to be there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Packaging {
    Live,
    /// Onto an image, where some take a reboot.
    Layered,
    /// We have layered one that does.
    AwaitsReboot,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Occupant {
    Nobody,
    /// We have staged files or opened ports for this cluster, and started nothing.
    Prepared(ClusterName),
    Node(Box<Installation>),
    /// Something that we must not touch.
    Stranger {
        what: String,
        /// It has a marker that cannot be trusted, and so may belong to this cluster.
        is_marked: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Installation {
    pub cluster: ClusterName,
    pub cluster_id: ClusterId,
    pub identity: Identity,
    pub phase: Phase,
    /// A copy of the record's, for when the cluster does not answer.
    pub protect: bool,
    /// What the service was last started with, successfully.
    pub applied: Configuration,
    pub applied_version: Option<Version>,
    /// What it would be started with now.
    pub on_disk: Documents,
    /// The files that change without a restart, as they were written and as they are.
    pub files: Documents,
    pub files_on_disk: Documents,
    pub binary_version: Option<Version>,
    pub service: Service,
    pub starts_at_boot: bool,
    /// True on SQLite too: the server holds the cluster.
    pub has_etcd_data: bool,
    pub is_on_sqlite: bool,
    /// Of the token that a server would start with.
    pub token: Option<Fingerprint>,
    /// It has been given a token that it has not yet started with.
    pub awaits_restart: bool,
    /// Of the certificate that ends first.
    pub certificates: Option<Expiry>,
    /// It was adopted, and has not been restarted onto our files since.
    pub has_imported_files: bool,
    /// The release of its operating system, if the distribution is that too.
    #[serde(default)]
    pub system_version: Option<Version>,
    /// What applying the file would change, where only the distribution's own tools can tell.
    #[serde(default)]
    pub forecast: Vec<crate::document::Diff>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiry {
    pub at: Timestamp,
    /// When it was observed. Negative once it has passed.
    pub days_left: i64,
}

impl Installation {
    /// What a restart onto this configuration changes.
    pub fn changes_to(&self, wanted: &Configuration) -> Vec<crate::document::Diff> {
        [crate::document::diff(&self.applied.documents, &wanted.documents), self.forecast.clone()].concat()
    }

    /// All that tells whether the node is up while the cluster does not answer.
    pub fn may_be_serving(&self) -> bool {
        self.service == Service::Running && self.certificates.is_none_or(|expiry| expiry.days_left >= 0)
    }

    /// The oldest release that may be running.
    pub fn oldest_version(&self) -> Option<Version> {
        self.applied_version.into_iter().chain(self.binary_version).min()
    }

    /// The newest release that may have written its data. A patch release that never came up
    /// does not count, so that a failed upgrade can be taken back.
    pub fn newest_version(&self) -> Option<Version> {
        let never_came_up = |binary: &Version| {
            self.service != Service::Running
                && self.applied_version.is_some_and(|applied| binary.minors_after(applied) == 0)
        };
        self.applied_version.max(self.binary_version.filter(|binary| !never_came_up(binary)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// It has its configuration and no data, and joins by itself once there is a cluster.
    Waiting,
    Founding,
    Joining,
    Joined,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Service {
    Running,
    /// Started and not ready, or crashing in a loop.
    Starting,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Firewall {
    pub open: BTreeSet<Rule>,
    /// The rules that we added. No other is ever closed.
    pub ours: BTreeSet<Rule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterView {
    pub id: ClusterId,
    pub nodes: BTreeMap<KubeName, KubeNode>,
    pub members: Vec<Member>,
    pub records: BTreeMap<NodeName, Record>,
    pub revision: Option<Revision>,
    /// The distribution's own add-ons, and whether each is healthy.
    pub components: BTreeMap<String, bool>,
    pub stacks: BTreeMap<StackName, Inventory>,
}

impl ClusterView {
    pub fn empty(id: ClusterId) -> Self {
        ClusterView {
            id,
            nodes: BTreeMap::new(),
            members: Vec::new(),
            records: BTreeMap::new(),
            revision: None,
            components: BTreeMap::new(),
            stacks: BTreeMap::new(),
        }
    }

    pub fn members_of<'a>(&'a self, node: &'a KubeName) -> impl Iterator<Item = &'a Member> {
        self.members.iter().filter(move |member| member.node.as_ref() == Some(node))
    }

    /// Whether stopping the node would take something away: a vote, or a place for pods.
    pub fn is_up(&self, node: &Identity) -> bool {
        match node.role {
            Role::Server => self.members_of(&node.kube_name).any(|member| member.healthy),
            Role::Agent => self.nodes.get(&node.kube_name).is_some_and(|node| node.ready),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KubeNode {
    pub ready: bool,
    /// Why it is not, in Kubernetes's words.
    pub trouble: Option<String>,
    pub outage: Option<Outage>,
    pub version: Option<Version>,
    pub cordoned_by_us: bool,
    /// Only those that the file names: the others may hold anything.
    pub annotations: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub taints: BTreeSet<Taint>,
}

/// How long a Node had not been Ready when it was observed, and how long it had existed before that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outage {
    pub seconds: u64,
    pub after_seconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub id: MemberId,
    /// Absent until the member has started.
    pub node: Option<KubeName>,
    pub healthy: bool,
    pub voter: bool,
    pub leader: bool,
}

impl Member {
    pub fn name(&self) -> &str {
        self.node.as_ref().map_or("an unnamed member", KubeName::as_str)
    }
}

/// What the cluster keeps about one node, so that any clone can find and remove it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub identity: Identity,
    pub place: Place,
    pub machine: MachineId,
    /// Its provider's id for the machine, which can be read while that is stopped.
    pub instance_id: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub zone: Option<Zone>,
    pub protect: bool,
    /// The labels, annotations and taints that we set. No other is ever taken off.
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub taints: BTreeSet<Taint>,
    /// How many times in a row remediation has replaced its machine.
    #[serde(default)]
    pub replacements: u32,
}

impl Record {
    /// With what a new machine, or one new to its tailnet, could not tell the planner.
    pub fn on(&self, machine: &Machine, id: &MachineId) -> Self {
        Record {
            machine: id.clone(),
            instance_id: machine.instance_id.clone(),
            addresses: machine.addresses.clone(),
            ..self.clone()
        }
    }

    pub fn new(node: &Node, machine: &Machine) -> Self {
        Record {
            identity: node.identity.clone(),
            place: node.reach.place.clone(),
            machine: machine.id.clone(),
            instance_id: machine.instance_id.clone(),
            addresses: machine.addresses.clone(),
            zone: node.zone.clone(),
            protect: node.protect,
            annotations: node.annotations.clone(),
            labels: node.labels.clone(),
            taints: node.taints.clone(),
            replacements: 0,
        }
    }
}

/// A git commit of the cluster file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub commit: String,
    /// Seconds since 1970. It orders two commits when a clone lacks one of them.
    pub committed_at: i64,
}

/// The little that is looked at again before each disruption.
#[derive(Clone, Debug)]
pub struct Health {
    pub members: Vec<Member>,
    pub unready: Vec<KubeName>,
    /// Whether the node that was asked about is Ready.
    pub subject_is_ready: bool,
}

impl Health {
    pub fn new(members: Vec<Member>, nodes: BTreeMap<KubeName, KubeNode>, subject: Option<&KubeName>) -> Self {
        Health {
            members,
            subject_is_ready: subject.and_then(|name| nodes.get(name)).is_some_and(|node| node.ready),
            unready: nodes.into_iter().filter(|(_, node)| !node.ready).map(|(name, _)| name).collect(),
        }
    }
}

/// What draining or wiping a node would do to the workloads on it.
#[derive(Clone, Debug, Default)]
pub struct Workloads {
    /// Each as `NAMESPACE/NAME`, like all else here.
    pub pods: Vec<String>,
    /// Pods whose eviction deletes an emptyDir on disk.
    pub pods_with_empty_dirs: Vec<String>,
    /// Claims whose data lives only on this node.
    pub local_volumes: Vec<String>,
    /// Pods that nothing would create again.
    pub unmanaged_pods: Vec<String>,
    /// Disruption budgets that allow no eviction at present.
    pub spent_budgets: Vec<String>,
}

/// What only `status` asks the cluster.
#[derive(Clone, Debug, Default)]
pub struct Sights {
    /// The API servers that the cluster itself lists, as ADDRESS:PORT.
    pub endpoints: Vec<String>,
    /// For each node and static pod: "Ready", or why not.
    pub static_pods: BTreeMap<NodeName, BTreeMap<String, String>>,
}
