//! kubeadm's own configuration documents, with the file's patches laid over them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use clusterplan_engine::config::tuning::Component;
use clusterplan_engine::config::{Cluster, Cni, Node, SettingError};
use clusterplan_engine::types::destination::Hostname;
use clusterplan_engine::types::document::{
    API_PORT_SETTING, BIND_ADDRESS_SETTING, Binding, BoundSetting, DATA_DIR_SETTING,
};
use clusterplan_engine::types::keyring::SECRETS_ENCRYPTION;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::stacks::overlay;
use clusterplan_engine::types::words;
use serde_json::{Value, json};

use super::layout;
use crate::linux::api_flags;
use crate::linux::proxy::DEFAULT_DOMAIN;

const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";

pub const BIND_FLAG: &str = "bind-address";

/// Each component of the control plane, and its table in a ClusterConfiguration.
pub const CONTROL_PLANE: [(Component, &str); 4] = [
    (Component::Apiserver, "/apiServer"),
    (Component::ControllerManager, "/controllerManager"),
    (Component::Scheduler, "/scheduler"),
    (Component::Etcd, "/etcd/local"),
];

/// A patch adds to these lists. Replacing them would drop what the node relies on.
const LISTS: [&str; 4] = ["extraArgs", "extraVolumes", "certSANs", "ignorePreflightErrors"];

/// What no patch may change, and what to do instead.
const OWNED: [(&str, &str); 8] = [
    ("/kubernetesVersion", "set `version` under [cluster]"),
    ("/imageRepository", "set `image_repository` under [kubeadm]"),
    ("/networking/podSubnet", "set `pod_cidr` under [network]"),
    ("/networking/serviceSubnet", "set `service_cidr` under [network]"),
    ("/certificatesDir", "remove it: clusterplan relies on its default"),
    ("/etcd/external", "remove it: only stacked etcd is supported"),
    ("/etcd/local/dataDir", "set the node's `data_dir`"),
    ("/featureGates/RootlessControlPlane", "remove it: clusterplan relies on its default"),
];

/// These checks find what an unfinished attempt of ours has left. A plan has made sure that nothing else is there.
const LEFTOVERS: [&str; 13] = [
    "DirAvailable--etc-kubernetes-manifests",
    "FileAvailable--etc-kubernetes-bootstrap-kubelet.conf",
    "FileAvailable--etc-kubernetes-kubelet.conf",
    "FileAvailable--etc-kubernetes-manifests-etcd.yaml",
    "FileAvailable--etc-kubernetes-manifests-kube-apiserver.yaml",
    "FileAvailable--etc-kubernetes-manifests-kube-controller-manager.yaml",
    "FileAvailable--etc-kubernetes-manifests-kube-scheduler.yaml",
    "FileAvailable--etc-kubernetes-pki-ca.crt",
    "Port-10250",
    "Port-10257",
    "Port-10259",
    "Port-2379",
    "Port-2380",
];

fn patch(lower: &mut Value, upper: &Value) {
    for (key, value) in upper.as_object().into_iter().flatten() {
        match (&mut lower[key], value) {
            (Value::Array(list), Value::Array(more)) if LISTS.contains(&key.as_str()) => {
                list.extend(more.iter().cloned())
            }
            (table @ Value::Object(_), Value::Object(_)) => patch(table, value),
            (entry, value) => overlay(entry, value.clone()),
        }
    }
}

pub fn patches(cluster: &Cluster) -> impl Iterator<Item = &Value> {
    cluster.kubeadm.iter().flat_map(|kubeadm| &kubeadm.patches)
}

fn patched(cluster: &Cluster, kind: &str, api_version: &str, mut document: Value) -> Value {
    patches(cluster).filter(|upper| upper["kind"] == kind).for_each(|upper| patch(&mut document, upper));
    (document["apiVersion"], document["kind"]) = (api_version.into(), kind.into());
    document
}

/// A ClusterConfiguration with only what the patches set.
fn from_patches(cluster: &Cluster) -> Value {
    patched(cluster, "ClusterConfiguration", API_VERSION, json!({}))
}

