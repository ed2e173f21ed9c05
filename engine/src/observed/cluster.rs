//! What Kubernetes and etcd say, and what we keep there.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::machine::Machine;
use super::revision::Revision;
use super::stacks::Inventory;
use crate::config::Node;
use crate::types::connection::Place;
use crate::types::names::{ClusterId, Identity, KubeName, MachineId, NodeName, ServerPart, StackName, Zone};
use crate::types::taint::Taint;
use crate::types::version::Version;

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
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
            progress: None,
        }
    }

    pub fn members_of<'a>(&'a self, node: &'a KubeName) -> impl Iterator<Item = &'a Member> {
        self.members.iter().filter(move |member| member.node.as_ref() == Some(node))
    }

    pub(crate) fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.voter)
    }

    /// Whether stopping the node would take something away: a vote, or a place for pods.
    pub fn is_up(&self, node: &Identity) -> bool {
        match node.runs_etcd() {
            true => self.members_of(&node.kube_name).any(|member| member.healthy),
            false => self.nodes.get(&node.kube_name).is_some_and(|node| node.ready),
        }
    }

    /// Every server, whether or not it is a member.
    pub fn servers(&self) -> impl Iterator<Item = &KubeName> {
        self.members.iter().filter_map(|member| member.node.as_ref()).chain(self.only(ServerPart::ControlPlane))
    }

    /// The releases that the servers' Nodes report.
    pub(crate) fn server_versions(&self) -> impl Iterator<Item = Version> {
        self.servers().filter_map(|server| self.nodes.get(server)?.version)
    }

    /// The servers that run an API server, and whether each is up.
    pub fn api_servers(&self) -> BTreeMap<&KubeName, bool> {
        let without: BTreeSet<_> = self.only(ServerPart::Etcd).collect();
        let members = self.voters().filter_map(|member| Some((member.node.as_ref()?, member.healthy)));
        let others = self.only(ServerPart::ControlPlane).filter_map(|name| Some((name, self.nodes.get(name)?.ready)));
        members.filter(|(name, _)| !without.contains(name)).chain(others).collect()
    }

    fn only(&self, part: ServerPart) -> impl Iterator<Item = &KubeName> {
        let identities = self.records.values().map(|record| &record.identity);
        identities.filter(move |node| node.only == Some(part)).map(|node| &node.kube_name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KubeNode {
    pub ready: bool,
    /// Why it is not Ready, in Kubernetes's words.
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
    /// Where its clients reach it, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
}

impl Member {
    pub fn name(&self) -> &str {
        self.node.as_ref().map_or("an unnamed member", KubeName::as_str)
    }

    /// Whether it is this node's, and counts towards the quorum now.
    pub fn is_healthy_voter_of(&self, node: &KubeName) -> bool {
        self.healthy && self.voter && self.node.as_ref() == Some(node)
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
            place: node.connection.place.clone(),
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

/// How far a run has come with the reboots or the new certificates that it was asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Only a run with the same flags takes it up.
    pub flags: String,
    pub done: BTreeSet<NodeName>,
}

/// The little that is looked at again before each disruption.
#[derive(Clone, Debug)]
pub struct Health {
    pub members: Vec<Member>,
    pub unready: Vec<KubeName>,
    /// Whether the node that was asked about is Ready.
    pub subject_is_ready: bool,
    /// The members on whose servers another run could hold the cluster's lock.
    pub unlocked: Vec<MemberId>,
}

impl Health {
    pub fn new(members: Vec<Member>, nodes: BTreeMap<KubeName, KubeNode>, subject: Option<&KubeName>) -> Self {
        Health {
            members,
            unlocked: Vec::new(),
            subject_is_ready: subject.and_then(|name| nodes.get(name)).is_some_and(|node| node.ready),
            unready: nodes.into_iter().filter(|(_, node)| !node.ready).map(|(name, _)| name).collect(),
        }
    }
}

/// What only `status` asks the cluster.
#[derive(Clone, Debug, Default)]
pub struct StatusDetails {
    /// The API servers that the cluster itself lists, as ADDRESS:PORT.
    pub endpoints: Vec<String>,
    /// For each node and static pod.
    pub static_pods: BTreeMap<NodeName, BTreeMap<String, PodState>>,
    /// For each server and program of its control plane.
    pub control_plane_pods: BTreeMap<NodeName, BTreeMap<String, PodState>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    Ready,
    /// Not ready, and too new for that to be a fault.
    Starting,
    Succeeded,
    Absent,
    /// With a container's reason for waiting, or else the pod's phase.
    Unready(String),
}

impl std::fmt::Display for PodState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            PodState::Ready => "Ready",
            PodState::Starting => "Starting",
            PodState::Succeeded => "Succeeded",
            PodState::Absent => "Absent",
            PodState::Unready(reason) => reason,
        })
    }
}
