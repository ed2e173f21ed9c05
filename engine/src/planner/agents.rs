//! Agents join all at once, and are taken out a few at a time, zone by zone.

use std::collections::BTreeMap;

use super::builder::{Builder, Index};
use super::cluster_state::ClusterState;
use super::firewall::Firewalls;
use super::groups::{CurrentNode, Joiner, NodeGroups};
use super::removal::Removal;
use super::servers::ServerChain;
use crate::plan::Action;
use crate::types::failure::Failure;
use crate::types::names::{NodeName, Role, Zone};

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

pub fn roll(
    groups: &NodeGroups<'_>,
    firewalls: &Firewalls<'_>,
    servers: &ServerChain<'_>,
    joined: &Joined,
    builder: &mut Builder,
) {
    let mut zones = turns(groups, firewalls, servers, joined, builder).into_iter().peekable();
    let mut zone_start: Vec<Index> = servers.outage.clone();
    while let Some((zone, mut turns)) = zones.next() {
        // An agent that an interrupted run left drained is already out, so it comes back first.
        turns.sort_by_key(|turn| !matches!(turn, Turn::Stay(agent, _) if agent.cordoned_by_us));
        let width = groups.desired.rollout.max_unavailable.min(turns.len());
        let mut lanes = vec![zone_start.clone(); width];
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
        if zones.peek().is_some() {
            let name = zone.map_or("no-zone".into(), |zone| format!("zone-{zone}"));
            zone_start = builder.gather(&name, &lanes.concat()).into_iter().collect();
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