fn joined(networks: &[ipnet::IpNet]) -> String {
    networks.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

/// The flags that `[api]` and our own design give a component.
fn implied_flags(cluster: &Cluster, component: Component) -> Vec<(&'static str, &'static str)> {
    let (api, mut flags) = (&cluster.api, Vec::new());
    if component == Component::Apiserver {
        flags.extend(api.audit_policy.as_ref().map(|_| ("audit-policy-file", layout::AUDIT_POLICY)));
        flags.extend(
            (!api.admission_plugins.is_empty()).then_some(("admission-control-config-file", layout::ADMISSION)),
        );
        flags.extend(api.secrets_encryption.then_some(("encryption-provider-config", layout::ENCRYPTION)));
    }
    // With its data gone, the member then fails instead of founding a second cluster.
    flags.extend((component == Component::Etcd).then_some(("initial-cluster-state", "existing")));
    flags
}

/// Whether the node relies on kubeadm's value of this flag.
pub fn is_owned_flag(component: Component, flag: &str) -> bool {
    component.depends_on(flag)
        || (component == Component::Apiserver && [BIND_FLAG, "advertise-address"].contains(&flag))
}

fn component_table(cluster: &Cluster, node: &Node, component: Component) -> Result<Value, SettingError> {
    let mut flags = node.tuning.args.get(&component).cloned().unwrap_or_default();
    for (flag, value) in implied_flags(cluster, component) {
        if flags.insert(flag.into(), value.into()).is_some() {
            return Err(SettingError::new(
                "args",
                format!("`args` sets `{flag}`, which [api] sets too"),
                "keep one of them",
            ));
        }
    }
    if component == Component::Apiserver {
        if cluster.api.audit_policy.is_some() {
            for (flag, default) in api_flags::audit_log_defaults(layout::AUDIT_LOG) {
                flags.entry(flag.into()).or_insert(default.into());
            }
        }
        api_flags::keep_node_restriction(&mut flags);
        flags.extend(node.bind_address.map(|address| (BIND_FLAG.into(), address.to_string())));
    }
    let args: Value = flags.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
    let mut table = json!({ "extraArgs": args });
    // kubeadm has no such list for etcd.
    if component != Component::Etcd {
        table["extraVolumes"] = volumes(cluster, node, component, &flags).into();
    }
    Ok(table)
}

/// The component runs in a pod, which sees only those of the host's files that are mounted.
fn volumes(cluster: &Cluster, node: &Node, component: Component, flags: &BTreeMap<String, String>) -> Vec<Value> {
    let admission = json!(cluster.api.admission_plugins).to_string();
    let is_named = |path: &&str| {
        flags.values().any(|value| value == path)
            || (component == Component::Apiserver && admission.contains(&format!("\"{path}\"")))
    };
    let files =
        [layout::AUDIT_POLICY, layout::ADMISSION].into_iter().chain(node.tuning.files.keys().map(String::as_str));
    let mut mounts: Vec<_> = files.filter(is_named).map(|path| (path, "File", true)).collect();
    let log = flags.get("audit-log-path").filter(|_| cluster.api.audit_policy.is_some());
    let folder =
        log.and_then(|path| path.rsplit_once('/')).map(|(folder, _)| folder).filter(|folder| !folder.is_empty());
    mounts.extend(folder.map(|folder| (folder, "DirectoryOrCreate", false)));
    let volume = |((path, kind, is_read_only), number): ((&str, &str, bool), u32)| json!({ "name": format!("clusterplan-{number}"), "hostPath": path, "mountPath": path, "pathType": kind, "readOnly": is_read_only });
    mounts.into_iter().zip(1..).map(volume).collect()
}

/// The ClusterConfiguration that this server is to run. Servers may differ in their `args`.
pub fn cluster(cluster: &Cluster, node: &Node) -> Result<Value, SettingError> {
    let mut ours = json!({
        "clusterName": cluster.name,
        "kubernetesVersion": node.version,
        "controlPlaneEndpoint": layout::PROXY,
        "networking": { "podSubnet": joined(&cluster.network.pod_cidrs), "serviceSubnet": joined(&cluster.network.service_cidrs) },
        "apiServer": {}, "controllerManager": {}, "scheduler": {}, "etcd": { "local": {} },
    });
    if let Some(repository) = cluster.kubeadm.as_ref().and_then(|kubeadm| kubeadm.image_repository.as_ref()) {
        ours["imageRepository"] = json!(repository);
    }
    for (component, pointer) in CONTROL_PLANE {
        let table = component_table(cluster, node, component)?;
        ours.pointer_mut(pointer).into_iter().for_each(|place| *place = table.clone());
    }
    if let Some(folder) = layout::own_etcd_data(node) {
        ours["etcd"]["local"]["dataDir"] = folder.into();
    }
    // The API server calls out for OIDC and webhooks. Its variables are stored in the cluster, so a login cannot be among them.
    if let Some(proxy) = cluster.proxy.as_ref().filter(|proxy| proxy.login.is_none()) {
        let variables = proxy.environment("", &domain(cluster)).into_iter();
        ours["apiServer"]["extraEnvs"] =
            variables.map(|(name, value)| json!({ "name": name, "value": value })).collect();
    }
    let endpoint = cluster.endpoint.iter().map(|endpoint| endpoint.host.as_str());
    let names: BTreeSet<&str> =
        cluster.tls_sans.iter().map(String::as_str).chain(endpoint).chain(["127.0.0.1"]).collect();
    ours["apiServer"]["certSANs"] = json!(names);

    let mut whole = patched(cluster, "ClusterConfiguration", API_VERSION, ours.clone());
    // A patch replaces a list, and one that adds a variable does not mean to drop the proxy's.
    if let Some(given) = whole.pointer_mut("/apiServer/extraEnvs").and_then(Value::as_array_mut) {
        let of_proxy = ours["apiServer"]["extraEnvs"].as_array().into_iter().flatten();
        let dropped: Vec<_> =
            of_proxy.filter(|ours| given.iter().all(|kept| kept["name"] != ours["name"])).cloned().collect();
        given.splice(..0, dropped);
    }
    if let Some((pointer, hint)) =
        OWNED.into_iter().find(|(pointer, _)| whole.pointer(pointer) != ours.pointer(pointer))
    {
        return Err(SettingError::new(
            "",
            format!("`kubeadm.patches` sets `{}`", pointer[1..].replace('/', ".")),
            hint,
        ));
    }
    for (component, pointer) in CONTROL_PLANE {
        let table = whole.pointer(pointer).unwrap_or(&Value::Null);
        let Some(flags) = table["extraArgs"].as_array() else {
            let message = format!("`kubeadm.patches` replaces the flags of `{}`", component.key());
            return Err(SettingError::new(
                "",
                message,
                "write `extraArgs` as a list of `name` and `value`, or use `args`",
            ));
        };
        let mut given =
            flags.iter().filter_map(|flag| flag["name"].as_str()).filter(|flag| is_owned_flag(component, flag));
        let mut implied = implied_flags(cluster, component).into_iter().map(|(flag, _)| flag).collect::<BTreeSet<_>>();
        implied.extend(node.bind_address.map(|_| BIND_FLAG));
        if let Some(flag) = given.find(|flag| !implied.remove(flag)) {
            let message = format!("the flag `{flag}` of `{}` would break the node", component.key());
            let hint = match flag {
                BIND_FLAG => "set the server's `bind_address`",
                _ => "remove it: the node relies on kubeadm's value",
            };
            return Err(SettingError::new("args", message, hint));
        }
    }
    Ok(whole)
}

pub fn kube_proxy(cluster: &Cluster) -> Value {
    patched(cluster, "KubeProxyConfiguration", "kubeproxy.config.k8s.io/v1alpha1", json!({}))
}

/// Where kube-proxy, kubeadm and a joining node reach the API.
pub fn endpoint(cluster: &Cluster) -> String {
    let whole = from_patches(cluster);
    let endpoint = whole["controlPlaneEndpoint"].as_str().unwrap_or(layout::PROXY);
    match endpoint.parse::<Hostname>() {
        Ok(host) => format!("{}:{}", host.bracketed(), cluster.api_port()),
        Err(_) => endpoint.to_owned(),
    }
}

pub fn domain(cluster: &Cluster) -> String {
    let whole = from_patches(cluster);
    whole["networking"]["dnsDomain"].as_str().unwrap_or(DEFAULT_DOMAIN).to_owned()
}

/// The tag of etcd's image, if a patch chooses it.
pub fn pinned_etcd(cluster: &Cluster) -> Option<String> {
    let whole = from_patches(cluster);
    whole["etcd"]["local"]["imageTag"].as_str().map(str::to_owned)
}

/// From v1.35 on, this check of kubeadm's fails on cgroup v1, whatever the kubelet is told.
fn cgroup_check(node: &Node) -> Option<&'static str> {
    (node.tuning.allows_cgroup_v1() && !node.version.is_before(1, 35, 0)).then_some("SystemVerification")
}

