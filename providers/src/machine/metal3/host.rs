//! What a BareMetalHost says of itself, and whether a node may have it.

use std::net::IpAddr;

use clusterplan_engine::config::ZONE_LABEL;
use clusterplan_engine::types::machine::MachineSettings;
use clusterplan_engine::types::names::ClusterName;
use clusterplan_engine::types::words::printable;
use serde_json::{Value, json};

use super::settings::Settings;
use crate::kubernetes::management::{CLUSTER_LABEL, NODE_LABEL};
use crate::machine::provider::Order;

const CONSUMER_VERSION: &str = "clusterplan/v1";
const CLUSTER: &str = "clusterplan/cluster";
const SETTINGS: &str = "clusterplan/settings";
const ADDRESS: &str = "clusterplan/address";
/// From then on, a machine that does not answer is unknown, instead of unfinished.
pub const ANSWERED: &str = "clusterplan/answered";
/// Remediation gave the host up. The mark outlasts the claim, so that a selector prefers any other host.
pub const UNHEALTHY: &str = "clusterplan/unhealthy";

/// The node that a machine is named after.
pub fn node_of<'a>(cluster: &ClusterName, machine: &'a str) -> &'a str {
    machine.strip_prefix(&format!("{cluster}-")).unwrap_or(machine)
}

pub fn labels(cluster: &ClusterName, machine: &str) -> Value {
    json!({ CLUSTER_LABEL: cluster, NODE_LABEL: node_of(cluster, machine) })
}

#[derive(Clone)]
pub struct BareMetalHost(pub Value);

impl BareMetalHost {
    pub fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn annotation(&self, key: &str) -> &str {
        self.0["metadata"]["annotations"][key].as_str().unwrap_or_default()
    }

    pub fn state(&self) -> &str {
        self.text("/status/provisioning/state")
    }

    pub fn image(&self) -> &str {
        self.text("/spec/image/url")
    }

    /// Older operators say "ready".
    pub fn is_available(&self) -> bool {
        matches!(self.state(), "available" | "ready")
    }

    pub fn is_on(&self) -> bool {
        self.0["status"]["poweredOn"] == true
    }

    pub fn errors(&self) -> u64 {
        self.0["status"]["errorCount"].as_u64().unwrap_or(0)
    }

    pub fn error(&self) -> Option<String> {
        let (kind, message) = (self.text("/status/errorType"), self.text("/status/errorMessage"));
        (!kind.is_empty()).then(|| printable(&format!("the host {} has a {kind}: {message}", self.name())))
    }

    /// Whether the operator counts failures of this very image against it.
    pub fn has_failed_with(&self, image: &Value) -> bool {
        self.0["status"]["provisioningFailCount"].as_u64() > Some(0) && self.0["status"]["lastAttemptedImage"] == *image
    }

    /// From 0.14 on the operator stops after some failures, and only its message says so.
    pub fn has_given_up(&self) -> bool {
        self.is_available()
            && self.has_failed_with(&self.0["spec"]["image"])
            && self.text("/status/errorMessage").contains("retry limit")
    }

    pub fn how_to_retry(&self) -> String {
        format!(
            "Metal3 has given up on the host {0} after {1} failures; `kubectl describe baremetalhost {0}` has the cause, \
             and the next apply tries again",
            self.name(),
            self.0["status"]["provisioningFailCount"]
        )
    }

    /// The operator keeps a provisioning's error after the image has gone, until the next one.
    fn has_stale_error(&self) -> bool {
        self.is_available() && self.image().is_empty() && self.text("/status/errorType") == "provisioning error"
    }

    pub fn is_marked_unhealthy(&self) -> bool {
        !self.annotation(UNHEALTHY).is_empty()
    }

