//! Turns the cluster file into [`Desired`], reporting every mistake on the way.

mod address;
mod cluster;
mod host;
mod labels;
mod machine;
mod manifests;
mod node;
mod reader;
mod roster;
mod stacks;
mod talos;
mod tuning;
mod upkeep;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub(crate) use self::machine::availability_warnings;
use self::reader::Reader;
use self::roster::{Declared, Roster};
pub use self::stacks::overlay;
pub use self::talos::Flavour;
pub use self::upkeep::duration;
use crate::desired::{Cluster, Desired, Node, Settings, Setup};
use crate::document::Binding;
use crate::names::{KubeName, ProviderName, Role};
use crate::plan::Goal;
use crate::problem::{Problems, Severity};
use crate::provision::{MachineSettings, Provision};
use crate::request::Request;
use crate::secret::FingerprintKey;
use crate::spec::tree::Item;
use crate::spec::{self, Source};
use crate::stacks::Chart;

/// The half of a distribution that needs no machine: it makes files and ports out of settings.
pub trait Distribution: Send + Sync {
    /// What is wrong with these settings for a node of this role, or of any if the role is itself a mistake.
    fn check(&self, role: Option<Role>, settings: &Settings) -> Vec<SettingError>;

    /// Is given only settings that passed [`check`](Self::check). `of_server` are any server's,
    /// some of which bear on every node.
    fn set_up(&self, cluster: &Cluster, node: &Node, of_server: &Settings) -> Result<Setup, SettingError>;

    /// The objects that have the cluster install a chart.
    fn chart(&self, cluster: &Cluster, chart: &Chart) -> Result<Vec<serde_json::Value>, SettingError>;

    /// Why it cannot do what a command asks for.
    fn objection(&self, _: Goal, _: &Request) -> Option<&'static str> {
        None
    }

    /// The key of all its fingerprints.
    fn key(&self) -> &FingerprintKey;
}

/// The half of the machine providers that needs no machine.
pub trait Providers {
    /// The JSON Schema of a provider's settings. Absent if it cannot be asked.
    fn schema(&self, provider: &ProviderName) -> Option<serde_json::Value>;

    /// Is given settings that fit the schema.
    fn provision(
        &self,
        provider: &ProviderName,
        settings: MachineSettings,
        circumstances: Circumstances,
    ) -> Result<Provision, Vec<SettingError>>;
}

/// What a provider may base its defaults on.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances {
    /// The cluster also has machines that this provider does not make.
    pub is_mixed: bool,
    pub on_tailnet: bool,
}

#[derive(Debug)]
pub struct SettingError {
    pub key: String,
    pub message: String,
    pub hint: String,
}

impl SettingError {
    /// `key` is empty if no one key is at fault.
    pub fn new(key: &str, message: impl Into<String>, hint: impl Into<String>) -> Self {
        SettingError { key: key.into(), message: message.into(), hint: hint.into() }
    }

    pub fn lacking_secret(key: &str, secret: &str, cause: &str) -> Self {
        Self::new(
            key,
            format!("{secret} is not to be had: {cause}"),
            "provide it, or work offline with --simulate or --against",
        )
    }
}

/// Reads and resolves a cluster file. There is no result if any problem is an error.
pub fn resolve(
    source: &dyn Source,
    file_name: &Path,
    distributions: &dyn Fn(Flavour) -> Arc<dyn Distribution>,
    providers: &dyn Providers,
) -> (Option<Desired>, Problems) {
    let mut problems = Problems::default();
    let desired = spec::load(source, file_name, &mut problems)
        .and_then(|root| resolve_tree(&root, distributions, providers, &mut Reader::new(&mut problems, source)));
    (desired.filter(|_| problems.errors() == 0), problems)
}

