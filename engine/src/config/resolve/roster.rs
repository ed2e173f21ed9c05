//! Lists the nodes that `[nodes]` and `[pools]` declare, each with its defaults merged in.

use super::reader::Reader;
use crate::config::load::tree::{Item, Value};
use crate::config::node::POOL_LABEL;
use crate::types::destination::Destination;
use crate::types::names::Role;

const MAX_NODES: usize = 20_000;

/// One node, before its values are checked.
pub struct Declared {
    pub name: String,
    pub role: Option<Role>,
    pub item: Item,
    /// The keys that it or its pool sets, as opposed to the defaults.
    pub own_keys: Vec<String>,
    /// Present if it stands for all the members of a pool with a `count`.
    pub count: Option<usize>,
}

pub struct Roster {
    common: Item,
    server: Item,
    agent: Item,
    /// Each node's name and own settings, its pool's included.
    own: Vec<(String, Item)>,
}

impl Roster {
    pub fn of(root: &Item, reader: &mut Reader<'_>) -> Self {
        let defaults = root.get("defaults").cloned().unwrap_or(Item::table(root.at));
        let common = without_was(&defaults.without(&["server", "agent"]), reader);
        let [server, agent] = [Role::Server, Role::Agent].map(|role| {
            let mut merged = common.clone();
            if let Some(specific) = defaults.get(role.as_str()) {
                if let Some(item) = specific.get("role") {
                    reader.problems.error(item.at, format!("[defaults.{role}] cannot set `role`"), "remove it");
                }
                merged.overlay_node(without_was(&specific.without(&["role"]), reader));
            }
            merged
        });

        let entries = |key| root.get(key).into_iter().flat_map(Item::entries).filter(|(_, item)| is_table(item));
        let mut own: Vec<_> = entries("nodes").map(|(name, item)| (name.clone(), item.clone())).collect();
        let size = |pool: &Item| {
            pool.get("hosts").map_or(0, |hosts| hosts.elements().len() + hosts.entries().count())
                + pool.get("count").and_then(count_in).unwrap_or(0).min(MAX_NODES + 1)
        };
        if own.len() + entries("pools").map(|(_, pool)| size(pool)).sum::<usize>() > MAX_NODES {
            reader.problems.error(root.at, format!("the file has more than {MAX_NODES} nodes"), "split the cluster");
            own.truncate(1);
        } else {
            own.extend(entries("pools").flat_map(|(name, pool)| members(name, pool, reader)));
        }
        Roster { common, server, agent, own }
    }

    pub fn defaults(&self, role: Role) -> &Item {
        match role {
            Role::Server => &self.server,
            Role::Agent => &self.agent,
        }
    }

    /// Hands out the nodes, and keeps the defaults.
    pub fn take_declared(&mut self) -> Vec<Declared> {
        std::mem::take(&mut self.own).into_iter().map(|(name, own)| self.declare(name, own)).collect()
    }

    fn declare(&self, name: String, own: Item) -> Declared {
        let role = own.get("role").or(self.common.get("role")).and_then(Item::text);
        let role = role.and_then(|text| text.trim().parse().ok());
        let count = own.get("count").and_then(count_in);
        let own_keys = own.entries().map(|(key, _)| key.clone()).collect();
        let mut item = role.map_or(&self.common, |role| self.defaults(role)).clone();
        item.overlay_node(own);
        Declared { name, role, item, own_keys, count }
    }
}

/// For a table that several nodes share.
fn without_was(shared: &Item, reader: &mut Reader<'_>) -> Item {
    if let Some(was) = shared.get("was") {
        let hint = "put it under [nodes.NAME] or [pools.POOL.hosts.NAME]";
        reader.problems.error(was.at, "`was` is the former name of one node, so nodes cannot share it", hint);
    }
    shared.without(&["was"])
}

fn count_in(item: &Item) -> Option<usize> {
    if let Value::Integer(count) = item.value { count.try_into().ok() } else { None }
}

fn is_table(item: &Item) -> bool {
    matches!(item.value, Value::Table(_))
}

fn members(pool_name: &str, pool: &Item, reader: &mut Reader<'_>) -> Vec<(String, Item)> {
    let label = Item {
        at: pool.at,
        value: Value::Table(
            [(POOL_LABEL.to_owned(), Item { at: pool.at, value: Value::Text(pool_name.trim().into()) })].into(),
        ),
    };
    let mut shared = Item { at: pool.at, value: Value::Table([("labels".to_owned(), label)].into()) };
    shared.overlay_node(without_was(&pool.without(&["hosts"]), reader));
    match (pool.get("count"), pool.get("hosts"), pool.get("zones")) {
        (Some(count), None, _) if count_in(count).is_some() => return vec![(pool_name.to_owned(), shared)],
        (Some(Item { value: Value::Rejected, .. }), ..) => return Vec::new(),
        (Some(count), hosts, _) => {
            let (message, hint) = if hosts.is_some() {
                ("a pool has `count` or `hosts`, not both", "remove one")
            } else {
                ("`count` is not a number from 0 up", "write one")
            };
            reader.problems.error(count.at, message, hint);
            return Vec::new();
        }
        (None, _, Some(zones)) => {
            reader.problems.error(zones.at, "`zones` needs `count`", "give each host a `zone` instead")
        }
        (None, _, None) => {}
    }
    if let Some(without) = pool.get("without") {
        reader.problems.error(without.at, "`without` needs `count`", "take the host out of `hosts` instead");
    }
    if let Some(host) = pool.get("host") {
        reader.problems.error(host.at, "a pool has `hosts`, not `host`", "write `hosts = [\"192.0.2.21\"]`");
        return Vec::new();
    }
    let Some(hosts) = pool.get("hosts") else {
        reader.problems.error(
            pool.at,
            format!("pool {pool_name} has no `hosts`"),
            "add `hosts = [\"192.0.2.21\"]`, or a `provider` and a `count`",
        );
        return Vec::new();
    };
    let listed = hosts.elements().iter().filter_map(|host| {
        let destination: Destination = reader.parse(host, "host", host.text()?, str::parse)?;
        let own = Item { at: host.at, value: Value::Table([("host".to_owned(), host.clone())].into()) };
        Some((name_by_host(pool_name, &destination), own))
    });
    let named = hosts.entries().filter(|(_, own)| is_table(own)).map(|(name, own)| (name.clone(), own.clone()));

    listed
        .chain(named)
        .map(|(name, own)| {
            let mut item = shared.clone();
            item.overlay_node(own);
            (name, item)
        })
        .collect()
}

/// By host and never by position, so that editing the list renames no other node.
fn name_by_host(pool: &str, destination: &Destination) -> String {
    let key = destination.key();
    let parts = key.as_str().split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
    std::iter::once(pool.trim()).chain(parts).collect::<Vec<_>>().join("-")
}
