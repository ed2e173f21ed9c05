//! Machine configurations as masked documents, split by whether a change takes a reboot.

use std::collections::BTreeMap;

use clusterplan_engine::config::talos::{Schematic, Talos};
use clusterplan_engine::config::tuning::Component;
use clusterplan_engine::config::{Cluster, Cni, Node};
use clusterplan_engine::types::document::{API_PORT_SETTING, Binding, BoundSetting, Diff, Documents, HIDDEN, Line};
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::outline::outline_hiding;
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::version::Version;
use clusterplan_engine::types::words;
use serde_json::{Value, json};

use super::{installer, patch, pulls};

pub const LIVE: &str = "machine configuration";
const AT_BOOT: &str = "machine configuration (takes a reboot)";
pub const SYSTEM: &str = "Talos (takes a reboot)";
pub const REBOOTING: [&str; 2] = [AT_BOOT, SYSTEM];

/// The fields of `machine`, and of its `features`, that Talos changes while it runs.
const LIVE_FIELDS: &str = "acceptedCAs ca certSANs controlPlane install kernel kubelet logging network \
    nodeAnnotations nodeLabels nodeTaints pods registries seccompProfiles sysctls sysfs time";
const LIVE_FEATURES: &str = "hostDNS imageCache kubePrism kubernetesTalosAPIAccess nodeAddressSortAlgorithm";

/// Beyond the names that look like a credential's anywhere.
pub const SECRET_FIELDS: [&str; 10] =
    ["auth", "clientIdentity", "content", "contents", "crt", "env", "environment", "id", "key", "variables"];

/// Of the documents of Talos 1.14 alone, because saved plans hold a digest of what is hidden in the others.
pub const SECRET_FIELDS_OF_1_14: [&str; 5] = ["acceptedCAs", "cert", "clusterID", "manifest", "privateKey"];

pub const KUBE_PROXY_SETTING: &str = "args.kube_proxy";
pub const CNI_FIELD: &str = "/cluster/network/cni/name";
pub const API_PORT_FIELD: &str = "/cluster/controlPlane/localAPIServerPort";

/// What Talos takes up only when the cluster is founded: the key in the file, and its place in a configuration.
pub const FIXED: [(&str, &str); 6] = [
    (API_PORT_SETTING, API_PORT_FIELD),
    ("pod_cidr", "/cluster/network/podSubnets"),
    ("service_cidr", "/cluster/network/serviceSubnets"),
    ("cni", CNI_FIELD),
    ("endpoint", "/cluster/controlPlane/endpoint"),
    ("cluster.network.dnsDomain", "/cluster/network/dnsDomain"),
];

pub fn fixed(value: String) -> BoundSetting {
    BoundSetting { binding: Binding::FixedForCluster, value }
}

pub fn bound(cluster: &Cluster, node: &Node) -> BTreeMap<String, BoundSetting> {
    let proxy = node.tuning.args.get(&Component::KubeProxy).filter(|args| !args.is_empty());
    let values = [
        ("distribution", Some("talos".into())),
        ("pod_cidr", Some(words::list(&cluster.network.pod_cidrs, 2))),
        ("service_cidr", Some(words::list(&cluster.network.service_cidrs, 2))),
        ("cni", (cluster.network.cni != Cni::Flannel).then(|| "none".into())),
        ("endpoint", Some(patch::endpoint(cluster))),
        (API_PORT_SETTING, cluster.api_port.map(|port| port.to_string())),
        (KUBE_PROXY_SETTING, proxy.map(|args| json!(args).to_string())),
    ];
    let values = values.into_iter().filter(|_| node.identity.role == Role::Server);
    values.filter_map(|(key, value)| Some((key.to_owned(), fixed(value?)))).collect()
}

