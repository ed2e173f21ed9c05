//! What no change may do, judged by the world before and after it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use clusterplan_engine::plan::{Disruption, Operation};
use clusterplan_engine::report::{Change, Report};
use clusterplan_engine::types::names::{HostKey, NodeName, Role};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::world::{Host, World};

/// The reply to a health check may be this old when an operation begins.
const AGE_OF_HEALTH: Duration = Duration::from_millis(1002);

/// One apply's promises, and what it has done so far.
pub struct Conduct {
    apply: usize,
    began: Instant,
    pub max_unavailable: usize,
    /// The nodes that the plan, as it was shown, removes or wipes.
    named: BTreeSet<NodeName>,
    /// Nodes that were down when it looked. Mending one spends no budget.
    found_down: BTreeSet<NodeName>,
    /// Agents that it took out of service, and that are not back.
    agents_out: BTreeSet<NodeName>,
}

pub struct Before {
    voters: Vec<(NodeName, bool)>,
    /// Voters that failed too late for the operation to know.
    just_failed: BTreeSet<NodeName>,
    /// And those that came up as late.
    just_came_up: BTreeSet<NodeName>,
    serving_agents: BTreeSet<NodeName>,
    residents: BTreeMap<HostKey, NodeName>,
}

impl Before {
    pub fn of(world: &World, operation_began: Instant) -> Self {
        let servers_that_just = |when: fn(&Host) -> Option<Instant>| {
            let is_recent = |host: &&Host| when(host).is_some_and(|at| at + AGE_OF_HEALTH >= operation_began);
            world
                .hosts
                .values()
                .filter(is_recent)
                .filter_map(|host| Some(host.server()?.identity.name.clone()))
                .collect()
        };
        Before {
            voters: world.voters(),
            just_failed: servers_that_just(|host| host.failed_at),
            just_came_up: servers_that_just(|host| host.came_up_at),
            serving_agents: serving_agents(world),
            residents: residents(world),
        }
    }
}

fn residents(world: &World) -> BTreeMap<HostKey, NodeName> {
    let hosts = world.hosts.iter();
    hosts.filter_map(|(key, host)| Some((key.clone(), host.resident.as_ref()?.identity.name.clone()))).collect()
}

fn serving_agents(world: &World) -> BTreeSet<NodeName> {
    let running = world.hosts.values().filter(|host| host.is_running()).filter_map(|host| host.resident.as_ref());
    let agents = running.filter(|node| node.identity.role == Role::Agent).map(|node| node.identity.name.clone());
    agents.filter(|name| !world.cordoned.contains(name)).collect()
}

fn report(world: &mut World, operation: &Operation, violation: &str) {
    let violation = format!("{} {violation}", operation.id);
    world.log(format!("VIOLATION: {violation}"));
    world.violation.get_or_insert(violation);
}

pub fn check_not_interrupted(world: &mut World, operation: &Operation, interrupt: &CancellationToken) {
    if interrupt.is_cancelled() {
        report(world, operation, "began after an interrupt");
    }
}

impl Conduct {
    pub fn new(apply: usize) -> Self {
        let (named, found_down, agents_out) = Default::default();
        Conduct { apply, began: Instant::now(), max_unavailable: 0, named, found_down, agents_out }
    }

    pub fn note_end(&self, world: &mut World) {
        world.disruptions.remove(&self.apply);
    }

    pub fn note_plan(&mut self, report: &Report) {
        let named = report.nodes.iter().filter(|node| {
            matches!(node.change, Change::Remove | Change::Replace) || node.disruption == Disruption::Destroy
        });
        self.named = named.map(|node| node.node.clone()).collect();
    }

    pub fn note_observation(&mut self, world: &World) {
        let down = world.hosts.values().filter(|host| !host.is_running());
        self.found_down.extend(down.filter_map(|host| Some(host.resident.as_ref()?.identity.name.clone())));
    }

    pub fn judge(&mut self, world: &mut World, before: &Before, operation: &Operation) {
        let voters = world.voters();
        let violations = [
            lost_quorum(before, &voters),
            self.exceeded_budget(world, before),
            self.second_disruptor(world, before, &voters),
            second_cluster(world),
            self.unnamed_loss(world, before, &voters),
        ];
        violations.iter().flatten().for_each(|violation| report(world, operation, violation));
    }

    fn exceeded_budget(&mut self, world: &World, before: &Before) -> Option<String> {
        let (serving, installed) = (serving_agents(world), residents(world));
        let taken: Vec<_> = before.serving_agents.difference(&serving).cloned().collect();
        self.agents_out.retain(|name| !before.serving_agents.contains(name));
        self.agents_out.extend(taken.into_iter().filter(|name| !self.found_down.contains(name)));
        self.agents_out.retain(|name| installed.values().any(|other| other == name) && !serving.contains(name));
        (self.agents_out.len() > self.max_unavailable)
            .then(|| format!("leaves {:?} out of service, with a budget of {}", self.agents_out, self.max_unavailable))
    }

    fn second_disruptor(&self, world: &mut World, before: &Before, voters: &[(NodeName, bool)]) -> Option<String> {
        let serving = serving_agents(world);
        let servers = before.voters.iter().filter(|voter| voter.1 && !voters.contains(voter)).map(|(name, _)| name);
        let mut taken = servers.chain(before.serving_agents.difference(&serving));
        let name = taken.find(|name| !self.found_down.contains(*name))?;
        world.disruptions.insert(self.apply, Instant::now());
        let overlaps = world.disruptions.iter().any(|(apply, at)| *apply != self.apply && *at > self.began);
        overlaps.then(|| format!("took {name} out of service while another apply disrupts too"))
    }

    fn unnamed_loss(&self, world: &World, before: &Before, voters: &[(NodeName, bool)]) -> Option<String> {
        let installed = residents(world);
        let wiped = before.residents.iter().filter(|(host, name)| installed.get(*host) != Some(*name));
        let removed = before.voters.iter().filter(|(name, _)| voters.iter().all(|(other, _)| other != name));
        // A member whose machine was reinstalled has nothing left to lose.
        let removed = removed.map(|(name, _)| name).filter(|name| installed.values().any(|other| other == *name));
        let mut lost = wiped.map(|(_, name)| name).chain(removed);
        lost.find(|name| !self.named.contains(*name)).map(|name| format!("wiped {name}, which the plan did not name"))
    }
}

fn lost_quorum(before: &Before, voters: &[(NodeName, bool)]) -> Option<String> {
    let known_up = before.voters.iter().filter(|(name, is_up)| *is_up && !before.just_came_up.contains(name));
    let left_up = voters.iter().filter(|(name, is_up)| *is_up || before.just_failed.contains(name));
    let (had_quorum, has_quorum) = (known_up.count() > before.voters.len() / 2, left_up.count() > voters.len() / 2);
    // One or two servers cannot restart without an outage, and the plan says so.
    let is_unavoidable = voters.len() <= 2 && voters.len() == before.voters.len();
    (had_quorum && !has_quorum && !is_unavoidable).then(|| format!("cost etcd its quorum: {voters:?}"))
}

fn second_cluster(world: &World) -> Option<String> {
    let ids: BTreeSet<_> = world.hosts.values().filter_map(|host| Some(&host.resident.as_ref()?.cluster_id)).collect();
    (ids.len() > 1).then(|| format!("leaves several clusters: {ids:?}"))
}
