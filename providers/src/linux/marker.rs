//! The file that says whose a host is. The scripts' guard matches its exact, compact spelling.

use clusterplan_engine::observed::Phase;
use clusterplan_engine::types::names::{ClusterId, ClusterName, Identity, MachineId};
use serde::{Deserialize, Serialize};

pub const FOLDER: &str = "/var/lib/clusterplan";
pub const PATH: &str = "/var/lib/clusterplan/marker.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Marker {
    format: u32,
    pub cluster: ClusterName,
    pub machine: MachineId,
    /// Absent while the host is only being prepared.
    pub node: Option<Membership>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Membership {
    pub cluster_id: ClusterId,
    pub identity: Identity,
    pub phase: Phase,
}

impl Marker {
    pub fn new(cluster: &ClusterName, machine: &MachineId, node: Option<Membership>) -> Self {
        Marker { format: FORMAT, cluster: cluster.clone(), machine: machine.clone(), node }
    }

    /// The error completes a sentence about the host.
    pub fn parse(text: &str) -> Result<Self, String> {
        let json: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        if json["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
            return Err("was set up by a newer clusterplan; upgrade this one".into());
        }
        serde_json::from_value(json)
            .map_err(|_| format!("has a damaged {PATH}; restore that file, or uninstall the node by hand"))
    }

    pub fn text(&self) -> String {
        format!("{}\n", serde_json::json!(self))
    }
}
