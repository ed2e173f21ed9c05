//! The cluster file's keys, as patches to a machine configuration.

use std::net::Ipv4Addr;

use clusterplan_engine::config::tuning::Component;
use clusterplan_engine::config::{Cluster, Cni, Node};
use clusterplan_engine::types::names::Role;
use serde_json::{Value, json};

use super::schema;
use crate::kubernetes::API_PORT;

pub const VIP_KIND: &str = "Layer2VIPConfig";

pub fn endpoint(cluster: &Cluster) -> String {
    let url = cluster
        .endpoint
        .as_ref()
        .map(|endpoint| format!("https://{}:{}", endpoint.host.bracketed(), endpoint.port.unwrap_or(API_PORT)));
    url.unwrap_or_default()
}

/// The virtual address, if this node may hold it.
pub fn vip(cluster: &Cluster, node: &Node) -> Option<Ipv4Addr> {
    cluster.vip.filter(|_| node.identity.role == Role::Server).map(|vip| vip.address)
}

pub fn of_vip(address: Ipv4Addr, link: &str) -> Value {
    json!({ "apiVersion": "v1alpha1", "kind": VIP_KIND, "name": address, "link": link })
}

/// Whether a document makes this a virtual address, as one of its own or in the older table of an interface or a VLAN.
pub fn shares(document: &Value, address: Ipv4Addr) -> bool {
    let address = json!(address);
    let is_own = document["kind"].as_str().is_some_and(|kind| kind.ends_with("VIPConfig"));
    let interfaces = document["machine"]["network"]["interfaces"].as_array().into_iter().flatten();
    let mut links =
        interfaces.flat_map(|interface| interface["vlans"].as_array().into_iter().flatten().chain([interface]));
    (is_own && document["name"] == address) || links.any(|link| link["vip"]["ip"] == address)
}

/// Sets the value at a dotted path, unless it is empty.
pub fn set(document: &mut Value, path: &str, value: Value) {
    if ![Value::Null, json!([]), json!({})].contains(&value) {
        *path.split('.').fold(document, |parent, key| &mut parent[key]) = value;
    }
}

/// Gives the machine this name. A configuration cannot have it in both forms.
pub fn of_hostname(name: &str, in_older_form: bool) -> Value {
    match in_older_form {
        true => json!({ "machine": { "network": { "hostname": name } } }),
        false => json!({ "apiVersion": "v1alpha1", "kind": "HostnameConfig", "auto": "off", "hostname": name }),
    }
}

pub fn of_installer(image: &str) -> Value {
    json!({ "machine": { "install": { "image": image } } })
}

/// Names the installer's image, and keeps the dots in a node's name, which Talos would cut it at.
pub fn of_installer_and_name(image: &str, name: &str) -> Value {
    let mut patch = of_installer(image);
    set(&mut patch, "machine.kubelet.registerWithFQDN", json!(name.contains('.').then_some(true)));
    patch
}

