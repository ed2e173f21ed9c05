//! A node's provider and its settings, and whether the machines could work as one cluster.

use std::collections::BTreeSet;

use super::reader::Reader;
use super::roster::Declared;
use crate::config::load::shape;
use crate::config::load::tree::Item;
use crate::config::node::Node;
use crate::config::provider::{ProviderContext, Providers};
use crate::types::machine::MachineSpec;
use crate::types::names::ProviderName;
use crate::types::requirement::HostRequirement;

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
        for (key, table) in shape::provider_tables(&declared.item) {
            let is_for = |provider: &Option<ProviderName>| provider.as_ref().is_some_and(|name| name.as_str() == key);
            if !is_for(&own) && (declared.own_keys.contains(key) || !self.in_use.iter().any(is_for)) {
                let hint = shape::nearest_node_key(key)
                    .map_or(format!("remove it, or set `provider = \"{key}\"`"), |key| {
                        format!("did you mean `{key}`?")
                    });
                reader.problems.error(table.at, format!("unknown key `{key}`"), hint);
            }
        }
    }

    pub fn machine_spec(
        &self,
        provider: &ProviderName,
        item: &Item,
        on_tailnet: bool,
        reader: &mut Reader<'_>,
    ) -> MachineSpec {
        let mut table = item.get(provider.as_str()).cloned().unwrap_or(Item::table(item.at));
        let schema = self.providers.schema(provider).unwrap_or_else(shape::any_table);
        shape::visit(&mut table, &schema, provider.as_str(), reader.problems);
        let context = ProviderContext { is_mixed: self.in_use.len() > 1, on_tailnet };
        self.providers.machine_spec(provider, reader.typed(&table), context).unwrap_or_else(|errors| {
            errors
                .into_iter()
                .for_each(|error| reader.problems.error(table.near(&error.key).at, error.message, error.hint));
            MachineSpec::default()
        })
    }
}

/// A machine on a private network can form a cluster only with others on that same network.
pub fn check_networks(nodes: &[(Node, Declared)], reader: &mut Reader<'_>) {
    fn network(node: &Node) -> Option<(&String, String)> {
        let private = node
            .machine_spec
            .as_ref()?
            .private_network
            .as_ref()
            .filter(|_| !node.needs.contains(&HostRequirement::Tailnet))?;
        Some((private, node.connection.place.instance()?.site.key()))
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
