//! A cluster file, and the edits that a scenario makes to it.

use std::collections::BTreeMap;

use crate::support::node;

#[derive(Clone, Debug)]
pub enum Edit {
    Upgrade,
    ChangeSetting,
    AddServer,
    AddAgent,
    Remove(usize),
    Move(usize),
    /// An agent's machine is reinstalled, and gets a node of another name.
    ReuseAgentHost(usize),
}

#[derive(Clone)]
pub struct ClusterFile {
    /// Each node's host.
    pub nodes: BTreeMap<String, String>,
    /// A server that no edit touches, since a fresh clone has no other way to find the cluster.
    pub fixed_server: String,
    max_unavailable: usize,
    minor: usize,
    has_setting: bool,
}

pub fn is_server(name: &str) -> bool {
    name.starts_with("cp")
}

impl ClusterFile {
    pub fn new(servers: usize, agents: usize, max_unavailable: usize) -> Self {
        let names = (1..=servers).map(|number| format!("cp-{number}"));
        let names = names.chain((1..=agents).map(|number| format!("w-{number}")));
        let nodes = names.map(|name| (name.clone(), format!("{name}.test"))).collect();
        ClusterFile { nodes, fixed_server: format!("cp-{servers}"), max_unavailable, minor: 33, has_setting: false }
    }

    pub fn text(&self) -> String {
        let nodes: String = self.nodes.iter().map(|(name, host)| node(name, host, "")).collect();
        format!(
            "cluster = {{ name = \"shop\", version = \"v1.{}.1+k3s1\" }}\nrollout.max_unavailable = {}\n\
             defaults.k3s.debug = {}\n[nodes]\n{nodes}",
            self.minor, self.max_unavailable, self.has_setting
        )
    }

    /// Also returns the hosts that are reinstalled by hand.
    pub fn edited(&self, edits: &[Edit]) -> (Self, Vec<String>) {
        let (mut next, mut reinstalled) = (self.clone(), Vec::new());
        for (number, edit) in (7..).zip(edits) {
            let spare = format!("spare-{number}.test");
            let pick = |index: usize, with_servers: bool| {
                let names = next.nodes.keys().filter(|name| **name != self.fixed_server);
                let names: Vec<_> = names.filter(|name| with_servers || !is_server(name)).collect();
                index.checked_rem(names.len()).map(|index| names[index].clone())
            };
            match *edit {
                Edit::Upgrade => next.minor = self.minor + 1,
                Edit::ChangeSetting => next.has_setting = true,
                Edit::AddServer => _ = next.nodes.insert(format!("cp-{number}"), spare),
                Edit::AddAgent => _ = next.nodes.insert(format!("w-{number}"), spare),
                Edit::Remove(index) => _ = pick(index, true).map(|name| next.nodes.remove(&name)),
                Edit::Move(index) => _ = pick(index, true).map(|name| next.nodes.insert(name, spare)),
                Edit::ReuseAgentHost(index) => {
                    let Some(host) = pick(index, false).and_then(|name| next.nodes.remove(&name)) else { continue };
                    next.nodes.insert(format!("w-{number}"), host.clone());
                    reinstalled.push(host);
                }
            }
        }
        (next, reinstalled)
    }
}