/// The patches for the file's keys, in the order in which they apply. The user's own follow them.
pub fn of_settings(cluster: &Cluster, node: &Node) -> Vec<Value> {
    let (mut patch, tuning) = (json!({}), &node.tuning);
    let args = |component| json!(tuning.args.get(&component));
    let filters = node.addressing.iter().flat_map(|addressing| &addressing.filters);
    let subnets: Value =
        filters.map(|filter| format!("{}{}", if filter.excludes { "!" } else { "" }, filter.network)).collect();
    let is_generated = node.talos.config.is_none();
    let mut entries = vec![
        ("machine.install.disk", json!(node.talos.disk)),
        ("machine.kubelet.extraArgs", args(Component::Kubelet)),
        ("machine.kubelet.extraConfig", json!(tuning.kubelet)),
        ("machine.kubelet.nodeIP.validSubnets", subnets.clone()),
        ("machine.pods", json!(tuning.static_pods.values().collect::<Vec<_>>())),
    ];
    if is_generated {
        entries.extend([
            ("cluster.network.podSubnets", json!(cluster.network.pod_cidrs)),
            ("cluster.network.serviceSubnets", json!(cluster.network.service_cidrs)),
            ("cluster.network.cni.name", json!((cluster.network.cni != Cni::Flannel).then_some("none"))),
        ]);
    }
    let is_server = node.identity.role == Role::Server;
    if is_server {
        entries.extend([
            ("cluster.apiServer.admissionControl", json!(cluster.api.admission_plugins)),
            ("cluster.apiServer.auditPolicy", json!(cluster.api.audit_policy)),
            ("cluster.apiServer.certSANs", json!(cluster.tls_sans)),
            ("cluster.apiServer.extraArgs", args(Component::Apiserver)),
            ("cluster.controlPlane.localAPIServerPort", json!(cluster.api_port)),
            ("cluster.controllerManager.extraArgs", args(Component::ControllerManager)),
            ("cluster.etcd.advertisedSubnets", subnets),
            ("cluster.etcd.extraArgs", args(Component::Etcd)),
            ("cluster.proxy.extraArgs", args(Component::KubeProxy)),
            ("cluster.scheduler.extraArgs", args(Component::Scheduler)),
        ]);
    }
    if let Some(access) = cluster.talos.as_ref().and_then(|talos| talos.api_access.as_ref()).filter(|_| is_server) {
        let access =
            json!({ "enabled": true, "allowedRoles": access.roles, "allowedKubernetesNamespaces": access.namespaces });
        entries.push(("machine.features.kubernetesTalosAPIAccess", access));
    }
    entries.into_iter().for_each(|(path, value)| set(&mut patch, path, value));
    // Otherwise the file's exemptions would be added to Talos's own, instead of replacing them.
    let replaces_default =
        is_generated && is_server && cluster.api.admission_plugins.iter().any(|plugin| plugin["name"] == "PodSecurity");
    let deletion =
        json!({ "cluster": { "apiServer": { "admissionControl": [{ "name": "PodSecurity", "$patch": "delete" }] } } });
    replaces_default.then_some(deletion).into_iter().chain(Some(patch).filter(|patch| *patch != json!({}))).collect()
}

/// The documents of the node's `talos.patches`, in the order in which they apply.
pub fn of_user(node: &Node) -> impl DoubleEndedIterator<Item = &Value> {
    node.talos.patches.iter().flat_map(|patch| &patch.documents)
}

/// The disk that joining installs Talos on, in words. A provider's machine has its system already.
pub fn install_target(node: &Node) -> Option<String> {
    let mut documents = of_user(node).rev();
    let selector = documents.find_map(|document| schema::field(document, "/machine/install/diskSelector"));
    let selected = selector.filter(|selector| selector.is_object() && selector["$patch"].is_null());
    let selected = selected.map(|selector| format!("the disk that matches {selector}"));
    node.talos.disk.clone().or(selected).filter(|_| node.machine_spec.is_none())
}

/// Why Talos would not install on `talos.disk`, given these documents in the order in which they merge.
pub fn disk_conflict<'a>(node: &Node, documents: impl IntoIterator<Item = &'a Value>) -> Option<String> {
    let named = node.talos.disk.as_deref().filter(|_| node.machine_spec.is_none())?;
    let (mut disk, mut has_selector) = (Some(named), false);
    let is_deleted = |value: &Value| value["$patch"] == "delete";
    for install in documents.into_iter().filter_map(|document| schema::field(document, "/machine/install")) {
        if let Some(selector) = install["diskSelector"]["match"].as_str() {
            has_selector = selector != schema::disk_selector(named);
            continue;
        }
        if is_deleted(install) {
            (disk, has_selector) = (None, false);
        }
        disk = install["disk"].as_str().or(disk).filter(|_| !is_deleted(&install["disk"]));
        has_selector = (has_selector || install["diskSelector"].is_object()) && !is_deleted(&install["diskSelector"]);
    }
    match disk {
        // Talos ignores `disk` beside a selector.
        _ if has_selector => {
            Some(format!("`machine.install.diskSelector` may wipe another disk than `talos.disk`, {named}"))
        }
        Some(disk) if disk == named => None,
        Some(_) => Some(format!("`machine.install.disk` would wipe another disk than `talos.disk`, {named}")),
        None => Some(format!("a patch deletes the `machine.install.disk` that `talos.disk` sets to {named}")),
    }
}
