//! Agents join all at once, and are taken out a few at a time, zone by zone.

use std::collections::BTreeMap;

use super::builder::{Builder, Index};
use super::departure::Departure;
use super::firewall::Firewalls;
use super::servers::ServerChain;
use super::standing::Standing;
use super::survey::{Arrival, Resident, Survey};
use crate::names::{NodeName, Role, Zone};
use crate::operation::Action;

pub struct Joined {
    /// Done when every new agent has joined.
    pub all: Option<Index>,
    unaddable: Option<NodeName>,
}

/// What an agent waits for before it starts on the desired release.
fn gate(servers: &ServerChain<'_>) -> Result<Vec<Index>, String> {
    Ok([servers.api.as_deref().map_err(String::clone)?, servers.upgraded()?].concat())
}

fn arrivals<'a>(survey: &'a Survey<'_>) -> impl Iterator<Item = &'a Arrival<'a>> {
    survey.arrivals.iter().filter(|arrival| arrival.node.identity.role == Role::Agent)
}

pub fn join(
    survey: &Survey<'_>,
    firewalls: &Firewalls<'_>,
    servers: &ServerChain<'_>,
    builder: &mut Builder,
) -> Joined {
    let mut unaddable = survey.unaddable.get(&Role::Agent).copied();
    let mut new = Vec::new();
    let gate = gate(servers);
    for arrival in arrivals(survey).filter(|arrival| !arrival.moves()) {
        let name = &arrival.node.identity.name;
        match &gate {
            Ok(gate) => {
                let cleared = arrival.former.as_ref().map(|former| former.add_to(builder, Vec::new(), true));
                let after = [gate.clone(), cleared.unwrap_or_default()].concat();
                new.push(arrival.add_to(|record| Action::JoinAgent { record }, firewalls, builder, &after));
            }
            Err(cause) => {
                builder.block(name, format!("it cannot join, because {cause}"));
                unaddable.get_or_insert(name);
            }
        }
    }
    let is_awaited = survey.leavers.iter().any(|leaver| leaver.up) || survey.arrivals.iter().any(Arrival::moves);
    Joined { all: is_awaited.then(|| builder.gather("joined", &new)).flatten(), unaddable: unaddable.cloned() }
}

/// One agent's time out of service.
enum Turn<'a> {
    Stay(&'a Resident<'a>, Vec<Index>),
    Move(&'a Arrival<'a>, Vec<Index>),
    Leave(&'a Departure),
}

pub fn roll(
    survey: &Survey<'_>,
    firewalls: &Firewalls<'_>,
    servers: &ServerChain<'_>,
    joined: &Joined,
    builder: &mut Builder,
) {
    let mut zones = turns(survey, firewalls, servers, joined, builder).into_iter().peekable();
    let mut zone_start: Vec<Index> = servers.outage.clone();
    while let Some((zone, mut turns)) = zones.next() {
        // An agent that an interrupted run left drained is already out, so it comes back first.
        turns.sort_by_key(|turn| !matches!(turn, Turn::Stay(agent, _) if agent.cordoned_by_us));
        let width = survey.desired.rollout.max_unavailable.min(turns.len());
        let mut lanes = vec![zone_start.clone(); width];
        for (turn, lane) in turns.into_iter().zip((0..width).cycle()) {
            let mut after = std::mem::take(&mut lanes[lane]);
            lanes[lane] = match turn {
                Turn::Stay(agent, gate) => agent.add_to(survey, builder, &[after, gate].concat()).into_iter().collect(),
                Turn::Move(arrival, gate) => {
                    after.extend(gate.into_iter().chain(joined.all));
                    vec![arrival.add_move(|record| Action::JoinAgent { record }, firewalls, builder, &after)]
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
    survey: &'a Survey<'a>,
    firewalls: &Firewalls<'_>,
    servers: &ServerChain<'_>,
    joined: &Joined,
    builder: &mut Builder,
) -> BTreeMap<Option<&'a Zone>, Vec<Turn<'a>>> {
    let mut zones: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let is_silent = matches!(survey.standing, Standing::Silent { .. });
    for agent in survey.residents.iter().filter(|resident| resident.node.identity.role == Role::Agent) {
        let name = &agent.node.identity.name;
        let has_work = agent.must_restart() || agent.needs_start() || agent.cordoned_by_us;
        let gate = match has_work {
            false => Ok(Vec::new()),
            true if agent.upgrades_from.is_some() || (is_silent && agent.must_be_disrupted()) => gate(servers),
            true => servers.api.clone(),
        };
        match gate {
            Err(cause) => builder.block(name, format!("it must wait, because {cause}")),
            Ok(gate) if agent.must_be_disrupted() || (agent.up && agent.cordoned_by_us) => {
                zones.entry(agent.node.zone.as_ref()).or_default().push(Turn::Stay(agent, gate));
            }
            Ok(gate) => _ = agent.add_to(survey, builder, &[gate, firewalls.of(name)].concat()),
        }
    }
    for arrival in arrivals(survey) {
        let Some(former) = arrival.former.as_ref().filter(|former| former.up) else { continue };
        match gate(servers) {
            Ok(gate) => zones.entry(former.zone.as_ref()).or_default().push(Turn::Move(arrival, gate)),
            Err(cause) => builder.keep(&former.identity.name, format!("it cannot move, because {cause}")),
        }
    }
    for leaver in survey.leavers.iter().filter(|leaver| leaver.identity.role == Role::Agent) {
        match &joined.unaddable {
            _ if !leaver.up => _ = leaver.add_to(builder, Vec::new(), false),
            Some(new) => builder.keep(&leaver.identity.name, format!("it is not removed before {new} has been added")),
            None => zones.entry(leaver.zone.as_ref()).or_default().push(Turn::Leave(leaver)),
        }
    }
    zones
}