/// What changes at once, and what waits for a boot.
fn split(document: &Value, cluster: &Cluster) -> [Value; 2] {
    let [mut live, mut at_boot] = [json!({}), json!({})];
    if let Some(kind) = document["kind"].as_str() {
        // Talos accepts a login at once, and containerd reads it only when it starts.
        let is_login =
            kind == pulls::LOGIN_KIND && cluster.registries.values().any(|registry| registry.login.is_some());
        let part = if is_login || kind == "EnvironmentConfig" { &mut at_boot } else { &mut live };
        part[format!("{kind} {}", document["name"].as_str().unwrap_or_default()).trim_end()] = document.clone();
        return [live, at_boot];
    }
    let fields = |table: &Value| table.as_object().cloned().unwrap_or_default();
    let lists = |names: &str, name: &str| names.split_whitespace().any(|word| word == name);
    for (section, content) in fields(document) {
        if !content.is_object() {
            live[section] = content;
            continue;
        }
        for (name, value) in fields(&content) {
            match (section.as_str(), name.as_str()) {
                ("machine", "features") => fields(&value).into_iter().for_each(|(feature, value)| {
                    let part = if lists(LIVE_FEATURES, &feature) { &mut live } else { &mut at_boot };
                    part["machine"]["features"][feature] = value;
                }),
                ("machine", name) if !lists(LIVE_FIELDS, name) => at_boot["machine"][name] = value,
                // Talos accepts this at once, and etcd reads it only when it starts.
                ("cluster", "etcd") => at_boot["cluster"]["etcd"] = value,
                _ => live[&section][&name] = value,
            }
        }
    }
    [live, at_boot]
}

pub fn masked<'a>(
    documents: impl IntoIterator<Item = &'a Value>,
    cluster: &Cluster,
    key: &FingerprintKey,
) -> Documents {
    let mut lines = [Vec::new(), Vec::new()];
    for document in documents {
        let is_new =
            |kind: &str| kind.starts_with("Discovery") || (kind.starts_with("Kube") && !kind.starts_with("Kubespan"));
        let more: &[&str] = if document["kind"].as_str().is_some_and(is_new) { &SECRET_FIELDS_OF_1_14 } else { &[] };
        for (lines, part) in lines.iter_mut().zip(split(document, cluster)).filter(|(_, part)| *part != json!({})) {
            lines.extend(outline_hiding(&part, key, &[&SECRET_FIELDS, more].concat()));
        }
    }
    [LIVE, AT_BOOT].into_iter().zip(lines).map(|(name, lines)| (name.into(), lines.into())).collect()
}

pub fn system(installer: &str, version: Version, schematic: Option<&Schematic>) -> Documents {
    let mut lines = vec![format!("installer: {installer}"), format!("version: {version}")];
    if let Some(Schematic { extensions, kernel_args }) = schematic {
        lines.extend(extensions.iter().map(|name| format!("extension: {name}")));
        lines.extend(kernel_args.iter().map(|argument| format!("kernel argument: {argument}")));
    }
    [(SYSTEM.into(), lines.into_iter().map(Line::plain).collect())].into()
}

/// All that a configuration is made from. It needs neither `talosctl` nor the secrets bundle.
pub fn of_inputs(
    cluster: &Cluster,
    node: &Node,
    of_pulls: Vec<Value>,
    talos: &Talos,
    key: &FingerprintKey,
) -> Documents {
    let mut ours = [patch::of_settings(cluster, node), of_pulls].concat();
    ours.extend(patch::vip(cluster, node).map(|address| json!({ "kind": patch::VIP_KIND, "name": address })));
    let mut documents = masked(ours.iter().chain(patch::of_user(node)), cluster, key);
    documents.extend(system(&installer::name(talos, node), talos.version, node.talos.schematic.as_ref()));
    if let Some(schema) = talos.schema {
        let name = super::schema::contract(schema).rsplit('=').next().unwrap_or_default();
        documents.insert("talos.schema".into(), [Line::plain(name)].into());
    }
    if let Some(whole) = &node.talos.config {
        let line = Line { shown: format!("from: {HIDDEN}"), hidden: Some(key.fingerprint(json!(whole).to_string())) };
        documents.insert("talos.config".into(), [line].into());
    }
    documents
}

/// For a configuration that is a secret, or that someone has edited: any value in it may be one.
pub fn hide_values(diffs: &mut [Diff]) {
    for line in diffs.iter_mut().filter(|diff| diff.file != SYSTEM).flat_map(|diff| &mut diff.lines) {
        let rest = line.text.trim_start_matches([' ', '-']);
        let name = rest.split_inclusive(':').next().filter(|name| {
            let is_plain = name
                .strip_suffix(':')
                .is_some_and(|key| key.chars().all(|c| c.is_alphanumeric() || "._-/ ".contains(c)));
            is_plain && (rest == *name || rest[name.len()..].starts_with(' '))
        });
        if name != Some(rest) {
            let start = &line.text[..line.text.len() - rest.len()];
            line.text = format!("{start}{}{HIDDEN}", name.map(|name| format!("{name} ")).unwrap_or_default());
        }
    }
}
