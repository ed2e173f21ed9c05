//! Agents join all at once, and are taken out a few at a time, zone by zone.

use std::collections::BTreeMap;

use super::batches::ReplicaSets;
use super::builder::{Builder, Index};
use super::cluster_state::ClusterState;
use super::firewall::Firewalls;
use super::groups::{CurrentNode, Joiner, NodeGroups};
use super::removal::Removal;
use super::servers::ServerChain;
use crate::plan::Action;
use crate::types::failure::Failure;
use crate::types::names::{KubeName, NodeName, Role, Zone};

pub struct Joined {
    /// Done when every new agent has joined.
    pub all: Option<Index>,
    unaddable: Option<NodeName>,
}

/// What an agent waits for before it starts on the desired release.
fn gate(servers: &ServerChain<'_>) -> Result<Vec<Index>, Failure> {
    Ok([servers.api.as_deref().map_err(Failure::clone)?, servers.upgraded()?].concat())
}

fn joiners<'a>(groups: &'a NodeGroups<'_>) -> impl Iterator<Item = &'a Joiner<'a>> {
    groups.joiners.iter().filter(|joiner| joiner.node.identity.role == Role::Agent)
}

pub fn join(
    groups: &NodeGroups<'_>,
    firewalls: &Firewalls<'_>,
    servers: &ServerChain<'_>,
    builder: &mut Builder,
) -> Joined {
    let mut unaddable = groups.unaddable.get(&Role::Agent).copied();
    let mut new = Vec::new();
    let gate = gate(servers);
    for joiner in joiners(groups).filter(|joiner| !joiner.moves()) {
        let name = &joiner.node.identity.name;
        match &gate {
            Ok(gate) => {
                let cleared = joiner.former.as_ref().map(|former| former.add_to(builder, Vec::new(), true));
                let after = [gate.clone(), cleared.unwrap_or_default()].concat();
                new.push(joiner.add_to(|record| Action::JoinAgent { record }, firewalls, builder, &after));
            }
            Err(cause) => {
                builder.block(name, format!("it cannot join, because {cause}"));
                unaddable.get_or_insert(name);
            }
        }
    }
    let is_awaited = groups.leavers.iter().any(|leaver| leaver.up) || groups.joiners.iter().any(Joiner::moves);
    Joined { all: is_awaited.then(|| builder.gather("joined", &new)).flatten(), unaddable: unaddable.cloned() }
}

/// One agent's time out of service.
enum Turn<'a> {
    Stay(&'a CurrentNode<'a>, Vec<Index>),
    Move(&'a Joiner<'a>, Vec<Index>),
    Leave(&'a Removal),
}

