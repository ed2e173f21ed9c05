//! What a BareMetalHost says of itself, and whether a node may have it.

use std::net::IpAddr;

use clusterplan_engine::config::ZONE_LABEL;
use clusterplan_engine::types::machine::{MachineSettings, State};
use clusterplan_engine::types::names::ClusterName;
use clusterplan_engine::types::words::printable;
use serde_json::{Value, json};

use super::settings::Settings;
use crate::machine::provider::{Listed, Order};

const CONSUMER_VERSION: &str = "clusterplan/v1";
const CLUSTER: &str = "clusterplan/cluster";
const SETTINGS: &str = "clusterplan/settings";
const ADDRESS: &str = "clusterplan/address";
/// From then on, a machine that does not answer is unknown, instead of unfinished.
pub const ANSWERED: &str = "clusterplan/answered";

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
        } else if self.error().is_some() {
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
        let annotations = json!({ CLUSTER: cluster, SETTINGS: json!(order.settings).to_string(), ADDRESS: order.address, ANSWERED: null });
        json!({ "metadata": { "annotations": annotations }, "spec": { "consumerRef": consumer } })
    }

    pub fn release() -> Value {
        let annotations = json!({ CLUSTER: null, SETTINGS: null, ADDRESS: null, ANSWERED: null });
        json!({ "metadata": { "annotations": annotations }, "spec": { "consumerRef": null } })
    }

    /// What the file declared, or else what inspection found, at best on the interface that it boots from.
    fn address(&self) -> Option<IpAddr> {
        let interfaces = self.0["status"]["hardware"]["nics"].as_array().into_iter().flatten();
        let boots = |interface: &Value| {
            interface["mac"].as_str().is_some_and(|mac| mac.eq_ignore_ascii_case(self.text("/spec/bootMACAddress")))
        };
        let found = interfaces
            .filter_map(|interface| Some((!boots(interface), interface["ip"].as_str()?.parse::<IpAddr>().ok()?)));
        self.annotation(ADDRESS).parse().ok().or(found.min().map(|(_, address)| address))
    }

    pub fn listed(&self, cluster: &ClusterName) -> Option<Listed> {
        let name = self.machine()?;
        let mut settings: MachineSettings = serde_json::from_str(self.annotation(SETTINGS)).unwrap_or_default();
        settings.insert("host".into(), self.name().into());
        settings.extend(Some(self.image()).filter(|image| !image.is_empty()).map(|url| ("image".into(), url.into())));
        let state = match () {
            () if !self.is(cluster, name) => State::Foreign,
            () if self.image().is_empty() || self.annotation(ANSWERED).is_empty() => State::Unfinished,
            () if self.0["spec"]["online"] != true => State::Stopped,
            () => State::Running,
        };
        let id = Some(self.text("/metadata/uid").to_owned());
        Some(Listed {
            name: name.to_owned(),
            id,
            state,
            settings,
            login: None,
            api_port: None,
            disks: Vec::new(),
            hidden_by: None,
            address: self.address(),
        })
    }
}
