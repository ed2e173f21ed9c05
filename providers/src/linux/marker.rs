//! The file that says whose a host is. The scripts' guard matches its exact, compact spelling.

use clusterplan_engine::observed::Phase;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, ClusterName, DistributionKind, Identity, MachineId};
use serde::{Deserialize, Serialize};

pub const FOLDER: &str = "/var/lib/clusterplan";
pub const PATH: &str = "/var/lib/clusterplan/marker.json";
/// Format 2 adds `distribution`. K3s keeps to format 1, so that an earlier clusterplan can still run its clusters.
const FORMAT: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Marker {
    format: u32,
    #[serde(default, skip_serializing_if = "is_k3s")]
    pub distribution: DistributionKind,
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

fn is_k3s(distribution: &DistributionKind) -> bool {
    *distribution == DistributionKind::K3s
}

impl Marker {
    pub fn new(
        distribution: DistributionKind,
        cluster: &ClusterName,
        machine: &MachineId,
        node: Option<Membership>,
    ) -> Self {
        Marker {
            format: if is_k3s(&distribution) { 1 } else { FORMAT },
            distribution,
            cluster: cluster.clone(),
            machine: machine.clone(),
            node,
        }
    }

    /// The error completes a sentence about the host.
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let json: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        if json["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
            return Err("was set up by a newer clusterplan; upgrade this one".into());
        }
        serde_json::from_value(json)
            .map_err(|_| format!("has a damaged {PATH}; restore that file, or uninstall the node by hand").into())
    }

    pub fn text(&self) -> String {
        format!("{}\n", serde_json::json!(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_which_half_a_server_runs() {
        let sample = std::fs::read_to_string("../fixtures/formats/6/marker/marker.json").unwrap();
        let marker = Marker::parse(&sample).unwrap();
        assert_eq!(marker.text(), sample);
        let identity = marker.node.unwrap().identity;
        assert!(identity.serves_api() && !identity.runs_etcd());
    }
}
