//! What must hold among the nodes.

use std::collections::{HashMap, HashSet};

use super::reader::Reader;
use super::roster::Declared;
use crate::config::load::tree::Item;
use crate::config::node::Node;
use crate::types::document::Binding;
use crate::types::names::{KubeName, Role, ServerPart};
use crate::types::words;

pub fn check_server_count(root: &Item, nodes: &[Declared], reader: &mut Reader<'_>) {
    let at = root.get("nodes").or(root.get("pools")).unwrap_or(root).at;
    let servers_but = |part: ServerPart| -> usize {
        let is_only = |node: &Declared| {
            node.item.get("only").and_then(Item::text).is_some_and(|only| only.trim().parse() == Ok(part))
        };
        let servers = nodes.iter().filter(|node| node.role == Some(Role::Server) && !is_only(node));
        servers.map(|server| server.count.unwrap_or(1)).sum()
    };
    match (servers_but(ServerPart::ControlPlane), servers_but(ServerPart::Etcd)) {
        (0, 0) => {
            reader.problems.error(at, "the cluster has no server", "give one node, or three, `role = \"server\"`")
        }
        (0, _) => reader.problems.error(at, "no server runs etcd", "add one with `only = \"etcd\"`, or without `only`"),
        (_, 0) => reader.problems.error(
            at,
            "no server runs the API",
            "add one with `only = \"control-plane\"`, or without `only`",
        ),
        (members, apis) if members.is_multiple_of(2) => {
            let with_etcd = if members == apis { "" } else { " with etcd" };
            let message = format!("{members} servers{with_etcd} survive no more failures than {} would", members - 1);
            reader.problems.warning(at, message, "use an odd number of servers, not an even one");
        }
        _ => {}
    }
}

/// Works on what is written, so that a clash is reported even for a node with other mistakes.
pub fn check_unique(nodes: &[Declared], reader: &mut Reader<'_>) {
    let mut taken = HashMap::new();
    let names: HashSet<&str> = nodes.iter().filter(|node| node.count.is_none()).map(|node| node.name.trim()).collect();
    for Declared { name, item, .. } in nodes {
        let was = item.get("was").and_then(Item::text).map(str::trim);
        if let Some(was) = was.filter(|was| names.contains(was)) {
            let hint = match was == name.trim() {
                true => "remove `was`: the node's name has not changed",
                false => {
                    "remove that node's entry; to use its name again, apply the rename first, and then remove `was`"
                }
            };
            reader.problems.error(item.near("was").at, format!("`was` names {was}, which is still in the file"), hint);
            continue;
        }
        let kube_name = item.get("node_name").and_then(Item::text).or(was).unwrap_or(name);
        let claims = [
            ("host", "host", super::node::host_key(item).map(|host| host.to_string())),
            ("name", "", Some(name.trim().to_owned())),
            ("former name", "was", was.map(str::to_owned)),
            (
                "Kubernetes name",
                "node_name",
                Some(KubeName::normalised(kube_name).map_or(kube_name.to_owned(), |name| name.to_string())),
            ),
        ];
        for (what, key, value) in claims.into_iter().filter_map(|(what, key, value)| Some((what, key, value?))) {
            if let Some(first) = taken.insert((what, value.clone()), name) {
                let message = format!("{first} and {name} have the same {what}, {value}");
                reader.problems.error(item.near(key).at, message, format!("each node needs a {what} of its own"));
                break;
            }
        }
    }
}

pub fn check_servers_match(nodes: &[(Node, Declared)], reader: &mut Reader<'_>) {
    let is_set_up = |node: &Node| !node.rendered.configuration.documents.is_empty();
    let mut servers = nodes.iter().filter(|(node, _)| node.identity.role == Role::Server && is_set_up(node));
    let Some((first, first_declared)) = servers.next() else { return };
    for (node, declared) in servers {
        for binding in [Binding::Shared, Binding::FixedForCluster] {
            for key in first.rendered.configuration.differing(&node.rendered.configuration, binding) {
                let set_at = |declared: &Declared| Some(declared.item.get("k3s")?.get(key)?.at);
                reader.problems.error(
                    set_at(declared).or(set_at(first_declared)).unwrap_or(declared.item.at),
                    format!("`{key}` differs between {} and {}", first.identity.name, node.identity.name),
                    "it must be the same on all servers: set it under [defaults.server]",
                );
            }
        }
    }
}

/// Kubernetes's policy on how far apart the releases of its parts may be.
pub fn check_skew(nodes: &[(Node, Declared)], reader: &mut Reader<'_>) {
    let servers = || nodes.iter().filter(|(node, _)| node.identity.role == Role::Server);
    let oldest = servers().min_by_key(|(node, _)| node.version);
    let Some(((oldest, held_back), newest)) = oldest.zip(servers().map(|(node, _)| node.version).max()) else { return };
    for (node, declared) in nodes {
        let most = if node.identity.role == Role::Server { 1 } else { 3 };
        if newest.minors_after(node.version) > most {
            let message = format!("{} is too far behind the servers' {newest}", node.version);
            let hint = format!(
                "a {} may be at most {} behind",
                node.identity.role,
                words::count(most as usize, "minor version")
            );
            reader.problems.error(declared.item.near("version").at, message, hint);
        } else if node.identity.role == Role::Agent && node.version > oldest.version {
            let message = format!("agents would be newer than the server {}", oldest.identity.name);
            let hint = format!("hold them back too: `version = \"{}\"` under [defaults.agent]", oldest.version);
            reader.problems.error(held_back.item.near("version").at, message, hint);
        }
    }
}
