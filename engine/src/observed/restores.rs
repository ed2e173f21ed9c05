//! Which restore each server's data comes from. A server that missed one holds another cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::types::names::NodeName;
use crate::types::words;

/// One restore. It is numbered after all that its servers had seen, so a later one compares as greater.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation {
    pub number: u32,
    /// It tells apart two restores that knew nothing of each other.
    pub leader: NodeName,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestoreIntent {
    /// As it was given to `snapshot restore`.
    pub source: String,
    pub leader: NodeName,
    pub stage: RestoreStage,
    /// Absent in the first format.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<Generation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RestoreStage {
    /// The server still has the old cluster's data.
    Marked,
    /// It has the restored data or, unless it leads, none.
    Rebuilt,
}

impl RestoreIntent {
    pub fn reminder(&self) -> String {
        format!("a restore is unfinished; resume it with `clusterplan snapshot restore {}`", self.source)
    }
}

/// Servers of one name whose data has gone separate ways.
pub struct Split<'a> {
    pub servers: BTreeMap<Option<&'a Generation>, Vec<&'a NodeName>>,
}

impl Split<'_> {
    /// Whether one side is known to be the latest.
    pub fn is_ordered(&self) -> bool {
        let mut numbers = self.servers.keys().rev().map(|generation| generation.map(|generation| generation.number));
        numbers.next() != numbers.next()
    }

    /// Whether the server missed the latest restore.
    pub fn leaves_behind(&self, server: &NodeName) -> bool {
        self.servers.values().rev().skip(1).flatten().any(|name| *name == server)
    }

    pub fn describe(&self) -> String {
        let sides = self.servers.iter().rev().map(|(generation, servers)| {
            let origin = match generation {
                Some(Generation { number, leader }) => format!("from restore {number}, on {leader}"),
                None => "from before any restore".into(),
            };
            format!("one on {} ({origin})", words::list(servers, 7))
        });
        let count = if self.servers.len() == 2 { "two".into() } else { self.servers.len().to_string() };
        format!("there are {count} clusters: {}", sides.collect::<Vec<_>>().join(", and "))
    }
}