    /// A selector takes the host for which this is least.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.is_marked_unhealthy(), self.has_stale_error(), !self.is_available())
    }

    /// Metal3 refuses `online: false` for such a host.
    pub fn stays_on(&self) -> bool {
        self.0["spec"]["disablePowerOff"] == true
    }

    pub fn claimed_with(&self) -> MachineSettings {
        serde_json::from_str(self.annotation(SETTINGS)).unwrap_or_default()
    }

    /// The machine that it is, in any cluster of ours.
    pub fn machine(&self) -> Option<&str> {
        (self.text("/spec/consumerRef/apiVersion") == CONSUMER_VERSION).then(|| self.text("/spec/consumerRef/name"))
    }

    pub fn is(&self, cluster: &ClusterName, machine: &str) -> bool {
        self.machine() == Some(machine) && self.annotation(CLUSTER) == cluster.as_str()
    }

    /// Why it cannot be claimed, however long one waits.
    pub fn objection(&self) -> Option<String> {
        let is_on_its_way = matches!(
            self.state(),
            "" | "registering" | "inspecting" | "match profile" | "preparing" | "deprovisioning"
        );
        let why = if self.0["spec"]["consumerRef"].is_object() {
            format!("is held by the {} {}", self.text("/spec/consumerRef/kind"), self.text("/spec/consumerRef/name"))
        } else if self.error().is_some() && !self.has_stale_error() {
            return self.error();
        } else if !self.image().is_empty()
            || self.0["spec"]["customDeploy"].is_object()
            || self.0["spec"]["externallyProvisioned"] == true
        {
            "has been provisioned by someone else".into()
        } else if self.text("/status/operationalStatus") == "detached"
            || !self.text("/metadata/deletionTimestamp").is_empty()
        {
            "is detached, or being deleted".into()
        } else if self.is_available() || is_on_its_way {
            return None;
        } else {
            format!("is {}", self.state())
        };
        Some(printable(&format!("the host {} {why}; choose another", self.name())))
    }

    /// A host without a zone fits any.
    pub fn fits(&self, settings: &Settings, order: &Order<'_>) -> bool {
        let labels = &self.0["metadata"]["labels"];
        let zones = labels[ZONE_LABEL].as_str().zip(order.zone);
        settings.selector.iter().flatten().all(|(key, value)| labels[key] == *value)
            && zones.is_none_or(|(own, wanted)| own == wanted.as_str())
    }

    pub fn claim(&self, cluster: &ClusterName, order: &Order<'_>) -> Value {
        let consumer = json!({
            "apiVersion": CONSUMER_VERSION, "kind": "Machine", "name": order.name, "namespace": self.text("/metadata/namespace"),
        });
        let annotations = json!({ CLUSTER: cluster, SETTINGS: json!(order.settings).to_string(), ADDRESS: order.address, ANSWERED: null, UNHEALTHY: null });
        json!({ "metadata": { "annotations": annotations, "labels": labels(cluster, order.name) }, "spec": { "consumerRef": consumer } })
    }

    pub fn release() -> Value {
        let annotations = json!({ CLUSTER: null, SETTINGS: null, ADDRESS: null, ANSWERED: null });
        let labels = json!({ CLUSTER_LABEL: null, NODE_LABEL: null });
        json!({ "metadata": { "annotations": annotations, "labels": labels }, "spec": { "consumerRef": null } })
    }

    /// What the file declared, or else what inspection found, at best on the interface that it boots from.
    pub fn address(&self) -> Option<IpAddr> {
        let interfaces = self.0["status"]["hardware"]["nics"].as_array().into_iter().flatten();
        let boots = |interface: &Value| {
            interface["mac"].as_str().is_some_and(|mac| mac.eq_ignore_ascii_case(self.text("/spec/bootMACAddress")))
        };
        let found = interfaces
            .filter_map(|interface| Some((!boots(interface), interface["ip"].as_str()?.parse::<IpAddr>().ok()?)));
        self.annotation(ADDRESS).parse().ok().or(found.min().map(|(_, address)| address))
    }
}
