//! A machine configuration, of either schema.

use std::net::Ipv4Addr;

use clusterplan_engine::config::talos::Schema;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, Role};
use clusterplan_engine::types::stacks::manifest;
use clusterplan_engine::types::version::Version;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::documents::API_PORT_FIELD;
use super::{patch, schema};
use crate::kubernetes::API_PORT;

pub const MARKER_ANNOTATION: &str = "clusterplan/marker";

/// Each static pod of a server, with its key under `cluster`.
pub const CONTROL_PLANE: [(&str, &str); 3] = [
    ("kube-apiserver", "apiServer"),
    ("kube-controller-manager", "controllerManager"),
    ("kube-scheduler", "scheduler"),
];

/// No link has this name. A server whose virtual address is on it stays out of the election, and yet Talos never takes
/// the address for the kubelet's or etcd's, as it could if the whole document went while the address was still there.
pub const NO_LINK: &str = "clusterplan-none";

/// It holds the cluster's keys, and so has no `Debug`.
#[derive(Clone)]
pub struct MachineConfig {
    pub text: String,
    /// Without the marker and the taints to register with, which are no reason for a change.
    pub documents: Vec<Value>,
    pub annotation: Option<Value>,
}

pub fn short_digest(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..16])
}

impl MachineConfig {
    pub fn parse(text: String) -> Result<Self, Failure> {
        let mut documents = manifest::documents(&text)?;
        documents.sort_by_key(|document| (document["kind"].as_str().map(str::to_owned), document["name"].to_string()));
        documents.first().filter(|main| main["machine"].is_object()).ok_or("it has no `machine`")?;
        let mut take = |path: &str, key| {
            let (kind, moved) = schema::moved(path)?;
            documents.iter_mut().fold(None, |found, document| {
                let path = match document["kind"].as_str() {
                    None => path,
                    Some(own) if own == kind => &moved,
                    Some(_) => return found,
                };
                schema::take(document, &path.split('/').skip(1).chain([key]).collect::<Vec<_>>()).or(found)
            })
        };
        let annotation = take("/machine/nodeAnnotations", MARKER_ANNOTATION);
        take("/machine/kubelet/extraConfig", "registerWithTaints");
        documents.iter_mut().for_each(Value::sort_all_objects);
        Ok(MachineConfig { text, documents, annotation })
    }

    /// Null if there is nothing at this JSON pointer, or where Talos 1.14 has moved it.
    pub fn at(&self, pointer: &str) -> &Value {
        self.documents.iter().find_map(|document| schema::field(document, pointer)).unwrap_or(&Value::Null)
    }

    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.documents.iter().filter(move |document| document["kind"] == kind)
    }

    /// The schema is told by a document that is generated for every node, and that patches have no reason to touch.
    pub fn schema(&self) -> Schema {
        if self.of_kind("KubeAPIServerCAConfig").next().is_some() { Schema::V1_14 } else { Schema::V1_12 }
    }

    pub fn role(&self) -> Role {
        if self.at("/machine/type") == "worker" { Role::Agent } else { Role::Server }
    }

    /// "flannel", "custom" or "none".
    pub fn cni(&self) -> &str {
        // In the schema of 1.14, a network without a document for Flannel has none.
        let deciding = self.of_kind(schema::FLANNEL_KIND).chain(self.of_kind("KubeNetworkConfig")).next();
        match deciding.is_none_or(|document| document["kind"] == schema::FLANNEL_KIND) {
            true => self.at("/cluster/network/cni/name").as_str().unwrap_or("flannel"),
            false => "none",
        }
    }

    /// Whether the component with this key under `cluster` is turned off.
    pub fn is_off(&self, component: &str) -> bool {
        schema::is_off(component, |pointer| self.at(pointer))
    }

    /// etcd is not among them: it is a service of Talos's own.
    pub fn control_plane_pods(&self) -> Vec<&'static str> {
        let pods = CONTROL_PLANE.into_iter().filter(|(_, key)| self.role() == Role::Server && !self.is_off(key));
        pods.map(|(name, _)| name).collect()
    }

    /// Absent if that is left to DHCP, the platform or chance.
    pub fn hostname(&self) -> Option<&str> {
        let named = self.of_kind("HostnameConfig").find_map(|document| document["hostname"].as_str());
        named.or(self.at("/machine/network/hostname").as_str())
    }

    /// The name under which its kubelet registers.
    pub fn node_name(&self) -> Option<&str> {
        match *self.at("/machine/kubelet/registerWithFQDN") == true {
            true => self.hostname(),
            false => self.hostname()?.split('.').next(),
        }
    }

    /// The installer's image, without its tag.
    pub fn installer(&self) -> Option<&str> {
        let image = self.at("/machine/install/image").as_str()?.split('@').next()?;
        Some(image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name))
    }

    pub fn api_port(&self) -> u16 {
        self.at(API_PORT_FIELD).as_u64().and_then(|port| port.try_into().ok()).unwrap_or(API_PORT)
    }

    pub fn checksum(&self) -> String {
        short_digest(&json!(self.documents).to_string())
    }

    pub fn cluster_id(&self) -> ClusterId {
        ClusterId::new(short_digest(&self.at("/machine/ca/crt").to_string()))
    }

    fn version_of(&self, component: &str) -> Option<Version> {
        let image = self.at(&format!("{component}/image")).as_str()?.split('@').next()?;
        image.rsplit_once(':')?.1.trim_end_matches("-fat").trim_end_matches("-slim").parse().ok()
    }

    /// The kubelet's release.
    pub fn kubernetes_version(&self) -> Option<Version> {
        self.version_of("/machine/kubelet")
    }

    pub fn api_server_version(&self) -> Option<Version> {
        self.version_of("/cluster/apiServer")
    }

    /// During an upgrade the API server is ahead of the kubelet.
    pub fn newest_version(&self) -> Option<Version> {
        self.api_server_version().max(self.kubernetes_version())
    }

    pub fn vip_link(&self, address: Ipv4Addr) -> Option<&str> {
        let is_for_address =
            |document: &&Value| document["kind"] == patch::VIP_KIND && document["name"] == json!(address);
        self.documents.iter().find(is_for_address)?["link"].as_str()
    }

    pub fn competes_for(&self, address: Ipv4Addr) -> bool {
        self.vip_link(address).is_some_and(|link| link != NO_LINK)
    }

    /// Whether it has this virtual address, in any of Talos's forms.
    pub fn shares(&self, address: Ipv4Addr) -> bool {
        self.documents.iter().any(|document| patch::shares(document, address))
    }
}
