//! The simulated machines and clusters, and what can be seen of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use clusterplan_engine::observed::{
    Applications, ClusterView, Health, Installation, KubeNode, Machine, Member, MemberId, Outage, Ownership, Progress,
    Record, Revision, Seen, Service,
};
use clusterplan_engine::offline::ledger::Ledger;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::MachineStatus;
use clusterplan_engine::types::names::{ClusterId, HostKey, KubeName, MachineId, NodeName, OperationId};
use serde::{Deserialize, Serialize};

/// A host that is not listed is reachable and empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Model {
    pub(super) hosts: BTreeMap<HostKey, SimulatedHost>,
    pub(super) clusters: BTreeMap<ClusterId, Cluster>,
    pub(super) instances: BTreeMap<HostKey, MachineStatus>,
    pub(super) snapshots: BTreeMap<String, Cluster>,
    pub(super) failing: BTreeSet<OperationId>,
    /// The source of new ids.
    pub(super) counter: u64,
    /// The cluster that this run talks to: the one that it last asked about, or founded.
    #[serde(skip)]
    pub(super) current: Option<ClusterId>,
    /// The hosts that are down. It saves a search of all hosts before each disruption.
    #[serde(default)]
    pub(super) down: BTreeSet<HostKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SimulatedHost {
    pub machine: Box<Machine>,
    pub reachable: bool,
    pub restarts: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Cluster {
    pub members: Vec<SimulatedMember>,
    pub nodes: BTreeMap<KubeName, (Runner, KubeNode)>,
    pub records: BTreeMap<NodeName, Record>,
    pub revision: Option<Revision>,
    pub stacks: Ledger,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// The pods of the real cluster, if the model began as an observation of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applications: Option<Arc<Applications>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SimulatedMember {
    pub id: MemberId,
    pub node: Option<KubeName>,
    pub runner: Runner,
}

/// What keeps a member or a Node alive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Runner {
    Machine(HostKey, MachineId),
    /// A machine of which the model knows only whether it was up.
    Unseen {
        up: bool,
    },
}

impl SimulatedHost {
    pub fn new(id: MachineId) -> Self {
        SimulatedHost { machine: Machine::empty(id, None).into(), reachable: true, restarts: 0 }
    }

    pub fn installation(&self) -> Option<&Installation> {
        if let Ownership::Node(installation) = &self.machine.ownership { Some(installation) } else { None }
    }

    pub fn installation_mut(&mut self) -> Option<&mut Installation> {
        if let Ownership::Node(installation) = &mut self.machine.ownership { Some(installation) } else { None }
    }

    pub fn is_running(&self) -> bool {
        self.reachable && self.installation().is_some_and(|installation| installation.service == Service::Running)
    }
}

/// The model has no clock. A node that is down has been for a day, and failed soon after it was made.
const SIMULATED_OUTAGE: Outage = Outage { seconds: 86_400, after_seconds: 0 };

fn first_machine_at(host: &HostKey) -> SimulatedHost {
    SimulatedHost::new(MachineId::new(format!("simulated-{host}")))
}

impl Model {
    pub(super) fn host_mut(&mut self, host: &HostKey) -> &mut SimulatedHost {
        self.hosts.entry(host.clone()).or_insert_with(|| first_machine_at(host))
    }

