//! Which machines are made anew although their nodes stay, and the extra server that covers for them.

use std::fmt;
use std::sync::Arc;

use super::Desired;
use crate::config::{Config, Node, Nodes, POOL_LABEL, Remediation};
use crate::observed::{ClusterView, Observed, Outage, Service};
use crate::types::machine::State;
use crate::types::names::{NodeName, Role, ServerPart};

/// A machine and a node cannot share their name with their successor, so a stand-in joins first.
const SURGE: &str = "surge-server";

/// A replacement that worked for this long starts the count of retries again.
const PROVEN_SECONDS: u64 = 3600;

/// Why a node gets a new machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplaceReason<'a> {
    Setting(&'a str),
    Asked,
    /// With how many times in a row, this one included.
    Unhealthy(u32),
}

impl fmt::Display for ReplaceReason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ReplaceReason::Setting(key) => write!(f, "`{key}`"),
            ReplaceReason::Asked => f.write_str("`--replace`"),
            ReplaceReason::Unhealthy(_) => f.write_str("`[remediation]`"),
        }
    }
}

impl Config {
    /// The server that would cover for those among `nodes`, if a provider could make one.
    pub(crate) fn surge_server(&self, nodes: &Nodes) -> Option<Node> {
        let name: NodeName = SURGE.parse().ok().filter(|name| !nodes.contains_key(name))?;
        let all = || nodes.values().filter(|node| node.identity.role == Role::Server);
        // A spare machine would have another address than the one that the file declares, or that a server's own patch may.
        let is_tied = |node: &Node| {
            let texts = |node: &'_ Node| Vec::from_iter(node.talos.patches.iter().map(|patch| patch.text.clone()));
            let is_shared =
                node.talos.patches.is_empty() || all().filter(|other| texts(other) == texts(node)).count() > 1;
            let has_address = node.addressing.as_ref().is_some_and(|own| own.explicit().is_some());
            node.is_scarce() && (has_address || node.talos.config.is_some() || !is_shared)
        };
        let mut servers = all().filter(|node| !node.skip && !is_tied(node));
        let (model, spec) = servers.find_map(|server| Some((server, server.machine_spec.as_ref()?.for_surge()?)))?;
        // As a whole server, it covers for either half.
        let mut model = model.clone();
        if model.is_scarce() {
            model.attachment = None;
        }
        if model.identity.only.take() == Some(ServerPart::Etcd) {
            model.needs.extend(self.distribution.needs_of_api_server(&self.cluster));
        }
        let mut server = self.sibling(&model, name, None)?;
        server.machine_spec = Some(spec);
        server.labels.remove(POOL_LABEL);
        server.protect = false;
        Some(server)
    }
}

impl Desired {
    pub fn replace_reason<'a>(&self, node: &'a Node, observed: &Observed) -> Option<ReplaceReason<'a>> {
        let existing = observed.instances.get(&node.host).zip(node.machine_spec.as_ref());
        let forced = existing.and_then(|(existing, wanted)| wanted.forces_replacement(&existing.settings));
        let remedy = self.remedy.as_ref().filter(|(name, _)| *name == node.identity.name);
        let name = &node.identity.name;
        let is_asked = self.options.replace.contains(name) && !self.options.served.contains(name);
        forced
            .map(ReplaceReason::Setting)
            .or(is_asked.then_some(ReplaceReason::Asked))
            .or(remedy.map(|(_, attempt)| ReplaceReason::Unhealthy(*attempt)))
    }

    /// The node that remediation gives a new machine.
    pub fn remedied(&self) -> Option<&Node> {
        self.nodes.get(&self.remedy.as_ref()?.0)
    }

    pub(super) fn with_replacements(mut self, config: &Config, observed: &Observed) -> Self {
        let view = observed.cluster.known();
        if let Some((policy, view)) = config.remediation.zip(view) {
            self.choose_remedy(policy, observed, view);
        }
        let surge = config.surge_server(&self.nodes).filter(|surge| match view {
            Some(view) => {
                let has_machine = observed.has_spare || observed.instances.contains_key(&surge.host);
                (has_machine || !surge.is_scarce()) && self.needs_cover(surge, observed, view)
            }
            // It may hold a vote that the others need to start.
            None => observed.instances.contains_key(&surge.host),
        });
        if let Some(surge) = surge {
            self.surge = Some(surge.identity.name.clone());
            Arc::make_mut(&mut self.nodes).insert(surge.identity.name.clone(), surge);
        }
        self
    }

    fn needs_cover(&self, surge: &Node, observed: &Observed, view: &ClusterView) -> bool {
        let is_replaced = |server: &Node| {
            server.machine_spec.is_some()
                && !server.skip
                && server.is_selected_by(&self.options)
                && self.replace_reason(server, observed).is_some()
                && view.is_up(&server.identity)
                && view.records.get(&server.identity.name).is_some_and(|record| !record.protect)
        };
        view.members.iter().all(|member| member.healthy || member.node.as_ref() == Some(&surge.identity.kube_name))
            && self.with_role(Role::Server).any(is_replaced)
    }

    /// Picks the one node that has been unhealthy longest, unless another is still on its way back.
    fn choose_remedy(&mut self, policy: Remediation, observed: &Observed, view: &ClusterView) {
        let made = || self.nodes.values().filter(|node| node.machine_spec.is_some() && !node.skip);
        let is_under_way = |node: &Node| {
            view.records.contains_key(&node.identity.name) && !view.nodes.contains_key(&node.identity.kube_name)
        };
        if made().any(is_under_way) {
            return;
        }
        let mut unhealthy: Vec<(&Node, Outage)> = made()
            .filter(|node| !needs_only_starting(node, self, observed))
            .filter_map(|node| Some((node, view.nodes.get(&node.identity.kube_name)?.outage?)))
            .filter(|(_, outage)| outage.seconds >= policy.after.as_secs())
            .collect();
        unhealthy.sort_by_key(|(_, outage)| std::cmp::Reverse(outage.seconds));

        let (mut remedy, mut warnings) = (None, Vec::new());
        for (node, outage) in unhealthy {
            let name = &node.identity.name;
            let Some(record) = view.records.get(name) else { continue };
            let tried = if outage.after_seconds < PROVEN_SECONDS { record.replacements } else { 0 };
            let mut others =
                view.members.iter().filter(|member| member.node.as_ref() != Some(&node.identity.kube_name));
            let objection = if record.protect {
                "it is protected".into()
            } else if tried > policy.max_retries {
                format!("{tried} new machines in a row have failed; look into it, or use --replace")
            } else if node.identity.runs_etcd() && !others.all(|member| member.healthy) {
                "another server is down too".into()
            } else {
                remedy.get_or_insert((name.clone(), tried + 1));
                continue;
            };
            warnings.push(format!("{name} is unhealthy, and is not replaced: {objection}"));
        }
        self.remedy = remedy;
        self.warnings.extend(warnings);
    }
}

fn needs_only_starting(node: &Node, desired: &Desired, observed: &Observed) -> bool {
    let installed = observed.installation_at(&node.host, &desired.cluster.name);
    observed.instances.get(&node.host).is_none_or(|instance| instance.state == State::Stopped)
        || installed.is_some_and(|installation| installation.service == Service::Stopped)
}
