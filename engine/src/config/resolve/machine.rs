//! A node's provider and its settings, and whether the machines could work as one cluster.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use super::reader::Reader;
use super::roster::Declared;
use crate::config::cluster::Cluster;
use crate::config::load::shape;
use crate::config::load::tree::Item;
use crate::config::node::{Node, ZONE_LABEL};
use crate::config::provider::{AccessBySite, AccessKey, ProviderContext, Providers};
use crate::types::machine::{MachineSpec, ProviderAccess, StaticAddresses};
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
    boots_from_data: bool,
}

impl<'a> Fleet<'a> {
    pub fn new(providers: &'a dyn Providers, declared: &[Declared], boots_from_data: bool) -> Self {
        Fleet { providers, in_use: declared.iter().map(|node| provider_of(&node.item)).collect(), boots_from_data }
    }

    /// A table under a node is its provider's, by that provider's name. Any other is a mistake.
    pub fn check_tables(&self, declared: &Declared, reader: &mut Reader<'_>) {
        let own = provider_of(&declared.item);
        for (key, table) in shape::provider_tables(&declared.item) {
            let is_for = |provider: &Option<ProviderName>| provider.as_ref().is_some_and(|name| name.as_str() == key);
            // A provider's credentials stay in the defaults until its last machine has been deleted.
            let is_needed = || self.in_use.iter().any(is_for) || table.entries().any(|(_, item)| names_secret(item));
            if !is_for(&own) && (declared.own_keys.contains(key) || !is_needed()) {
                let hint = shape::nearest_node_key(key)
                    .map_or(format!("remove it, or set `provider = \"{key}\"`"), |key| {
                        format!("did you mean `{key}`?")
                    });
                reader.problems.error(table.at, format!("unknown key `{key}`"), hint);
            }
        }
    }

    /// The provider's table of a node, less what does not fit its schema.
    fn table(&self, provider: &ProviderName, item: &Item, reader: &mut Reader<'_>) -> Item {
        let mut table = item.table_at(provider.as_str());
        let schema = self.providers.schema(provider).unwrap_or_else(shape::any_table);
        shape::visit(&mut table, &schema, provider.as_str(), reader.problems);
        table
    }

    pub fn machine_spec(
        &self,
        provider: &ProviderName,
        declared: &Declared,
        on_tailnet: bool,
        reader: &mut Reader<'_>,
    ) -> MachineSpec {
        let table = self.table(provider, &declared.item, reader);
        let context = ProviderContext {
            is_mixed: self.in_use.len() > 1,
            on_tailnet,
            boots_from_data: self.boots_from_data,
            count: declared.count,
        };
        let mut spec = self.providers.machine_spec(provider, reader.typed(&table), context).unwrap_or_else(|errors| {
            errors
                .into_iter()
                .for_each(|error| reader.problems.error(table.near(&error.key).at, error.message, error.hint));
            MachineSpec::default()
        });
        self.providers.access_keys(provider).iter().for_each(|(key, _)| _ = spec.settings.remove(key));
        spec
    }

    /// Absent if the provider has no access keys, or its table has a mistake.
    fn access_in(&self, provider: &ProviderName, item: &Item, reader: &mut Reader<'_>) -> Option<ProviderAccess> {
        let keys = Some(self.providers.access_keys(provider)).filter(|keys| !keys.is_empty())?;
        let (table, mut access) = (self.table(provider, item, reader), ProviderAccess::default());
        if table.has_rejected_entry() {
            return None;
        }
        for (key, kind) in keys {
            let Some(written) = table.get(&key) else { continue };
            let text = written.text().map(|text| text.trim().to_owned());
            match kind {
                AccessKey::Text => access.values.extend(text.map(|text| (key, text))),
                AccessKey::File => {
                    access.values.extend(reader.file(&table, &key, text).map(|text| (key, text.to_string())));
                }
                AccessKey::Secret => {
                    let secret = reader.typed::<Option<_>>(written).filter(|_| !written.has_rejected_entry());
                    access.secrets.extend(secret.and_then(|secret| Some((key, reader.secret(written, secret)?))));
                }
            }
        }
        Some(access)
    }

