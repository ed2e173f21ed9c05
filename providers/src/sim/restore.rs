//! Snapshots of the model's cluster, and going back to one.

use clusterplan_engine::config::Node;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{Generation, Record, RestoreStage, Snapshot};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::options::Restore;

use super::model::{Model, Runner, SimulatedMember};

impl Model {
    pub(super) fn save_snapshot(&mut self, base: &str) -> Result<String, Failure> {
        let cluster = self.readable()?.clone();
        let holder =
            cluster.members.iter().filter(|member| self.is_up(&member.runner)).find_map(|member| {
                match &member.runner {
                    Runner::Machine(host, _) => Some((host.clone(), member.node.clone()?)),
                    Runner::Unseen { .. } => None,
                }
            });
        let (host, node) = holder.ok_or_else(|| Failure::new("no server is healthy"))?;
        let name = format!("{base}-{node}-{}", self.next_id());
        let snapshot = Snapshot { name: name.clone(), bytes: 0, taken_at: jiff::Timestamp::now() };
        self.host_mut(&host).machine.snapshots.push(snapshot);
        self.snapshots.insert(name.clone(), cluster);
        Ok(name)
    }

    pub(super) fn generation_of_members(&self) -> Option<Generation> {
        let generation = |member: &SimulatedMember| match &member.runner {
            Runner::Machine(host, _) => self.hosts.get(host)?.machine.generation.clone(),
            Runner::Unseen { .. } => None,
        };
        self.readable().ok()?.members.iter().filter_map(generation).max()
    }

    pub(super) fn reset(&mut self, node: &Node, record: &Record, desired: &Desired) -> Result<(), Failure> {
        let installed = self.hosts.values().filter_map(|host| host.machine.installation_of(&desired.cluster.name));
        let id = installed
            .map(|installation| installation.cluster_id.clone())
            .next()
            .or_else(|| self.clusters.keys().next().cloned());
        let id = id.ok_or_else(|| Failure::new("the simulator has no cluster to restore"))?;
        let mut cluster = self.clusters.get(&id).cloned().unwrap_or_default();
        let is_rebuilt = self
            .host_mut(&node.host)
            .machine
            .restore
            .as_ref()
            .is_some_and(|intent| intent.stage == RestoreStage::Rebuilt);
        if !is_rebuilt {
            if cluster.members.iter().any(|member| self.is_up(&member.runner)) {
                return Err(Failure::new("a server of the old cluster is still running"));
            }
            // Of a snapshot that was not taken in the simulator, the present is the best guess.
            if let Some(Restore::Named(name)) = &desired.options.restore {
                cluster = self.snapshots.get(name).cloned().unwrap_or(cluster);
            }
            cluster.members.clear();
            self.clusters.insert(id.clone(), cluster);
        }
        self.current = Some(id);
        self.rejoin(node, record, desired)
    }

    pub(super) fn rejoin(&mut self, node: &Node, record: &Record, desired: &Desired) -> Result<(), Failure> {
        let id = self.current.clone().ok_or_else(|| Failure::new("there is no cluster"))?;
        let machine = &mut self.host_mut(&node.host).machine;
        if node.identity.role == Role::Server {
            let intent = machine.restore.as_mut().ok_or_else(|| Failure::new("the server is not marked"))?;
            (intent.stage, machine.generation) = (RestoreStage::Rebuilt, intent.generation.clone());
        }
        let record = Record { machine: machine.id.clone(), ..record.clone() };
        self.clusters.entry(id.clone()).or_default().nodes.remove(&node.identity.kube_name);
        self.join(node, &record, id, desired)
    }
}
