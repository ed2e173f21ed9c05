//! What the `sim` commands do to the model, and show of it.

use std::collections::{BTreeMap, BTreeSet};

use clusterplan_engine::observed::{Installation, Service};
use clusterplan_engine::types::machine::State;
use clusterplan_engine::types::names::{ClusterName, HostKey, MachineId, NodeName, OperationId};
use clusterplan_engine::types::version::Version;
use serde::Serialize;

use super::model::{Model, SimulatedHost};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Unreachable,
    Stopped,
    Wiped,
    Healthy,
}

#[derive(Debug, Serialize)]
pub struct Overview {
    pub simulated: bool,
    pub etcd_members: Vec<String>,
    pub nodes: BTreeMap<NodeName, NodeOverview>,
}

#[derive(Debug, Default, Serialize)]
pub struct NodeOverview {
    pub installed: bool,
    pub running: bool,
    pub version: Option<Version>,
    pub restarts: u32,
}

impl Model {
    /// The host on which the cluster has this node, if any.
    pub fn host_of(&self, cluster: &ClusterName, node: &NodeName) -> Option<HostKey> {
        let holders =
            self.hosts.iter().filter_map(|(host, model)| Some((host, model, model.machine.installation_of(cluster)?)));
        let holders = holders.filter(|(_, _, installation)| installation.identity.name == *node);
        let is_recorded = |host: &SimulatedHost, installation: &Installation| {
            let record = self.clusters.get(&installation.cluster_id).and_then(|cluster| cluster.records.get(node));
            record.is_some_and(|record| record.machine == host.machine.id)
        };
        holders.max_by_key(|(_, host, installation)| is_recorded(host, installation)).map(|(host, ..)| host.clone())
    }

    pub fn set(&mut self, host: &HostKey, condition: Condition) {
        if let Some(instance) = self.instances.get_mut(host) {
            instance.state = if condition == Condition::Stopped { State::Stopped } else { State::Running };
        }
        let fresh = MachineId::new(format!("simulated-{}", self.next_id()));
        let state = self.host_mut(host);
        state.reachable = condition != Condition::Unreachable;
        match (condition, state.installation_mut()) {
            (Condition::Stopped, Some(installation)) => installation.service = Service::Stopped,
            (Condition::Healthy, Some(installation)) => installation.service = Service::Running,
            (Condition::Wiped, _) => *state = SimulatedHost::new(fresh),
            _ => {}
        }
        self.note_state(host);
    }

    /// Lets the node's operations succeed again. False if none was to fail.
    pub fn clear_failures(&mut self, node: &NodeName) -> bool {
        self.failing.extract_if(.., |id| id.as_str().split('/').nth(1) == Some(node.as_str())).count() > 0
    }

    pub fn fail(&mut self, operation: OperationId) {
        self.failing.insert(operation);
    }

    /// `declared` nodes are listed even if they are not installed.
    pub fn overview<'a>(&self, cluster: &ClusterName, declared: impl Iterator<Item = &'a NodeName>) -> Overview {
        let mut nodes: BTreeMap<_, _> = declared.map(|name| (name.clone(), NodeOverview::default())).collect();
        let mut ids = BTreeSet::new();
        for (host, installation) in
            self.hosts.values().filter_map(|host| Some((host, host.machine.installation_of(cluster)?)))
        {
            let name = &installation.identity.name;
            let record = self.clusters.get(&installation.cluster_id).and_then(|cluster| cluster.records.get(name));
            ids.extend(installation.has_etcd_data.then_some(&installation.cluster_id));
            // An abandoned machine is no longer the node's.
            if record.is_some_and(|record| record.machine == host.machine.id) {
                let overview = NodeOverview {
                    installed: true,
                    running: host.is_running(),
                    version: installation.applied_version,
                    restarts: host.restarts,
                };
                nodes.insert(name.clone(), overview);
            }
        }
        let members = ids.into_iter().filter_map(|id| self.clusters.get(id)).flat_map(|cluster| &cluster.members);
        let mut etcd_members: Vec<String> =
            members.map(|member| member.node.as_ref().map(ToString::to_string).unwrap_or_default()).collect();
        etcd_members.sort();
        Overview { simulated: true, etcd_members, nodes }
    }
}