impl<'a> Turn<'a> {
    /// The node, if its pods are yet to be evicted.
    fn emptied(&self, groups: &NodeGroups<'_>) -> Option<&'a KubeName> {
        match self {
            Turn::Stay(agent, _) if agent.cordoned_by_us => None,
            Turn::Stay(agent, _) => agent.drains(groups).then_some(&agent.node.identity.kube_name),
            Turn::Move(joiner, _) => joiner.former.as_ref().map(|former| &former.identity.kube_name),
            Turn::Leave(leaver) => Some(&leaver.identity.kube_name),
        }
    }
}

pub fn roll(
    groups: &NodeGroups<'_>,
    firewalls: &Firewalls<'_>,
    servers: &ServerChain<'_>,
    joined: &Joined,
    replicas: &ReplicaSets<'_>,
    builder: &mut Builder,
) {
    let (zones, width) = (turns(groups, firewalls, servers, joined, builder), groups.desired.rollout.max_unavailable);
    let mut start: Vec<Index> = servers.outage.clone();
    let agents = zones.values().flatten().filter_map(|turn| turn.emptied(groups));
    if replicas.span(&builder.drained().iter().collect(), &agents.collect(), width) {
        start.extend(servers.end());
    }
    // Each stage waits for all of the one before.
    let mut stages: Vec<(String, Vec<Turn<'_>>)> = Vec::new();
    for (zone, mut turns) in zones {
        // An agent that an interrupted run left drained is already out, so it comes back first.
        turns.sort_by_key(|turn| !matches!(turn, Turn::Stay(agent, _) if agent.cordoned_by_us));
        let name = zone.map_or("no-zone".into(), |zone| format!("zone-{zone}"));
        let emptied: Vec<_> = turns.iter().map(|turn| turn.emptied(groups)).collect();
        let numbers = replicas.batches(&emptied, width).unwrap_or(vec![0; turns.len()]);
        let mut batches: BTreeMap<usize, Vec<_>> = BTreeMap::new();
        numbers.into_iter().zip(turns).for_each(|(number, turn)| batches.entry(number).or_default().push(turn));
        stages.extend(batches.into_values().map(|turns| (name.clone(), turns)));
    }
    let mut stages = stages.into_iter().peekable();
    while let Some((name, turns)) = stages.next() {
        let width = width.min(turns.len());
        let mut lanes = vec![start.clone(); width];
        for (turn, lane) in turns.into_iter().zip((0..width).cycle()) {
            let mut after = std::mem::take(&mut lanes[lane]);
            lanes[lane] = match turn {
                Turn::Stay(agent, gate) => agent.add_to(groups, builder, &[after, gate].concat()).into_iter().collect(),
                Turn::Move(joiner, gate) => {
                    after.extend(gate.into_iter().chain(joined.all));
                    vec![joiner.add_move(|record| Action::JoinAgent { record }, firewalls, builder, &after)]
                }
                Turn::Leave(leaver) => {
                    after.extend(joined.all);
                    leaver.add_to(builder, after, false)
                }
            };
        }
        if stages.peek().is_some() {
            start = builder.gather(&name, &lanes.concat()).into_iter().collect();
        }
    }
}

/// Plans at once whatever takes nothing away, and returns the rest by zone.
fn turns<'a>(
    groups: &'a NodeGroups<'a>,
    firewalls: &Firewalls<'_>,
    servers: &ServerChain<'_>,
    joined: &Joined,
    builder: &mut Builder,
) -> BTreeMap<Option<&'a Zone>, Vec<Turn<'a>>> {
    let mut zones: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let is_silent = matches!(groups.cluster_state, ClusterState::Silent { .. });
    for agent in groups.current_nodes.iter().filter(|current| current.node.identity.role == Role::Agent) {
        let name = &agent.node.identity.name;
        let has_work = agent.must_restart() || agent.needs_start() || agent.cordoned_by_us;
        let gate = match has_work {
            false => Ok(Vec::new()),
            true if agent.upgrades_from.is_some() || (is_silent && agent.must_be_disrupted()) => gate(servers),
            true => servers.api.clone(),
        };
        match gate {
            Err(cause) => builder.block(name, format!("it must wait, because {cause}")),
            Ok(gate)
                if agent.must_be_disrupted()
                    || (agent.up && agent.cordoned_by_us)
                    || agent.writes_files_in_turn(groups) =>
            {
                zones.entry(agent.node.zone.as_ref()).or_default().push(Turn::Stay(agent, gate));
            }
            Ok(gate) => _ = agent.add_to(groups, builder, &[gate, firewalls.of(name)].concat()),
        }
    }
    for joiner in joiners(groups) {
        let Some(former) = joiner.former.as_ref().filter(|former| former.up) else { continue };
        match gate(servers) {
            Ok(gate) => zones.entry(former.zone.as_ref()).or_default().push(Turn::Move(joiner, gate)),
            Err(cause) => builder.keep(&former.identity.name, format!("it cannot move, because {cause}")),
        }
    }
    for leaver in groups.leavers.iter().filter(|leaver| leaver.identity.role == Role::Agent) {
        match &joined.unaddable {
            _ if !leaver.up => _ = leaver.add_to(builder, Vec::new(), false),
            Some(new) => builder.keep(&leaver.identity.name, format!("it is not removed before {new} has been added")),
            None => zones.entry(leaver.zone.as_ref()).or_default().push(Turn::Leave(leaver)),
        }
    }
    zones
}