    /// A site is asked once for all its machines, so its nodes must agree on how to reach it.
    pub fn access(&self, nodes: &[(Node, Declared)], defaults: [&Item; 2], reader: &mut Reader<'_>) -> AccessBySite {
        let mut all = AccessBySite::default();
        for (node, declared) in nodes {
            let Some(site) = node.connection.place.instance().map(|instance| &instance.site) else { continue };
            let Some(access) = self.access_in(&site.provider, &declared.item, reader) else { continue };
            if *all.sites.entry(site.clone()).or_insert_with(|| access.clone()) != access {
                reader.problems.error(
                    declared.item.near(site.provider.as_str()).at,
                    format!("{} reaches {} in another way than the nodes before it", declared.name, site.provider),
                    format!("give its address and credentials once, under [defaults.{}]", site.provider),
                );
            }
        }
        for item in defaults {
            let tables =
                shape::provider_tables(item).filter(|(_, table)| table.entries().any(|(_, item)| names_secret(item)));
            for provider in tables.filter_map(|(key, _)| key.parse::<ProviderName>().ok()) {
                all.defaults.extend(self.access_in(&provider, item, reader).map(|access| (provider, access)));
            }
        }
        all
    }
}

fn names_secret(item: &Item) -> bool {
    ["env", "file", "command", "sops"].into_iter().any(|source| item.get(source).is_some())
}

/// Puts a node that has no zone into the one that its provider gives.
pub fn take_zone(node: &mut Node) {
    let given = node.machine_spec.as_ref().and_then(|spec| spec.zone.clone());
    if let Some(zone) = given.filter(|_| !node.labels.contains_key(ZONE_LABEL)) {
        node.labels.insert(ZONE_LABEL.into(), zone.to_string());
        node.zone = Some(zone);
    }
}

/// No two machines may be given one static address, and none the cluster's own.
pub fn check_addresses(nodes: &[(Node, Declared)], cluster: Option<&Cluster>, reader: &mut Reader<'_>) {
    let mut ranges: Vec<(StaticAddresses, &Declared)> =
        nodes.iter().filter_map(|(node, declared)| Some((node.machine_spec.as_ref()?.addresses?, declared))).collect();
    if ranges.is_empty() {
        return;
    }
    ranges.sort_by_key(|(range, _)| range.first);
    let hosts = nodes.iter().filter_map(|(node, declared)| {
        Some((node.connection.place.native()?.host.as_str().parse().ok()?, format!("the address of {}", declared.name)))
    });
    let vip = cluster.and_then(|cluster| cluster.vip).map(|vip| (vip.address, "`vip`".to_owned()));
    let taken: Vec<(Ipv4Addr, String)> = hosts.chain(vip).collect();
    let surges: BTreeSet<Ipv4Addr> = ranges.iter().filter_map(|(range, _)| range.surge).collect();
    for (position, (range, declared)) in ranges.iter().enumerate() {
        let former = ranges[..position].last().filter(|(former, _)| former.contains(range.first));
        let mut internal = cluster.into_iter().flat_map(|cluster| cluster.network.internal());
        let clash = former
            .map(|(_, other)| (range.first, format!("an address of {}", other.name)))
            .or_else(|| taken.iter().find(|(other, _)| range.contains(*other) || range.surge == Some(*other)).cloned())
            .or_else(|| {
                surges.iter().find(|surge| range.contains(**surge)).map(|surge| (*surge, "`surge_address`".into()))
            })
            .or_else(|| {
                let (key, _) = internal.find(|(_, network)| network.contains(&std::net::IpAddr::from(range.first)))?;
                Some((range.first, format!("inside `{key}`")))
            });
        if let Some((address, what)) = clash {
            let provider = provider_of(&declared.item).map(|name| name.to_string()).unwrap_or_default();
            reader.problems.error(
                declared.item.near(&provider).near(StaticAddresses::KEY).at,
                format!("{} is given {address}, which is also {what}", declared.name),
                "give each machine an address that nothing else has",
            );
        }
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
