//! The files that only some clusters have: registries, and Cilium's chart. Both are JSON, which is YAML too.

use clusterplan_engine::desired::{Cluster, Cni};
use clusterplan_engine::names::Role;
use serde_json::{Value, json};

use crate::local::Secrets;

pub const REGISTRIES: &str = "/etc/rancher/k3s/registries.yaml";
pub const CILIUM: &str = "/var/lib/rancher/k3s/server/manifests/clusterplan-cilium.yaml";
/// Never changed: that would upgrade Cilium in every cluster that names no version.
const CILIUM_VERSION: &str = "1.19.4";

/// Each file's path, and its text if the node has it.
pub fn render(cluster: &Cluster, role: Role, secrets: &Secrets) -> Result<[(&'static str, Option<String>); 2], String> {
    let text = |value: Option<Value>| value.map(|value| format!("{value:#}\n"));
    Ok([
        (REGISTRIES, text(registries(cluster, secrets)?)),
        (CILIUM, text(cilium(cluster).filter(|_| role == Role::Server))),
    ])
}

fn registries(cluster: &Cluster, secrets: &Secrets) -> Result<Option<Value>, String> {
    let mut file = json!({});
    for (name, registry) in &cluster.registries {
        // An entry without endpoints is what the embedded registry needs.
        file["mirrors"][name] =
            if registry.mirrors.is_empty() { json!({}) } else { json!({ "endpoint": registry.mirrors }) };
        if let Some((username, password)) = &registry.login {
            file["configs"][name]["auth"] = json!({ "password": secrets.reveal(password)?, "username": username });
        }
        if let Some(path) = &registry.ca_file {
            file["configs"][name]["tls"]["ca_file"] = json!(path);
        }
        if registry.insecure {
            file["configs"][name]["tls"]["insecure_skip_verify"] = json!(true);
        }
    }
    Ok((!cluster.registries.is_empty()).then_some(file))
}

fn cilium(cluster: &Cluster) -> Option<Value> {
    let Cni::Cilium { version } = &cluster.network.cni else { return None };
    // Two operators cannot share a node, and a cluster may have only one.
    let mut values =
        json!({ "operator": { "replicas": 1 }, "ipam": { "mode": "kubernetes" }, "ipv4": { "enabled": false } });
    for network in &cluster.network.pod_cidrs {
        let family = if network.addr().is_ipv4() { 4 } else { 6 };
        values[format!("ipv{family}")]["enabled"] = json!(true);
    }
    Some(json!({
        "apiVersion": "helm.cattle.io/v1",
        "kind": "HelmChart",
        "metadata": { "name": "cilium", "namespace": "kube-system" },
        "spec": {
            "repo": "https://helm.cilium.io/",
            "chart": "cilium",
            "version": version.as_deref().unwrap_or(CILIUM_VERSION),
            "targetNamespace": "kube-system",
            // Runs before there is a pod network, and does not uninstall it if an upgrade fails.
            "bootstrap": true,
            "failurePolicy": "abort",
            "valuesContent": values.to_string(),
        },
    }))
}
