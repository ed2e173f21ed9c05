//! The annotation in a machine configuration that says whose the machine is.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use clusterplan_engine::config::{Cluster, Node};
use clusterplan_engine::observed::{Generation, Phase, RestoreIntent, Revision};
use clusterplan_engine::types::names::{ClusterName, Identity, MachineId};
use clusterplan_engine::types::version::Version;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::machine_config::{MARKER_ANNOTATION, MachineConfig};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    format: u32,
    pub cluster: ClusterName,
    pub machine: MachineId,
    pub identity: Identity,
    pub phase: Phase,
    pub protect: bool,
    /// What the running system was installed from, without its tag.
    pub installer: String,
    /// Of the configuration as we wrote it.
    pub checksum: String,
    /// The node has not been seen healthy with this configuration.
    pub on_trial: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// The virtual address that the file's `vip` gave this server, as opposed to a patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vip: Option<Ipv4Addr>,
    /// The port that the file's `api_port` gave the API, as opposed to a patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_port: Option<u16>,
    /// The release of a control plane that has been upgraded ahead of its kubelet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<Version>,
    /// The ids of Talos's manifests that this configuration has changed, and that may not be in the cluster yet.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub pending_manifests: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreIntent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<Generation>,
}

impl Marker {
    pub fn new(cluster: &Cluster, machine: &MachineId, node: &Node, config: &MachineConfig, installer: String) -> Self {
        Marker {
            format: FORMAT,
            cluster: cluster.name.clone(),
            machine: machine.clone(),
            identity: node.identity.clone(),
            phase: Phase::Waiting,
            protect: node.protect,
            installer,
            checksum: config.checksum(),
            on_trial: false,
            revision: None,
            vip: None,
            api_port: cluster.api_port,
            control_plane: None,
            pending_manifests: BTreeSet::new(),
            restore: None,
            generation: None,
        }
    }

    pub fn patch(&self) -> Value {
        annotation_patch(json!(self).to_string().into())
    }
}

pub fn annotation_patch(value: Value) -> Value {
    json!({ "machine": { "nodeAnnotations": { MARKER_ANNOTATION: value } } })
}

impl MachineConfig {
    /// The error completes a sentence about the host.
    pub fn marker(&self) -> Result<Marker, &'static str> {
        let text = self.annotation.as_ref().and_then(Value::as_str);
        let text = text
            .ok_or("has this cluster's keys but no marker of clusterplan's; see `clusterplan import`, or reset it")?;
        let json: Value = serde_json::from_str(text).unwrap_or_default();
        if json["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
            return Err("was set up by a newer clusterplan; upgrade this one");
        }
        serde_json::from_value(json).map_err(|_| "has a damaged marker in `machine.nodeAnnotations`; mend or reset it")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_format_and_refuses_a_newer_one() {
        let sample = std::fs::read_to_string("../fixtures/formats/1/talos-marker.yaml").unwrap();
        let config = MachineConfig::parse(sample.clone()).unwrap();
        let marker = config.marker().unwrap();
        assert_eq!((marker.identity.name.as_str(), marker.phase, marker.protect), ("cp-1", Phase::Joined, true));
        // With another checksum, every node would look edited by hand.
        assert_eq!(marker.checksum, config.checksum());
        let newer = MachineConfig::parse(sample.replace("\"format\":1", "\"format\":2")).unwrap();
        assert!(newer.marker().unwrap_err().contains("newer"));

        let sample = std::fs::read_to_string("../fixtures/formats/6/talos-marker.yaml").unwrap();
        let config = MachineConfig::parse(sample).unwrap();
        let vip = config.marker().unwrap().vip.unwrap();
        assert!(config.shares(vip) && !config.competes_for(vip));

        let sample = std::fs::read_to_string("../fixtures/formats/7/talos-marker.yaml").unwrap();
        let config = MachineConfig::parse(sample).unwrap();
        let marker = config.marker().unwrap();
        assert_eq!(json!(marker), serde_json::from_str::<Value>(config.annotation.unwrap().as_str().unwrap()).unwrap());
        assert!(marker.restore.is_some() && marker.generation.is_some() && marker.control_plane.is_some());
        assert_eq!(marker.pending_manifests, ["10-kube-proxy".to_owned()].into());
    }
}