fn of_node(cluster: &Cluster, node: &Node, kind: &str) -> Value {
    let data = layout::own_etcd_data(node).unwrap_or(layout::ETCD_DATA.into()).replace('/', "-");
    let of_settings = [format!("DirAvailable-{data}"), format!("Port-{}", cluster.api_port())];
    let ignored: Vec<_> =
        LEFTOVERS.into_iter().chain(cgroup_check(node)).map(String::from).chain(of_settings).collect();
    let registration = json!({ "ignorePreflightErrors": ignored, "imagePullSerial": false });
    let mut document = patched(cluster, kind, API_VERSION, json!({ "nodeRegistration": registration }));
    // An empty list keeps kubeadm from tainting a server that the file does not taint.
    let owned = json!({ "name": node.identity.kube_name, "criSocket": layout::CRI_SOCKET, "taints": node.taints });
    overlay(&mut document, json!({ "nodeRegistration": owned, "patches": { "directory": layout::PATCHES } }));
    document
}

fn local_endpoint(cluster: &Cluster, address: IpAddr) -> Value {
    json!({ "advertiseAddress": address, "bindPort": cluster.api_port() })
}

pub fn init(cluster: &Cluster, node: &Node, address: IpAddr) -> Value {
    let mut document = of_node(cluster, node, "InitConfiguration");
    // kubeadm always makes one token. Nothing uses it.
    overlay(
        &mut document,
        json!({ "localAPIEndpoint": local_endpoint(cluster, address), "bootstrapTokens": [{ "ttl": "1m" }] }),
    );
    document
}

