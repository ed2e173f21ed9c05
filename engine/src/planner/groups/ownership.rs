//! Whether a node may have the machine that the file gives it.

use super::NodeGroups;
use crate::config::Node;
use crate::observed::{Machine, Ownership, Seen};
use crate::planner::claims::Claims;
use crate::types::names::HostKey;

impl<'a> NodeGroups<'a> {
    /// The node's machine, if it is known, and either free or this very node's.
    pub fn usable_machine(&self, node: &Node, claims: &Claims<'_>) -> Result<&'a Machine, String> {
        let cluster = &self.desired.cluster.name;
        let (host, name) = (&node.host, &node.identity.name);
        let machine = self.observed.machine(host)?;
        let installation = match &machine.ownership {
            Ownership::Unmanaged { what, .. } => return Err(format!("{host} {what}")),
            Ownership::Prepared(other) if other != cluster => return Err(other_cluster(host, other.as_str())),
            Ownership::Node(installation) if installation.cluster != *cluster => {
                return Err(other_cluster(host, installation.cluster.as_str()));
            }
            Ownership::Node(installation) => Some(installation),
            Ownership::Nobody | Ownership::Prepared(_) => None,
        };
        if let Some(Seen::Unknown { cause }) = &machine.attachment {
            return Err(cause.clone());
        }
        let Some(installation) = installation else {
            if let Some(obstacle) = claims.twin_of(node, machine).or(node.install_obstacle().cloned()) {
                return Err(obstacle);
            }
            return match machine.obstacles.is_empty() {
                true => Ok(machine),
                false => Err(machine.obstacles.join("; ")),
            };
        };
        let was = &installation.identity;
        if claims.cluster_id.is_some_and(|id| *id != installation.cluster_id) {
            Err(format!(
                "{host} belongs to another cluster that is also called {cluster}; destroy that one, or use another host"
            ))
        } else if was.name != *name {
            Err(format!(
                "{host} is already the node {0}, and a node cannot be renamed; call it {0} again, \
                 or remove {0}, apply, and then add {name}",
                was.name
            ))
        } else if *was != node.identity {
            Err(format!(
                "it is the {} {} and neither its role nor its `node_name` can change; remove it, apply, and add it again",
                was.role, was.kube_name
            ))
        } else if self.record(name).is_some_and(|record| record.machine != machine.id) {
            Err(format!(
                "another machine has become {name} since the one at {host} was; correct `host`, or wipe that machine"
            ))
        } else {
            Ok(machine)
        }
    }
}

fn other_cluster(host: &HostKey, cluster: &str) -> String {
    format!("{host} belongs to another cluster, {cluster}; remove it from that one first, or use another host")
}
