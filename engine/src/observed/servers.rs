//! Where a stored observation found the servers.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::cluster::Record;
use super::seen::Seen;
use crate::types::names::{NodeName, Role};

/// The part of a stored `Observed` that locates the servers. Reading it skips the machines, which are most of the bytes.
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
