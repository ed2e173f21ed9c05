//! Reads a cluster that plain kubeadm built, in the cluster file's terms.

mod cluster;
mod manifests;
mod node;

use std::collections::BTreeSet;
use std::sync::Arc;

use clusterplan_engine::config::{Cluster, Node};
use clusterplan_engine::types::destination::Hostname;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;
use serde_json::{Map, Value, json};

use self::cluster::ClusterSettings;
use self::node::NodeSettings;
use super::distribution::Kubeadm;
use super::probe::Details;
use crate::kubernetes::API_PORT;
use crate::live::Import;
use crate::live::linux::import::Discovered;
use crate::live::linux::{LinuxDriver, NodeSession};

pub async fn cluster_file(driver: &LinuxDriver<Kubeadm>) -> Result<Option<Import>, Failure> {
    let Some(members) = driver.discover().await? else { return Ok(None) };
    let refuse = |failure| Failure::new(format!("the cluster cannot be imported as it is. {failure}"));
    let cluster = ClusterSettings::read(&driver.context.kubernetes_no_retry).await.map_err(refuse)?;
    let newest = members.iter().filter_map(|member| member.node.version).max().ok_or("no node tells its version")?;
    let servers = members.iter().filter(|member| member.foreign().is_some_and(|found| found.role == Role::Server));
    let ports: BTreeSet<_> =
        servers.filter_map(|server| Some(server.findings.as_ref().ok()?.details.api_port)).collect();
    if ports.len() > 1 {
        return Err(refuse("its API servers listen on different ports; make them agree".into()));
    }
    let api_port = ports.first().copied().flatten();
    let (mut nodes, mut notes, mut tls_sans) = (Map::new(), Vec::new(), cluster.tls_sans.clone());
    for member in &members {
        let mut table = member.table(&mut notes);
        table["version"] = json!(member.node.version.filter(|version| *version < newest));
        if member.findings.is_ok() {
            let settings = NodeSettings::read(driver, &member.destination.key(), &member.name, &cluster).await;
            let settings = settings.map_err(|failure| refuse(format!("{}: {failure}", member.name).into()))?;
            describe(&mut table, member, &settings);
            tls_sans.extend(settings.tls_sans);
        }
        nodes.insert(member.name.to_string(), table);
    }
    let defaults: Map<_, _> =
        [Role::Server, Role::Agent].into_iter().map(|role| (role.to_string(), hoist(&mut nodes, role))).collect();
    let is_own_address = |host: &Hostname| {
        members
            .iter()
            .filter_map(|member| member.findings.as_ref().ok())
            .flat_map(|findings| &findings.machine.addresses)
            .any(|&address| *host == address.into())
    };
    let endpoint = cluster.endpoint.as_ref().filter(|endpoint| {
        !is_own_address(&endpoint.host) && !["127.0.0.1", "localhost"].contains(&endpoint.host.as_str())
    });
    notes.push("Files that the control plane's flags name stay on the hosts as they are. Put them in `files` before you add a server, or restore onto new hosts.".into());
    let tables = json!({
        "cluster": {
            "distribution": "kubeadm",
            "version": newest,
            "imported": members.first().and_then(Discovered::foreign).map(|foreign| &foreign.cluster_id),
            "endpoint": endpoint.map(|endpoint| format!("{}:{}", endpoint.host.bracketed(), endpoint.port.or(api_port).unwrap_or(API_PORT))),
            "api_port": api_port,
            "tls_sans": tls_sans,
        },
        "network": { "pod_cidr": cluster.pod_cidrs, "service_cidr": cluster.service_cidrs, "cni": "none" },
        "api": { "secrets_encryption": cluster.encrypts.then_some(true) },
        "kubeadm": cluster.kubeadm,
        "defaults": defaults,
        "nodes": nodes,
    });
    Ok(Some(Import { tables, notes, ..Import::default() }))
}

fn describe(table: &mut Value, member: &Discovered<Details>, settings: &NodeSettings) {
    // Kubernetes sets and clears the others by itself.
    let taints = member
        .node
        .taints
        .iter()
        .filter(|taint| !taint.key.starts_with("node.") || !taint.key.contains("kubernetes.io/"));
    table["taints"] = taints.map(ToString::to_string).collect();
    table["address"] = json!(settings.addresses);
    (table["bind_address"], table["data_dir"]) = (json!(settings.bind_address), json!(settings.data_dir));
    table["kubelet"] = json!(settings.kubelet);
    table["args"] = settings.args.iter().map(|(component, flags)| (component.key().to_owned(), json!(flags))).collect();
    table["files"] = settings.patches.iter().map(|(path, text)| (path.clone(), json!({ "content": text }))).collect();
}

/// Takes out the settings that all nodes of a role share, so that a node that is added gets them too.
fn hoist(nodes: &mut Map<String, Value>, role: Role) -> Value {
    let mut tables: Vec<&mut Value> =
        nodes.values_mut().filter(|node| node["role"] == role.as_str() && node["skip"] != true).collect();
    let mut shared = json!({});
    for key in ["args", "data_dir", "kubelet", "files", "taints"] {
        if tables.windows(2).all(|pair| pair[0][key] == pair[1][key]) {
            tables.iter_mut().for_each(|table| shared[key] = table[key].take());
        }
    }
    shared
}

/// The cluster and the node as the file would have them if it said just what the node runs with.
pub async fn as_found(session: &NodeSession<'_, Kubeadm>) -> Result<(Cluster, Node), Failure> {
    let driver = session.driver;
    if let Some(keys) = session.findings.keys.clone() {
        let (host, name) = (session.target.host.clone(), session.node.kube_name.clone());
        driver.control_plane.add(host, name, session.address().ok(), Arc::clone(&session.link), keys)?;
    }
    let found = ClusterSettings::read(&driver.context.kubernetes).await?;
    let settings = NodeSettings::read(driver, &session.target.host, &session.node.kube_name, &found).await?;
    let (mut cluster, mut node) = (session.step.desired.cluster.clone(), session.attached()?);
    found.put_into(&mut cluster);
    cluster.api_port = session.findings.details.api_port;
    cluster.tls_sans.extend(settings.tls_sans.iter().cloned());
    let declares_folder = node.data_dir.is_some();
    settings.put_into(&mut node);
    // An agent's folder is told by containerd's alone, which may be the host's own choice.
    node.data_dir.take_if(|_| node.identity.role == Role::Agent && !declares_folder);
    node.version = session.findings.machine.staged.last().copied().unwrap_or(node.version);
    Ok((cluster, node))
}
