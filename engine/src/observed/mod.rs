//! What was found on the machines and in the cluster. It holds no secret.

mod applications;
mod cluster;
mod machine;
mod pod_index;
mod renames;
mod restores;
mod revision;
mod seen;
mod stacks;
mod stored;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::types::machine::MachineStatus;
use crate::types::names::{ClusterId, ClusterName, HostKey};

pub use self::applications::*;
pub use self::cluster::*;
pub use self::machine::*;
pub use self::pod_index::*;
pub use self::renames::*;
pub use self::restores::*;
pub use self::revision::*;
pub use self::seen::*;
pub use self::stacks::*;
pub use self::stored::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    pub hosts: BTreeMap<HostKey, Seen<Machine>>,
    /// The machines that providers have for this cluster.
    pub instances: BTreeMap<HostKey, MachineStatus>,
    pub cluster: Seen<ClusterView>,
    /// While the cluster is not seen: its last known servers, but for those since found empty.
    pub former_servers: Vec<Record>,
    pub objects: Seen<ObjectStates>,
    /// They are listed only for a plan that takes pods down, and for `what-if`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applications: Option<Arc<Applications>>,
    /// Whether a provider whose machines are scarce has one for a surge server. It is asked for each plan.
    #[serde(skip)]
    pub has_spare: bool,
}

impl Observed {
    pub fn nothing() -> Self {
        Observed {
            hosts: BTreeMap::new(),
            instances: BTreeMap::new(),
            cluster: Seen::Unknown { cause: "it is new".into() },
            former_servers: Vec::new(),
            applications: None,
            has_spare: false,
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

    /// The latest restore that was begun on any machine of the cluster called `name`.
    pub fn latest_generation<'a>(&'a self, name: &'a ClusterName) -> Option<&'a Generation> {
        let intents = self.intents(name).filter_map(|intent| intent.generation.as_ref());
        intents.chain(self.servers(name).filter_map(|(machine, _)| machine.generation.as_ref())).max()
    }

    /// One that a later restore has overtaken does not count.
    pub fn unfinished_restore<'a>(&'a self, name: &'a ClusterName) -> Option<&'a RestoreIntent> {
        let latest = self.latest_generation(name);
        self.intents(name).find(|intent| intent.generation.as_ref() == latest)
    }

    /// Two restores that knew nothing of each other share a number. Once one has ended, the other is not to be resumed.
    fn intents<'a>(&'a self, name: &'a ClusterName) -> impl Iterator<Item = &'a RestoreIntent> {
        let has_rival = |begun: &Generation| {
            let ended = self.servers(name).filter(|(machine, _)| machine.restore.is_none());
            let mut ended = ended.filter_map(|(machine, _)| machine.generation.as_ref());
            ended.any(|ended| ended.number == begun.number && ended != begun)
        };
        let intents = self.hosts.values().filter_map(|seen| seen.known()?.restore.as_ref());
        intents.filter(move |intent| !intent.generation.as_ref().is_some_and(has_rival))
    }

    /// Present if some servers missed a restore that others have finished. A member of the restored cluster has not.
    pub fn split<'a>(&'a self, name: &'a ClusterName) -> Option<Split<'a>> {
        let latest = self.latest_generation(name).filter(|_| self.unfinished_restore(name).is_none())?;
        let mut servers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (machine, server) in self.servers(name) {
            let is_member = self.cluster.known().is_some_and(|view| view.is_up(&server.identity));
            // A server gets its generation at the end of its join.
            let is_new = machine.generation.is_none() && machine.restore.is_none() && server.phase == Phase::Joining;
            let is_rival = machine.generation.as_ref().is_some_and(|own| own.number == latest.number);
            let generation =
                if (is_member || is_new) && !is_rival { Some(latest) } else { machine.generation.as_ref() };
            servers.entry(generation).or_default().push(&server.identity.name);
        }
        (servers.len() > 1).then_some(Split { servers })
    }

    /// The latest revision that the cluster or any of its servers has on record.
    pub fn applied_revision<'a>(&'a self, name: &'a ClusterName) -> Option<&'a Revision> {
        match self.cluster.known().and_then(|view| view.revision.as_ref()) {
            // Its writer kept no copy on the servers, so those may be older.
            Some(recorded) if recorded.serial.is_none() => Some(recorded),
            recorded => {
                let copies = self.servers(name).filter_map(|(machine, _)| machine.revision.as_ref());
                copies.chain(recorded).max_by_key(|revision| revision.serial)
            }
        }
    }

    /// Each machine that has data of the cluster called `name`.
    pub fn servers<'a>(&'a self, name: &'a ClusterName) -> impl Iterator<Item = (&'a Machine, &'a Installation)> {
        self.installations(name).filter(|(_, installation)| installation.has_etcd_data)
    }

    /// The id of the cluster called `name`, as the first machine with its data has it.
    pub(crate) fn cluster_id<'a>(&'a self, name: &'a ClusterName) -> Option<&'a ClusterId> {
        self.servers(name).next().map(|(_, server)| &server.cluster_id)
    }

    /// The machine at `host`, or why it is unknown.
    pub fn machine(&self, host: &HostKey) -> Result<&Machine, &str> {
        match self.hosts.get(host) {
            Some(Seen::Known(machine)) => Ok(machine),
            Some(Seen::Unknown { cause }) => Err(cause),
            None => Err("it is not in the stored observation; plan without --no-refresh"),
        }
    }

    /// What the cluster called `name` has installed at `host`, if that machine is known.
    pub fn installation_at(&self, host: &HostKey, name: &ClusterName) -> Option<&Installation> {
        self.machine(host).ok()?.installation_of(name)
    }

    /// Each machine that has begun to be a node of the cluster called `name`.
    pub fn installations<'a>(&'a self, name: &'a ClusterName) -> impl Iterator<Item = (&'a Machine, &'a Installation)> {
        let machines = self.hosts.values().filter_map(Seen::known);
        machines.filter_map(move |machine| {
            Some((machine, machine.installation_of(name).filter(|installation| installation.phase != Phase::Waiting)?))
        })
    }
}
