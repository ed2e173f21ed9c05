//! What was found on the machines and in the cluster. It holds no secret.

mod cluster;
mod machine;
mod seen;
mod stacks;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::types::machine::MachineStatus;
use crate::types::names::{ClusterName, HostKey};

pub use self::cluster::*;
pub use self::machine::*;
pub use self::seen::*;
pub use self::stacks::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    pub hosts: BTreeMap<HostKey, Seen<Machine>>,
    /// The machines that providers have for this cluster.
    pub instances: BTreeMap<HostKey, MachineStatus>,
    pub cluster: Seen<ClusterView>,
    /// While the cluster is not seen: its last known servers, but for those since found empty.
    pub former_servers: Vec<Record>,
    pub objects: Seen<ObjectStates>,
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
            Some((machine, machine.installation_of(name).filter(|installation| installation.phase != Phase::Waiting)?))
        })
    }
}