fn resolve_tree(
    root: &Item,
    distributions: &dyn Fn(Flavour) -> Arc<dyn Distribution>,
    providers: &dyn Providers,
    reader: &mut Reader<'_>,
) -> Option<Desired> {
    let flavour = Flavour::of(root, reader);
    let (cluster, distribution) = (cluster::cluster(root, flavour, reader), distributions(flavour));
    let roster = Roster::of(root, reader);
    let mut declared: Vec<Declared> = roster.declared().collect();
    declared.sort_by_key(|declared| declared.item.at);
    check_unique(&declared, reader);
    let number_of = |role| declared.iter().filter(|it| it.role == role).map(|it| it.count.unwrap_or(1)).sum::<usize>();
    if number_of(None) == 0 {
        check_server_count(root, number_of(Some(Role::Server)), reader);
    }
    let rollout = upkeep::rollout(root, number_of(Some(Role::Agent)), reader);

    declared.sort_by_key(|declared| declared.role != Some(Role::Server));
    let context = node::Context {
        flavour,
        cluster: cluster.as_ref(),
        fleet: machine::Fleet::new(providers, &declared),
        distribution: distribution.as_ref(),
    };
    let mut nodes: Vec<(Node, Declared)> = Vec::with_capacity(declared.len());
    for declared in declared {
        let node = node::node(&declared, &context, nodes.first().map(|(node, _)| &node.settings), reader);
        // A node that is left out would be wiped.
        if node.is_none() && reader.problems.errors() == 0 {
            reader.problems.error(
                declared.item.at,
                format!("node {} cannot be read", declared.name),
                "check its `role` and `host`",
            );
        }
        nodes.extend(node.map(|node| (node, declared)));
    }
    check_servers_match(&nodes, reader);
    check_skew(&nodes, reader);
    let remediation = upkeep::remediation(root, reader);
    machine::check_networks(&nodes, reader);
    let server_settings = nodes.first().map(|(node, _)| node.settings.clone()).unwrap_or_default();
    let pools = nodes.extract_if(.., |(_, declared)| declared.count.is_some());
    let pools = pools.map(|(template, declared)| node::pool(template, &declared, reader)).collect();

    let artifacts = cluster::artifacts(root, reader);
    let stacks = stacks::stacks(root, cluster.as_ref(), distribution.as_ref(), reader);
    let default_credentials = [Role::Server, Role::Agent]
        .map(|role| (role, node::credentials(roster.defaults(role).get("ssh"), reader)))
        .into();
    let warnings = reader.problems.iter().filter(|problem| problem.severity == Severity::Warning);
    Some(Desired {
        cluster: cluster?,
        rollout,
        stacks,
        remediation,
        request: Default::default(),
        remedy: None,
        surge: None,
        artifacts,
        nodes: nodes.into_iter().map(|(node, _)| (node.identity.name.clone(), node)).collect(),
        default_credentials,
        warnings: warnings.map(|problem| format!("{}; {}", problem.message, problem.hint)).collect(),
        pools,
        distribution,
        server_settings,
    })
}

fn check_server_count(root: &Item, servers: usize, reader: &mut Reader<'_>) {
    let at = root.get("nodes").or(root.get("pools")).unwrap_or(root).at;
    if servers == 0 {
        reader.problems.error(at, "the cluster has no server", "give one node, or three, `role = \"server\"`");
    } else if servers.is_multiple_of(2) {
        let message = format!("{servers} servers survive no more failures than {} would", servers - 1);
        reader.problems.warning(at, message, "use an odd number of servers, not an even one");
    }
}

/// Works on what is written, so that a clash is reported even for a node with other mistakes.
fn check_unique(nodes: &[Declared], reader: &mut Reader<'_>) {
    let mut taken = BTreeMap::new();
    for Declared { name, item, .. } in nodes {
        let kube_name = item.get("node_name").and_then(Item::text).unwrap_or(name);
        let claims = [
            ("host", "host", node::host_key(item).map(|host| host.to_string())),
            ("name", "", Some(name.trim().to_owned())),
            (
                "Kubernetes name",
                "node_name",
                Some(KubeName::normalised(kube_name).map_or(kube_name.to_owned(), |it| it.to_string())),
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

/// Kubernetes's policy on how far apart the releases of its parts may be.
fn check_skew(nodes: &[(Node, Declared)], reader: &mut Reader<'_>) {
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
                crate::words::count(most as usize, "minor version")
            );
            reader.problems.error(declared.item.near("version").at, message, hint);
        } else if node.identity.role == Role::Agent && node.version > oldest.version {
            let message = format!("agents would be newer than the server {}", oldest.identity.name);
            let hint = format!("hold them back too: `version = \"{}\"` under [defaults.agent]", oldest.version);
            reader.problems.error(held_back.item.near("version").at, message, hint);
        }
    }
}
