//! Turns the cluster file into [`Config`], and goes on after a mistake where it can.

mod address;
mod api;
mod charts;
mod cluster;
mod consistency;
mod distribution;
mod host;
mod kubeadm;
mod labels;
mod machine;
mod manifests;
mod network;
mod node;
mod proxy;
mod reader;
mod registries;
mod review;
mod roster;
mod stacks;
mod talos;
mod tuning;
mod upkeep;
mod values;
mod vip;
mod written;

use std::path::Path;
use std::sync::Arc;

use self::distribution::KeyCheck;
use self::reader::Reader;
use self::roster::{Declared, Roster};
use super::Config;
use super::distribution::Distributions;
use super::load::tree::Item;
use super::load::{Source, load};
use super::node::Node;
use super::provider::Providers;
use crate::types::names::Role;
use crate::types::problem::{Problems, Severity};

pub use self::values::duration;
pub use self::written::{Entries, Written};

/// Reads and resolves a cluster file. There is no result if any problem is an error.
pub fn resolve(
    source: &dyn Source,
    file_name: &Path,
    distributions: &Distributions<'_>,
    providers: &dyn Providers,
) -> (Option<Config>, Problems) {
    let mut problems = Problems::default();
    let config = load(source, file_name, &mut problems)
        .and_then(|root| resolve_tree(&root, distributions, providers, &mut Reader::new(&mut problems, source)));
    (config.filter(|_| problems.errors() == 0), problems)
}

fn resolve_tree(
    root: &Item,
    distributions: &Distributions<'_>,
    providers: &dyn Providers,
    reader: &mut Reader<'_>,
) -> Option<Config> {
    let kind = distribution::kind(root, reader);
    let keys = KeyCheck::new(kind, distributions);
    keys.check_file(root, reader);
    let (cluster, distribution) = (cluster::cluster(root, kind, reader), distributions(kind));
    let mut roster = Roster::of(root, reader);
    let mut declared = roster.take_declared();
    declared.sort_by_key(|declared| declared.item.at);
    consistency::check_unique(&declared, reader);
    let number_of = |role| {
        declared
            .iter()
            .filter(|declaration| declaration.role == role)
            .map(|declaration| declaration.count.unwrap_or(1))
            .sum::<usize>()
    };
    if number_of(None) == 0 {
        consistency::check_server_count(root, &declared, reader);
    }
    let rollout = upkeep::rollout(root, number_of(Some(Role::Agent)), reader);

    declared.sort_by_key(|declared| declared.role != Some(Role::Server));
    let context = node::Context {
        kind,
        keys,
        cluster: cluster.as_ref(),
        fleet: machine::Fleet::new(providers, &declared, distribution.boots_from_data()),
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
    consistency::check_servers_match(&nodes, reader);
    consistency::check_skew(&nodes, reader);
    let remediation = upkeep::remediation(root, reader);
    machine::check_networks(&nodes, reader);
    machine::check_addresses(&nodes, cluster.as_ref(), reader);
    let provider_access =
        context.fleet.access(&nodes, [Role::Server, Role::Agent].map(|role| roster.defaults(role)), reader);
    let server_settings = nodes.first().map(|(node, _)| node.settings.clone()).unwrap_or_default();
    let stacks = stacks::stacks(root, cluster.as_ref(), distribution.as_ref(), reader);
    if let Some(cluster) = &cluster {
        review::cluster(root, cluster, &stacks, distribution.as_ref(), reader);
        for (node, declared) in &nodes {
            review::node([root, &declared.item], node, cluster, &stacks, distribution.as_ref(), reader);
            cluster.vip.into_iter().for_each(|address| vip::check_node(address, node, declared, reader));
        }
    }
    let pools = nodes.extract_if(.., |(_, declared)| declared.count.is_some());
    let pools = pools.map(|(template, declared)| node::pool(template, &declared, reader)).collect();

    let artifacts = cluster::artifacts(root, reader);
    let default_credentials = [Role::Server, Role::Agent]
        .map(|role| (role, node::credentials(roster.defaults(role).get("ssh"), reader)))
        .into();
    let warnings = reader.problems.iter().filter(|problem| problem.severity == Severity::Warning);
    Some(Config {
        cluster: cluster?,
        rollout,
        stacks,
        remediation,
        artifacts,
        nodes: Arc::new(nodes.into_iter().map(|(node, _)| (node.identity.name.clone(), node)).collect()),
        default_credentials,
        provider_access,
        warnings: warnings.map(|problem| format!("{}; {}", problem.message, problem.hint)).collect(),
        faults: reader.problems.faults(),
        pools,
        distribution,
        server_settings,
    })
}
