//! Whether a node may have the machine that the file gives it.

use super::NodeGroups;
use super::renames::unchangeable;
use crate::config::Node;
use crate::observed::{Machine, Ownership, Seen};
use crate::planner::claims::Claims;
use crate::types::failure::Failure;
use crate::types::names::HostKey;

impl<'a> NodeGroups<'a> {
    /// The node's machine, if it is known, and either free or this very node's.
    pub fn usable_machine(&self, node: &Node, claims: &Claims<'_>) -> Result<&'a Machine, Failure> {
        let cluster = &self.desired.cluster.name;
        let (host, name) = (&node.host, &node.identity.name);
        let machine = self.observed.machine(host)?;
        let installation = match &machine.ownership {
            Ownership::Unmanaged { what, .. } => return Err(format!("{host} {what}").into()),
            Ownership::Prepared(other) if other != cluster => return Err(other_cluster(host, other.as_str()).into()),
            Ownership::Node(installation) if installation.cluster != *cluster => {
                return Err(other_cluster(host, installation.cluster.as_str()).into());
            }
            Ownership::Node(installation) => Some(installation),
            Ownership::Nobody | Ownership::Prepared(_) => None,
        };
        if let Some(Seen::Unknown { cause }) = &machine.attachment {
            return Err(cause.clone().into());
        }
        let Some(installation) = installation else {
            let obstacle = self.misplaced_was(node).or_else(|| claims.twin_of(node, machine));
            if let Some(obstacle) = obstacle.or(node.install_obstacle().cloned()) {
                return Err(obstacle.into());
            }
            return match machine.obstacles.is_empty() {
                true => Ok(machine),
                false => Err(machine.obstacles.join("; ").into()),
            };
        };
        let was = &installation.identity;
        if claims.cluster_id.is_some_and(|id| *id != installation.cluster_id) {
            Err(format!(
                "{host} belongs to another cluster that is also called {cluster}; destroy that one, or use another host"
            )
            .into())
        } else if was.name != *name {
            Err(self.why_not_renamed(node, was).into())
        } else if *was != node.identity {
            Err(format!("it is the {} {} and {}", was.kind(), was.kube_name, unchangeable(node, was)).into())
        } else if self.record(name).is_some_and(|record| record.machine != machine.id) {
            Err(format!(
                "another machine has become {name} since the one at {host} was; correct `host`, or wipe that machine"
            )
            .into())
        } else {
            Ok(machine)
        }
    }
}

fn other_cluster(host: &HostKey, cluster: &str) -> String {
    format!("{host} belongs to another cluster, {cluster}; remove it from that one first, or use another host")
}
