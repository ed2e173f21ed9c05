//! The parts of an observation that are written or read without the rest.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Applications, ClusterView, Machine, ObjectStates, Observed, Record, Seen};
use crate::types::machine::MachineStatus;
use crate::types::names::{HostKey, NodeName, Role};

#[derive(Serialize)]
struct WithoutHosts<'a> {
    hosts: BTreeMap<HostKey, Seen<Machine>>,
    instances: &'a BTreeMap<HostKey, MachineStatus>,
    cluster: &'a Seen<ClusterView>,
    former_servers: &'a [Record],
    objects: &'a Seen<ObjectStates>,
    #[serde(skip_serializing_if = "Option::is_none")]
    applications: Option<&'a Applications>,
}

impl Observed {
    /// It reads back as an `Observed` whose `hosts` are empty.
    pub fn without_hosts(&self) -> impl Serialize {
        let Observed { hosts: _, instances, cluster, former_servers, objects, applications, has_spare: _ } = self;
        let (hosts, applications) = (BTreeMap::new(), applications.as_deref());
        WithoutHosts { hosts, instances, cluster, former_servers, objects, applications }
    }
}

/// The part of a stored `Observed` that locates the servers.
#[derive(Deserialize)]
pub struct StoredServers {
    cluster: Seen<Records>,
    former_servers: Vec<Record>,
}

#[derive(Deserialize)]
struct Records {
    records: BTreeMap<NodeName, Record>,
}

impl StoredServers {
    pub fn into_records(self) -> Vec<Record> {
        match self.cluster {
            Seen::Known(Records { records }) => {
                records.into_values().filter(|record| record.identity.role == Role::Server).collect()
            }
            Seen::Unknown { .. } => self.former_servers,
        }
    }
}
