//! A node's provider and its settings, and whether the machines could work as one cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::reader::Reader;
use super::roster::Declared;
use super::{Circumstances, Providers};
use crate::desired::Node;
use crate::names::{ProviderName, Role};
use crate::need::Need;
use crate::provision::Provision;
use crate::spec;
use crate::spec::tree::Item;

/// Absent for a machine that is already there, and for a name that is reported elsewhere as wrong.
pub fn provider_of(item: &Item) -> Option<ProviderName> {
    let name = item.get("provider")?.text()?.trim().to_lowercase();
    name.parse().ok().filter(|_| name != "native")
}

/// What holds for the cluster as a whole.
pub struct Fleet<'a> {
    providers: &'a dyn Providers,
    in_use: BTreeSet<Option<ProviderName>>,
}

impl<'a> Fleet<'a> {
    pub fn new(providers: &'a dyn Providers, declared: &[Declared]) -> Self {
        Fleet { providers, in_use: declared.iter().map(|node| provider_of(&node.item)).collect() }
    }

    /// A table under a node is its provider's, by that provider's name. Any other is a mistake.
    pub fn check_tables(&self, declared: &Declared, reader: &mut Reader<'_>) {
        let own = provider_of(&declared.item);
        for (key, table) in spec::provider_tables(&declared.item) {
            let is_for = |provider: &Option<ProviderName>| provider.as_ref().is_some_and(|name| name.as_str() == key);
            if !is_for(&own) && (declared.own_keys.contains(key) || !self.in_use.iter().any(is_for)) {
                let hint = spec::nearest_node_key(key)
                    .map_or(format!("remove it, or set `provider = \"{key}\"`"), |key| {
                        format!("did you mean `{key}`?")
                    });
                reader.problems.error(table.at, format!("unknown key `{key}`"), hint);
            }
        }
    }

    pub fn provision(
        &self,
        provider: &ProviderName,
        item: &Item,
        on_tailnet: bool,
        reader: &mut Reader<'_>,
    ) -> Provision {
        let mut table = item.get(provider.as_str()).cloned().unwrap_or(Item::table(item.at));
        let schema = self.providers.schema(provider).unwrap_or_else(spec::any_table);
        spec::check_shape(&mut table, &schema, provider.as_str(), reader.problems);
        let circumstances = Circumstances { is_mixed: self.in_use.len() > 1, on_tailnet };
        self.providers.provision(provider, reader.typed(&table), circumstances).unwrap_or_else(|errors| {
            errors
                .into_iter()
                .for_each(|error| reader.problems.error(table.near(&error.key).at, error.message, error.hint));
            Provision::default()
        })
    }
}

/// A machine on a private network can form a cluster only with others on that same network.
pub fn check_networks(nodes: &[(Node, Declared)], reader: &mut Reader<'_>) {
    fn network(node: &Node) -> Option<(&String, String)> {
        let private =
            node.provision.as_ref()?.private_network.as_ref().filter(|_| !node.needs.contains(&Need::Tailnet))?;
        Some((private, node.reach.place.instance()?.site.key()))
    }
    let Some((declared, private)) = nodes.iter().find_map(|(node, declared)| Some((declared, network(node)?))) else {
        return;
    };
    if let Some((_, outside)) = nodes.iter().find(|(node, _)| network(node).as_ref() != Some(&private)) {
        let provider = provider_of(&declared.item).map(|name| name.to_string()).unwrap_or_default();
        reader.problems.error(
            declared.item.near(&provider).near("network").at,
            format!(
                "{} shares no network with {}: {} exists only on {}",
                declared.name, outside.name, private.0, private.1
            ),
            "put the machines on a bridged network, or all nodes on Tailscale",
        );
    }
}

/// Says so if losing one zone or one physical machine would cost the quorum of three or more servers.
pub fn availability_warnings<'a>(nodes: impl Iterator<Item = &'a Node>) -> Vec<String> {
    let servers: Vec<&Node> = nodes.filter(|node| node.identity.role == Role::Server).collect();
    let mut domains: BTreeMap<String, usize> = BTreeMap::new();
    for server in &servers {
        let site =
            server.reach.place.instance().filter(|_| server.provision.as_ref().is_some_and(|it| it.shares_hardware));
        let shared = server.zone.iter().map(|zone| format!("the zone {zone}")).chain(site.map(|it| it.site.key()));
        shared.for_each(|domain| *domains.entry(domain).or_default() += 1);
    }
    let fatal = domains.into_iter().filter(|(_, held)| servers.len() >= 3 && servers.len() - held <= servers.len() / 2);
    fatal
        .map(|(domain, held)| {
            format!("{domain} holds {held} of the {} servers, so losing it loses the quorum", servers.len())
        })
        .collect()
}