    pub(super) fn next_id(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// Updates `down`, so it must follow any change to a host.
    pub(super) fn note_state(&mut self, host: &HostKey) {
        let is_down = self.hosts.get(host).is_some_and(|host| host.installation().is_some() && !host.is_running());
        if is_down {
            self.down.insert(host.clone())
        } else {
            self.down.remove(host)
        };
    }

    pub(super) fn is_up(&self, runner: &Runner) -> bool {
        match runner {
            Runner::Machine(host, id) => {
                self.hosts.get(host).is_some_and(|host| host.machine.id == *id && host.is_running())
            }
            Runner::Unseen { up } => *up,
        }
    }

    pub(super) fn probe(&self, host: &HostKey) -> Seen<Machine> {
        match self.hosts.get(host) {
            Some(known) if known.reachable => Seen::Known(Machine::clone(&known.machine)),
            Some(_) => Seen::Unknown {
                cause: format!("{host} is unreachable (simulated); `sim set NODE healthy` brings it back"),
            },
            None => Seen::Known(*first_machine_at(host).machine),
        }
    }

    /// Like etcd, it neither reads nor writes without a quorum.
    pub(super) fn readable(&self) -> Result<&Cluster, Failure> {
        let cluster = self
            .current
            .as_ref()
            .and_then(|id| self.clusters.get(id))
            .ok_or_else(|| Failure::new("there is no cluster"))?;
        let (up, all) =
            (cluster.members.iter().filter(|member| self.is_up(&member.runner)).count(), cluster.members.len());
        if up > all / 2 {
            Ok(cluster)
        } else {
            Err(Failure::new(format!("etcd has no quorum, with {up} of {all} members up")))
        }
    }

    pub(super) fn writable(&mut self) -> Result<&mut Cluster, Failure> {
        self.readable()?;
        self.current
            .as_ref()
            .and_then(|id| self.clusters.get_mut(id))
            .ok_or_else(|| Failure::new("there is no cluster"))
    }

    fn members(&self, cluster: &Cluster) -> Vec<Member> {
        let leader = cluster.members.iter().find(|member| self.is_up(&member.runner)).map(|member| member.id);
        let member = |member: &SimulatedMember| Member {
            id: member.id,
            node: member.node.clone(),
            healthy: self.is_up(&member.runner),
            voter: true,
            address: None,
            leader: Some(member.id) == leader,
        };
        cluster.members.iter().map(member).collect()
    }

    pub(super) fn view(&mut self, servers: &[HostKey]) -> Result<ClusterView, Failure> {
        let hosts = || servers.iter().filter_map(|host| self.hosts.get(host));
        let id = hosts().find_map(SimulatedHost::installation).map(|installation| installation.cluster_id.clone());
        let running = || hosts().filter(|host| host.is_running()).filter_map(SimulatedHost::installation);
        let has_etcd = running().any(|server| server.identity.runs_etcd());
        let has_api = running().any(|server| server.identity.serves_api());
        self.current = id.clone();
        let cluster = self.readable()?;
        let id = id.filter(|_| has_etcd).ok_or_else(|| Failure::new("none of the servers in the file is running"))?;
        if !has_api {
            return Err(Failure::new("no server with an API is running"));
        }
        let nodes = cluster.nodes.iter().map(|(name, (runner, node))| {
            (
                name.clone(),
                KubeNode {
                    ready: self.is_up(runner),
                    outage: (!self.is_up(runner)).then_some(SIMULATED_OUTAGE),
                    ..node.clone()
                },
            )
        });
        Ok(ClusterView {
            id,
            nodes: nodes.collect(),
            members: self.members(cluster),
            records: cluster.records.clone(),
            revision: cluster.revision.clone(),
            components: BTreeMap::new(),
            stacks: cluster.stacks.inventories.clone(),
            progress: cluster.progress.clone(),
        })
    }

    pub(super) fn health(&self, subject: Option<&KubeName>) -> Result<Health, Failure> {
        let down = self.down.iter().filter_map(|host| self.hosts.get(host)?.installation());
        let unready = down
            .filter(|installation| Some(&installation.cluster_id) == self.current.as_ref())
            .map(|installation| installation.identity.kube_name.clone());
        let cluster = self.readable()?;
        let subject_is_ready =
            subject.and_then(|name| cluster.nodes.get(name)).is_some_and(|(runner, _)| self.is_up(runner));
        Ok(Health {
            members: self.members(cluster),
            subject_is_ready,
            unready: unready.collect(),
            unlocked: Vec::new(),
        })
    }
}
