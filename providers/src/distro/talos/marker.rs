//! A machine configuration, and the annotation in it that says whose the machine is.

use std::net::Ipv4Addr;

use clusterplan_engine::config::Node;
use clusterplan_engine::observed::{Phase, Revision};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, ClusterName, Identity, MachineId};
use clusterplan_engine::types::stacks::manifest;
use clusterplan_engine::types::version::Version;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::patch;

const ANNOTATION: &str = "clusterplan/marker";
const FORMAT: u32 = 1;

/// No link has this name. A server whose virtual address is on it stays out of the election, and yet Talos never takes
/// the address for the kubelet's or etcd's, as it could if the whole document went while the address was still there.
pub const NO_LINK: &str = "clusterplan-none";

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
}

impl Marker {
    pub fn new(cluster: &ClusterName, machine: &MachineId, node: &Node, config: &Config) -> Self {
        Marker {
            format: FORMAT,
            cluster: cluster.clone(),
            machine: machine.clone(),
            identity: node.identity.clone(),
            phase: Phase::Waiting,
            protect: node.protect,
            installer: patch::first_installer(node).into(),
            checksum: config.checksum(),
            on_trial: false,
            revision: None,
            vip: None,
        }
    }

    pub fn patch(&self) -> Value {
        json!({ "machine": { "nodeAnnotations": { ANNOTATION: json!(self).to_string() } } })
    }
}

/// It holds the cluster's keys, and so has no `Debug`.
#[derive(Clone)]
pub struct Config {
    pub text: String,
    /// Without the marker and the taints to register with, which are no reason for a change.
    pub documents: Vec<Value>,
    annotation: Option<Value>,
}

/// Also takes out the tables that this leaves empty.
fn take(table: &mut Value, path: &[&str]) -> Option<Value> {
    let (table, (key, rest)) = (table.as_object_mut()?, path.split_first()?);
    if rest.is_empty() {
        return table.remove(*key);
    }
    let taken = take(table.get_mut(*key)?, rest);
    if table[*key] == json!({}) {
        table.remove(*key);
    }
    taken
}

fn short_digest(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..16])
}

impl Config {
    pub fn parse(text: String) -> Result<Self, Failure> {
        let mut documents = manifest::documents(&text)?;
        documents.sort_by_key(|document| (document["kind"].as_str().map(str::to_owned), document["name"].to_string()));
        let main =
            documents.first_mut().filter(|document| document["machine"].is_object()).ok_or("it has no `machine`")?;
        let annotation = take(main, &["machine", "nodeAnnotations", ANNOTATION]);
        take(main, &["machine", "kubelet", "extraConfig", "registerWithTaints"]);
        documents.iter_mut().for_each(Value::sort_all_objects);
        Ok(Config { text, documents, annotation })
    }

    /// Null if there is nothing at this JSON pointer.
    pub fn at(&self, pointer: &str) -> &Value {
        self.documents.first().and_then(|main| main.pointer(pointer)).unwrap_or(&Value::Null)
    }

    pub fn checksum(&self) -> String {
        short_digest(&json!(self.documents).to_string())
    }

    pub fn cluster_id(&self) -> ClusterId {
        ClusterId::new(short_digest(&self.at("/machine/ca/crt").to_string()))
    }

    pub fn kubernetes_version(&self) -> Option<Version> {
        let image = self.at("/machine/kubelet/image").as_str()?.split('@').next()?;
        image.rsplit_once(':')?.1.trim_end_matches("-fat").trim_end_matches("-slim").parse().ok()
    }

    pub fn vip_link(&self, address: Ipv4Addr) -> Option<&str> {
        let is_it = |document: &&Value| document["kind"] == patch::VIP_KIND && document["name"] == json!(address);
        self.documents.iter().find(is_it)?["link"].as_str()
    }

    pub fn competes_for(&self, address: Ipv4Addr) -> bool {
        self.vip_link(address).is_some_and(|link| link != NO_LINK)
    }

    /// Whether it has this virtual address, in any of Talos's forms.
    pub fn shares(&self, address: Ipv4Addr) -> bool {
        self.documents.iter().any(|document| patch::shares(document, address))
    }

    /// The error completes a sentence about the host.
    pub fn marker(&self) -> Result<Marker, &'static str> {
        let text = self.annotation.as_ref().and_then(Value::as_str);
        let text =
            text.ok_or("has this cluster's keys but no marker of clusterplan's; reset it, or use another host")?;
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
        let config = Config::parse(sample.clone()).unwrap();
        let marker = config.marker().unwrap();
        assert_eq!((marker.identity.name.as_str(), marker.phase, marker.protect), ("cp-1", Phase::Joined, true));
        // With another checksum, every node would look edited by hand.
        assert_eq!(marker.checksum, config.checksum());
        let newer = Config::parse(sample.replace("\"format\":1", "\"format\":2")).unwrap();
        assert!(newer.marker().unwrap_err().contains("newer"));

        let sample = std::fs::read_to_string("../fixtures/formats/6/talos-marker.yaml").unwrap();
        let config = Config::parse(sample).unwrap();
        let vip = config.marker().unwrap().vip.unwrap();
        assert!(config.shares(vip) && !config.competes_for(vip));
    }
}
