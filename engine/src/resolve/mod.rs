//! Turns the cluster file into [`Desired`], reporting every mistake on the way.

mod cluster;
mod labels;
mod node;
mod reader;
mod roster;

use std::collections::BTreeMap;
use std::path::Path;

use self::reader::Reader;
use self::roster::{Declared, Roster};
use crate::desired::{Cluster, Desired, Node, Settings, Setup};
use crate::document::Binding;
use crate::names::{Identity, Role};
use crate::problem::{Problems, Severity};
use crate::spec::tree::Item;
use crate::spec::{self, Source};

/// The half of a distribution that needs no machine: it makes files and ports out of settings.
pub trait Distribution {
    /// What is wrong with these settings for a node of this role, or of any if the role is itself a mistake.
    fn check(&self, role: Option<Role>, settings: &Settings) -> Vec<SettingError>;

    /// Is given only settings that passed [`check`](Self::check). `of_server` are any server's,
    /// some of which bear on every node.
    fn set_up(
        &self,
        cluster: &Cluster,
        node: &Identity,
        settings: &Settings,
        of_server: &Settings,
    ) -> Result<Setup, SettingError>;
}

#[derive(Debug)]
pub struct SettingError {
    pub key: String,
    pub message: String,
    pub hint: String,
}

/// Reads and resolves a cluster file. There is no result if any problem is an error.
pub fn resolve(source: &dyn Source, file_name: &Path, distribution: &dyn Distribution) -> (Option<Desired>, Problems) {
    let mut problems = Problems::default();
    let desired = spec::load(source, file_name, &mut problems)
        .and_then(|root| resolve_tree(&root, distribution, &mut Reader { problems: &mut problems }));
    (desired.filter(|_| problems.errors() == 0), problems)
}

fn resolve_tree(root: &Item, distribution: &dyn Distribution, reader: &mut Reader<'_>) -> Option<Desired> {
    let cluster = cluster::cluster(root, reader);
    let roster = Roster::of(root, reader);
    let mut nodes: Vec<(Node, Declared)> = Vec::new();
    let (mut servers, mut without_role) = (0, 0);
    let mut declared: Vec<Declared> = roster.declared().collect();
    declared.sort_by_key(|declared| declared.item.at);
    check_unique(&declared, reader);
    declared.sort_by_key(|declared| declared.role != Some(Role::Server));
    for declared in declared {
        match declared.role {
            Some(Role::Server) => servers += 1,
            Some(Role::Agent) => {}
            None => without_role += 1,
        }
        let first_server = nodes.first().map(|(node, _)| &node.settings);
        let node = node::node(&declared, cluster.as_ref(), first_server, distribution, reader);
        nodes.extend(node.map(|node| (node, declared)));
    }
    check_servers_match(&nodes, reader);

    let at = root.get("nodes").or(root.get("pools")).unwrap_or(root).at;
    if servers == 0 && without_role == 0 {
        reader.problems.error(at, "the cluster has no server", "give one node, or three, `role = \"server\"`");
    } else if servers % 2 == 0 && without_role == 0 {
        let message = format!("{servers} servers survive no more failures than {} would", servers - 1);
        reader.problems.warning(at, message, "use an odd number of servers, not an even one");
    }

    let agents = nodes.iter().filter(|(node, _)| node.identity.role == Role::Agent).count();
    let rollout = cluster::rollout(root, agents, reader);
    let artifacts = cluster::artifacts(root, reader);
    let default_credentials = [Role::Server, Role::Agent]
        .map(|role| (role, node::credentials(roster.defaults(role).get("ssh"), reader)))
        .into();
    let warnings = reader.problems.iter().filter(|problem| problem.severity == Severity::Warning);
    Some(Desired {
        cluster: cluster?,
        rollout,
        artifacts,
        nodes: nodes.into_iter().map(|(node, _)| (node.identity.name.clone(), node)).collect(),
        default_credentials,
        warnings: warnings.map(|problem| format!("{}; {}", problem.message, problem.hint)).collect(),
    })
}

/// Works on what is written, so that a clash is reported even for a node with other mistakes.
fn check_unique(nodes: &[Declared], reader: &mut Reader<'_>) {
    let mut taken = BTreeMap::new();
    for Declared { name, item, .. } in nodes {
        let kube_name = item.get("node_name").and_then(Item::text).unwrap_or(name);
        let claims = [
            ("host", "host", node::host_key(item).map(|host| host.to_string())),
            ("name", "", Some(name.trim().to_owned())),
            ("Kubernetes name", "node_name", Some(kube_name.trim().to_owned())),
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

fn check_servers_match(nodes: &[(Node, Declared)], reader: &mut Reader<'_>) {
    let is_set_up = |node: &Node| !node.setup.configuration.documents.is_empty();
    let mut servers = nodes.iter().filter(|(node, _)| node.identity.role == Role::Server && is_set_up(node));
    let Some((first, first_declared)) = servers.next() else { return };
    for (node, declared) in servers {
        for binding in [Binding::Shared, Binding::FixedForCluster] {
            for key in first.setup.configuration.differing(&node.setup.configuration, binding) {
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
