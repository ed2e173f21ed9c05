//! Decides which machines make up each pool that has a `count`. That depends on which already exist.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::{Config, Node, Nodes, POOL_LABEL, Pool, ZONE_LABEL};
use crate::observed::{ClusterView, Observed};
use crate::types::connection::Place;
use crate::types::machine::{Instance, MachineStatus};
use crate::types::names::{HostKey, NodeName, Zone};

/// Each member's number, and its zone if it has one already.
type Members = BTreeMap<usize, Option<Zone>>;

impl Pool {
    fn name_of(&self, number: usize) -> Option<NodeName> {
        format!("{}-{number}", self.name).parse().ok()
    }

    fn gives_up(&self, number: usize) -> bool {
        !self.without.is_empty() && self.name_of(number).is_some_and(|name| self.without.contains(&name))
    }

    fn member(&self, number: usize, zone: Option<&Zone>, config: &Config) -> Option<Node> {
        let mut member = config.sibling(&self.template, self.name_of(number)?, zone)?;
        member.machine_spec = member.machine_spec.map(|spec| spec.for_member(number));
        Some(member)
    }

    fn existing(
        &self,
        config: &Config,
        instances: &BTreeMap<HostKey, MachineStatus>,
        view: Option<&ClusterView>,
    ) -> Members {
        let site = self.template.connection.place.instance().map(|instance| &instance.site);
        let prefix = format!("{}-", config.cluster.name);
        let made = instances.values().filter(|existing| Some(&existing.instance.site) == site);
        let mut members: Members = made
            .filter_map(|existing| Some((self.number_in(existing.instance.name.strip_prefix(&prefix)?)?, None)))
            .collect();
        for record in view
            .into_iter()
            .flat_map(|view| view.records.values())
            .filter(|record| record.labels.get(POOL_LABEL) == Some(&self.name))
        {
            let zone = record.zone.clone().filter(|zone| self.zones.contains(zone));
            members.extend(self.number_in(record.identity.name.as_str()).map(|number| (number, zone)));
        }
        members.retain(|&number, _| self.name_of(number).is_some_and(|name| !config.nodes.contains_key(&name)));
        members
    }

    /// Those that the file names go first. Then one that is half removed, the unhealthy, the outdated, and one from
    /// the fullest zone.
    fn shrink(&self, members: &mut Members, config: &Config, observed: &Observed, view: &ClusterView) {
        members.retain(|&number, _| !self.gives_up(number));
        let rank = |number| {
            let node = self.member(number, None, config)?;
            let record = view.records.get(&node.identity.name)?;
            let installed = observed.installation_at(&node.host, &config.cluster.name);
            let is_current = installed.is_some_and(|installation| {
                installation.changes_to(&node.rendered.configuration).is_empty()
                    && installation.applied_version == Some(node.version)
            }) && observed
                .instances
                .get(&node.host)
                .zip(node.machine_spec.as_ref())
                .is_some_and(|(existing, wanted)| !wanted.differs_from(&existing.settings));
            let is_whole = view.nodes.get(&node.identity.kube_name).is_some_and(|kube_node| !kube_node.cordoned_by_us);
            Some((record.protect, is_whole, view.is_up(&node.identity), is_current))
        };
        let ranks: BTreeMap<usize, _> = members.keys().map(|&number| (number, rank(number))).collect();
        let mut sizes = sizes(members);
        while members.len() > self.count {
            let weakest =
                members.iter().min_by_key(|(number, zone)| (ranks[number], Reverse(sizes[zone]), Reverse(**number)));
            let Some(zone) = weakest.map(|(number, _)| *number).and_then(|number| members.remove(&number)) else {
                break;
            };
            sizes.entry(zone).and_modify(|size| *size -= 1);
        }
    }

    /// New members take the lowest free numbers, and the zone that has the fewest.
    fn grow(&self, members: &mut Members, config: &Config) {
        let is_free = |number: &usize| {
            !members.contains_key(number)
                && !self.gives_up(*number)
                && self.name_of(*number).is_none_or(|name| !config.nodes.contains_key(&name))
        };
        let staying = members.keys().filter(|&&number| !self.gives_up(number)).count();
        let new: Vec<usize> = (1..).filter(is_free).take(self.count.saturating_sub(staying)).collect();
        members.extend(new.into_iter().map(|number| (number, None)));
        let mut sizes = sizes(members);
        for zone in members.values_mut().filter(|zone| zone.is_none()) {
            *zone =
                self.zones.iter().cloned().map(Some).min_by_key(|zone| sizes.get(zone).copied().unwrap_or(0)).flatten();
            *sizes.entry(zone.clone()).or_default() += 1;
        }
    }
}

fn sizes(members: &Members) -> BTreeMap<Option<Zone>, usize> {
    let mut sizes = BTreeMap::new();
    members.values().for_each(|zone| *sizes.entry(zone.clone()).or_default() += 1);
    sizes
}

impl Config {
    /// A node like `model`, on a machine of its own at the same site.
    pub(crate) fn sibling(&self, model: &Node, name: NodeName, zone: Option<&Zone>) -> Option<Node> {
        let mut node = model.clone();
        node.identity.kube_name = (&name).into();
        node.identity.name = name;
        let site = node.connection.place.instance()?.site.clone();
        node.connection.place =
            Place::Provided(Instance { site, name: self.cluster.machine_name(&node.identity.name) });
        node.host = node.connection.place.key();
        if let Some(zone) = zone {
            node.labels.insert(ZONE_LABEL.into(), zone.to_string());
            node.zone = Some(zone.clone());
        }
        Some(self.render(node))
    }

    fn with_members(&self, choose: impl Fn(&Pool) -> Members) -> Nodes {
        let mut nodes = Arc::clone(&self.nodes);
        for pool in &self.pools {
            let members =
                choose(pool).into_iter().filter_map(|(number, zone)| pool.member(number, zone.as_ref(), self));
            Arc::make_mut(&mut nodes).extend(members.map(|node| (node.identity.name.clone(), node)));
        }
        nodes
    }

    /// All that could be a node, for looking at. `instances` are the machines that exist.
    pub fn candidates(&self, instances: &BTreeMap<HostKey, MachineStatus>, view: Option<&ClusterView>) -> Nodes {
        let mut candidates = self.with_members(|pool| {
            let mut members = pool.existing(self, instances, view);
            pool.grow(&mut members, self);
            members
        });
        if let Some(surge) = self.surge_server(&candidates) {
            Arc::make_mut(&mut candidates).insert(surge.identity.name.clone(), surge);
        }
        candidates
    }

    /// With each pool at its count. None shrinks while the cluster cannot say which members are well.
    pub(crate) fn with_pools_filled(&self, observed: &Observed) -> Nodes {
        let view = observed.cluster.known();
        self.with_members(|pool| {
            let mut members = pool.existing(self, &observed.instances, view);
            view.inspect(|view| pool.shrink(&mut members, self, observed, view));
            pool.grow(&mut members, self);
            members
        })
    }
}