pub fn join(cluster: &Cluster, node: &Node, address: IpAddr, token: &str) -> Value {
    let mut document = of_node(cluster, node, "JoinConfiguration");
    document["discovery"] =
        json!({ "file": { "kubeConfigPath": "/run/clusterplan/discovery.conf" }, "tlsBootstrapToken": token });
    if node.identity.role == Role::Server {
        document["controlPlane"] = json!({ "localAPIEndpoint": local_endpoint(cluster, address) });
    }
    document
}

pub fn upgrade(cluster: &Cluster, node: &Node) -> Value {
    // Our own gate has judged the cluster's health, and knows which nodes are drained or down on purpose.
    let ignored: Vec<_> = ["ControlPlaneNodesReady", "CreateJob"].into_iter().chain(cgroup_check(node)).collect();
    let mut ours = json!({ "ignorePreflightErrors": ignored, "imagePullSerial": false });
    // kubeadm would replace the static pods one by one, which takes minutes, and would take them back across a minor
    // version if one failed. The restart replaces them together, and the add-ons follow the last server.
    ours["skipPhases"] = json!(["control-plane", "addon"]);
    let mut document = patched(cluster, "UpgradeConfiguration", API_VERSION, json!({ "apply": ours, "node": ours }));
    let patches = json!({ "directory": layout::PATCHES });
    overlay(
        &mut document,
        json!({ "apply": { "kubernetesVersion": node.version, "patches": patches }, "node": { "patches": patches } }),
    );
    document
}

/// All that CoreDNS and kube-proxy are made from, but for the release.
pub fn addons(whole: &Value, kube_proxy: &Value) -> Value {
    json!([whole["imageRepository"], whole["controlPlaneEndpoint"], whole["dns"], whole["proxy"], kube_proxy])
}

/// kubeadm's phases for single add-ons ignore `disabled`.
pub fn enabled_addons(whole: &Value) -> Vec<&'static str> {
    let addons = [("dns", "coredns"), ("proxy", "kube-proxy")];
    addons.into_iter().filter(|(table, _)| whole[table]["disabled"] != true).map(|(_, name)| name).collect()
}

/// The settings that are tied down once they are in use. The scripts read the port, the address and the folder from them.
pub fn bound(cluster: &Cluster, node: &Node) -> BTreeMap<String, BoundSetting> {
    let domain = Some(domain(cluster)).filter(|domain| domain != DEFAULT_DOMAIN);
    let addresses = node.attachment.as_ref().map(|attachment| words::list(&attachment.addresses, 2));
    let settings = [
        ("distribution", Binding::FixedForCluster, Some("kubeadm".into())),
        ("pod_cidr", Binding::FixedForCluster, Some(joined(&cluster.network.pod_cidrs))),
        ("service_cidr", Binding::FixedForCluster, Some(joined(&cluster.network.service_cidrs))),
        ("cni", Binding::FixedForCluster, (cluster.network.cni != Cni::Flannel).then(|| "none".into())),
        (SECRETS_ENCRYPTION, Binding::FixedForCluster, cluster.api.secrets_encryption.then(|| "true".into())),
        ("networking.dnsDomain", Binding::FixedForCluster, domain),
        (API_PORT_SETTING, Binding::FixedForCluster, cluster.api_port.map(|port| port.to_string())),
        (BIND_ADDRESS_SETTING, Binding::FixedForNode, node.bind_address.map(|address| address.to_string())),
        // etcd knows the member by it.
        ("address", Binding::FixedForNode, addresses),
    ];
    let settings = settings.into_iter().filter(|_| node.identity.role == Role::Server);
    settings
        .chain([(DATA_DIR_SETTING, Binding::FixedForNode, node.data_dir.clone())])
        .filter_map(|(key, binding, value)| Some((key.to_owned(), BoundSetting { binding, value: value? })))
        .collect()
}
