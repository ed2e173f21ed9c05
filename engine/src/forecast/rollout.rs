//! Plays a plan's outages one after another. Where the scheduler or the plan leaves a choice, it takes the worse.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::cluster::Cluster;
use super::joiners;
use super::outages::{Outage, Outages};
use super::placement::{NodeState, Placement};
use super::scheduler::{Obstacle, Scheduler};
use super::verdict::{AllFindings, Dip, Narrator, Recovery};
use crate::config::{Rollout, UnmanagedPods};
use crate::observed::{Applications, ClusterView, Controller};
use crate::plan::{Disruption, Outlook, Plan};

/// A pod that starts again on its node is ready this much sooner, against the next node's reboot.
const HEAD_START_SECONDS: u32 = 10;

/// A replica that was ready, and that an outage has stopped.
#[derive(Clone)]
struct Absence {
    outage: usize,
    /// Absent while it has no node.
    ready_at: Option<u32>,
    recovery: Recovery,
    obstacle: Option<Obstacle>,
}

/// The replicas of one workload that are missing during an outage, through it or one before it.
struct Gap {
    outage: usize,
    pods: BTreeMap<usize, Absence>,
}

struct Play<'a> {
    scheduler: &'a Scheduler<'a>,
    cluster: &'a Cluster<'a>,
    outages: &'a Outages<'a>,
    rollout: &'a Rollout,
    view: &'a ClusterView,
    placement: Placement,
    /// For each node, the position of its outage.
    outage_of: Vec<Option<usize>>,
    /// For each pod, its budgets; and for each budget, its ready pods.
    budgets: Vec<Vec<usize>>,
    budgeted: Vec<Vec<usize>>,
    /// Each pod's latest absence.
    absences: BTreeMap<usize, Absence>,
    pending: Vec<usize>,
    gaps: BTreeMap<usize, Vec<Gap>>,
    findings: AllFindings,
}

pub fn of_plan(plan: &Plan, rollout: &Rollout, view: &ClusterView, applications: &Applications) -> Outlook {
    let outages = Outages::of(plan, view);
    let applications = joiners::with_planned_nodes(applications, plan, view, &outages.joiners);
    let scheduler = Scheduler::new(Cluster::new(&applications));
    let mut play = Play::new(&scheduler, &outages, rollout, view);
    let disrupted = plan.operations.iter().filter(|operation| operation.disruption() != Disruption::None);
    for node in disrupted.filter_map(|operation| play.cluster.number_of(&operation.node.as_ref()?.kube_name)) {
        let owners = play.placement.pods_on(node).iter().map(|&pod| play.cluster.owner(pod));
        owners.for_each(|workload| _ = play.findings.entry(workload).or_default());
    }
    (0..outages.all.len()).for_each(|outage| play.outage(outage));
    Narrator::new(&scheduler.cluster, view).outlook(play.findings)
}

impl<'a> Play<'a> {
    fn new(
        scheduler: &'a Scheduler<'a>,
        outages: &'a Outages<'a>,
        rollout: &'a Rollout,
        view: &'a ClusterView,
    ) -> Self {
        let cluster = &scheduler.cluster;
        let budgets = cluster.index.budgets(&cluster.applications.budgets);
        let mut budgeted = vec![Vec::new(); cluster.applications.budgets.len()];
        for (pod, own) in budgets.iter().enumerate().filter(|(pod, _)| cluster.is_ready(*pod)) {
            own.iter().for_each(|&budget| budgeted[budget].push(pod));
        }
        let (mut outage_of, mut placement) = (vec![None; cluster.capacity.len()], Placement::observed(cluster));
        for (position, outage) in outages.all.iter().enumerate() {
            cluster.number_of(outage.node).into_iter().for_each(|node| outage_of[node] = Some(position));
        }
        let joiners = outages.joiners.iter().filter_map(|record| cluster.number_of(&record.identity.kube_name));
        joiners.for_each(|node| placement.states[node] = NodeState::Absent);
        let pending = (0..cluster.requests.len())
            .filter(|&pod| cluster.pod(pod).node.is_none() && cluster.workload_of(pod).is_evictable())
            .collect();
        let (absences, gaps, findings) = Default::default();
        Play {
            scheduler,
            cluster,
            outages,
            rollout,
            view,
            placement,
            outage_of,
            budgets,
            budgeted,
            absences,
            pending,
            gaps,
            findings,
        }
    }

    fn outage(&mut self, position: usize) {
        let outage = &self.outages.all[position];
        let Some(node) = self.cluster.number_of(outage.node) else { return };
        for (joiner, record) in self.outages.joiners.iter().enumerate() {
            let number = self.cluster.number_of(&record.identity.kube_name);
            if let Some(number) = number.filter(|_| self.outages.has_joined(joiner, position)) {
                self.placement.states[number] = NodeState::Open;
            }
        }
        self.retry(outage.begins_at);
        let former = std::mem::replace(&mut self.placement.states[node], NodeState::Closed);
        let present = self.placement.pods_on(node).to_vec();
        for &pod in present.iter().filter(|_| outage.wipes) {
            let lost = self.cluster.local_claim(pod, node).map(|claim| (claim.clone(), node));
            self.findings.entry(self.cluster.owner(pod)).or_default().lost_claims.extend(lost);
        }
        let earlier = self.lagging(position, &present);

        let (evicted, staying): (Vec<_>, Vec<_>) = present.into_iter().partition(|&pod| self.is_evicted(outage, pod));
        match outage.drains {
            true => self.drain(position, node, evicted.clone()),
            false => self.replace(position, node, evicted.clone()),
        }
        let stopped: Vec<_> = staying
            .into_iter()
            .filter(|&pod| (outage.stops || self.is_tainted_off(outage, pod)) && self.stop(position, node, pod))
            .collect();

        // An interrupted run may have left it cordoned. A person's cordon stays.
        let is_ours = self.view.nodes.get(outage.node).is_some_and(|node| node.cordoned_by_us && node.ready);
        self.placement.states[node] = match outage.returns {
            false => NodeState::Absent,
            true if is_ours || outage.leaves => NodeState::Open,
            true => former,
        };
        self.retry(outage.begins_at + outage.seconds);
        self.judge(position, node, earlier, [evicted, stopped].concat());
    }

    fn is_evicted(&self, outage: &Outage<'_>, pod: usize) -> bool {
        let workload = self.cluster.workload_of(pod);
        let is_kept = workload.controller == Controller::Nothing && self.rollout.unmanaged_pods == UnmanagedPods::Keep;
        workload.is_evictable() && (outage.leaves || (outage.drains && !is_kept) || self.is_tainted_off(outage, pod))
    }

    fn is_tainted_off(&self, outage: &Outage<'_>, pod: usize) -> bool {
        let constraints = &self.cluster.workload_of(pod).constraints;
        outage.taints.iter().any(|taint| constraints.toleration_of(taint).is_none_or(|toleration| toleration.expires))
    }

    /// Whether the pod counts as missing. One whose node leaves, or no longer admits it, does not, unless it is the last.
    fn stop(&mut self, position: usize, node: usize, pod: usize) -> bool {
        let (outage, workload) = (&self.outages.all[position], self.cluster.owner(pod));
        let start = self.cluster.pod(pod).start_seconds.saturating_sub(HEAD_START_SECONDS);
        let (ready_at, recovery) = match outage.returns && outage.stops {
            true => (Some(outage.begins_at + outage.seconds + start), Recovery::WithNode(node)),
            false => {
                self.placement.take(self.cluster, pod);
                if self.cluster.members[workload].clone().any(|other| self.placement.node_of(other).is_some()) {
                    return false;
                }
                (None, Recovery::Never)
            }
        };
        self.absences.insert(pod, Absence { outage: position, ready_at, recovery, obstacle: None });
        true
    }

    /// Evicts as the budgets allow, in rounds. What blocks the drain is noted, and then taken to be moved by hand.
    fn drain(&mut self, position: usize, node: usize, mut pods: Vec<usize>) {
        for &pod in &pods {
            if let Some(cause) = self.refusal(pod) {
                self.findings.entry(self.cluster.owner(pod)).or_default().blocks.get_or_insert((node, cause));
            }
        }
        while !pods.is_empty() {
            let mut allowed = Vec::new();
            pods.retain(|&pod| {
                let is_spared = self.sparing_budget(pod).is_some();
                if !is_spared {
                    self.placement.take(self.cluster, pod);
                    allowed.push(pod);
                }
                is_spared
            });
            if allowed.is_empty() {
                for &pod in &pods {
                    let budget = self.sparing_budget(pod).map(|budget| &self.cluster.applications.budgets[budget]);
                    let name = budget.map(|budget| budget.full_name()).unwrap_or_default();
                    let cause = format!("the budget {name} allows no further eviction");
                    self.findings.entry(self.cluster.owner(pod)).or_default().blocks.get_or_insert((node, cause));
                }
                allowed = std::mem::take(&mut pods);
            }
            self.replace(position, node, allowed);
        }
    }

    fn refusal(&self, pod: usize) -> Option<String> {
        let is_unmanaged = self.cluster.workload_of(pod).controller == Controller::Nothing;
        if self.rollout.spares_empty_dirs && self.cluster.pod(pod).has_empty_dir {
            Some("it has an emptyDir, and `rollout.empty_dirs` spares those".into())
        } else if is_unmanaged && self.rollout.unmanaged_pods == UnmanagedPods::Block {
            Some("it has no controller, and `rollout.unmanaged_pods` spares those".into())
        } else {
            (self.budgets[pod].len() > 1 && !self.cluster.pod(pod).is_pending)
                .then(|| "several budgets select its pods".into())
        }
    }

    /// A replacement that has a node counts as healthy, since the drain waits for it.
    fn sparing_budget(&self, pod: usize) -> Option<usize> {
        let position = *self.budgets[pod].first().filter(|_| !self.cluster.pod(pod).is_pending)?;
        let (budget, is_ready) = (&self.cluster.applications.budgets[position], self.cluster.is_ready(pod));
        let healthy = self.budgeted[position].iter().filter(|&&other| self.placement.node_of(other).is_some()).count();
        let is_allowed =
            healthy - usize::from(is_ready) >= budget.least_healthy || (!is_ready && budget.always_evicts_unready);
        (!is_allowed).then_some(position)
    }

    fn replace(&mut self, position: usize, node: usize, mut pods: Vec<usize>) {
        let outage = &self.outages.all[position];
        pods.iter().for_each(|&pod| self.placement.take(self.cluster, pod));
        pods.sort_by_key(|&pod| Reverse(self.cluster.workload_of(pod).constraints.priority));
        let (unmanaged, pods): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|&pod| self.cluster.workload_of(pod).controller == Controller::Nothing);
        let missing = |recovery, obstacle| Absence { outage: position, ready_at: None, recovery, obstacle };
        self.absences.extend(unmanaged.into_iter().map(|pod| (pod, missing(Recovery::Never, None))));

        let mut outcomes: Vec<_> = pods.iter().map(|&pod| self.place(position, pod)).collect();
        // A pod may need one that came after it.
        for (outcome, &pod) in outcomes.iter_mut().zip(&pods).filter(|(outcome, _)| outcome.is_err()) {
            *outcome = self.place(position, pod);
        }
        // Which of the rivals for the last room gets it is not known.
        let shortages: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).cloned().collect();
        for (&pod, outcome) in pods.iter().zip(outcomes) {
            let absence = match outcome {
                Ok(is_sure) => {
                    let is_prompt = is_sure && !self.may_wait(pod, &shortages);
                    let start = outage.begins_at + self.cluster.pod(pod).start_seconds.max(1);
                    let ready_at = Some(if is_prompt { start } else { start + outage.seconds });
                    Absence { ready_at, ..missing(Recovery::Elsewhere, None) }
                }
                Err(obstacle) => {
                    for victim in self.scheduler.victims(&self.placement, pod, &obstacle) {
                        let findings = self.findings.entry(self.cluster.owner(victim)).or_default();
                        findings.preempted_by.get_or_insert((self.cluster.owner(pod), node));
                    }
                    self.pending.push(pod);
                    missing(
                        if outage.returns && outage.taints.is_empty() { Recovery::WithRoom } else { Recovery::Never },
                        Some(obstacle),
                    )
                }
            };
            self.absences.insert(pod, absence);
        }
    }

    /// Whether a replacement for which there is a node may still not start before the outage ends.
    fn may_wait(&self, pod: usize, shortages: &[Obstacle]) -> bool {
        let (workload, node) = (self.cluster.workload_of(pod), self.placement.node_of(pod));
        let is_rival = |obstacle: &Obstacle| match obstacle {
            Obstacle::Resource(name, amount) => node.is_some_and(|node| {
                let resource = self.cluster.resources.iter().position(|known| known == name).unwrap_or_default();
                let moved = self.placement.pods_on(node).iter().filter(|other| !self.is_as_observed(**other));
                let taken: i64 = moved.map(|&other| self.cluster.requests[other][resource]).sum();
                let free = self.cluster.capacity[node][resource] - self.placement.requested[node][resource];
                self.cluster.requests[pod][resource] > 0 && free + taken >= *amount
            }),
            Obstacle::HostPort(port) => workload.constraints.host_ports.contains(port),
            _ => false,
        };
        let mut siblings = self.cluster.members[self.cluster.owner(pod)].clone();
        workload.constraints.tolerates_cordon()
            || shortages.iter().any(is_rival)
            || (workload.controller == Controller::StatefulSet
                && siblings.any(|other| self.placement.node_of(other).is_none()))
    }

    fn is_as_observed(&self, pod: usize) -> bool {
        self.placement.node_of(pod) == self.cluster.pod(pod).node.as_ref().and_then(|name| self.cluster.number_of(name))
    }

    /// Puts the pod beside a sibling on a node that has its outage ahead, if the scheduler may. False if each node that it
    /// fits may be out at that moment.
    fn place(&mut self, position: usize, pod: usize) -> Result<bool, Obstacle> {
        let feasible = self.scheduler.feasible(&self.placement, pod)?;
        let is_there =
            |node: &usize| self.outage_of[*node].is_none_or(|other| !self.outages.may_overlap(other, position));
        let may_all_be_out = |nodes: &[usize]| nodes.len() < self.outages.chains && !nodes.iter().any(is_there);
        let mut likely = self.scheduler.likely(&self.placement, pod, &feasible);
        if may_all_be_out(&likely) {
            let rest: Vec<_> = feasible.iter().copied().filter(|node| !likely.contains(node)).collect();
            likely.splice(0..0, self.scheduler.likely(&self.placement, pod, &rest));
        }
        let is_sure = !may_all_be_out(&feasible);
        let mut siblings: BTreeMap<usize, usize> = BTreeMap::new();
        for node in
            self.cluster.members[self.cluster.owner(pod)].clone().filter_map(|other| self.placement.node_of(other))
        {
            *siblings.entry(node).or_default() += usize::from(self.outage_of[node] > Some(position));
        }
        let crowded = siblings.into_iter().filter(|(_, count)| *count > 0);
        let ranks =
            crowded.filter_map(|(node, count)| Some((Reverse(count), likely.iter().position(|&other| other == node)?)));
        let worst = likely.get(ranks.min().map_or(0, |(_, rank)| rank));
        self.placement.put(self.cluster, pod, *worst.ok_or(Obstacle::NoNode)?);
        Ok(is_sure)
    }

    /// Places the pods that found no node before.
    fn retry(&mut self, now: u32) {
        for pod in std::mem::take(&mut self.pending) {
            match self.scheduler.place(&mut self.placement, pod) {
                Ok(node) => self.absences.entry(pod).and_modify(|absence| {
                    let outage = &self.outages.all[absence.outage];
                    absence.ready_at = Some(now + self.cluster.pod(pod).start_seconds.max(1));
                    absence.recovery = match self.cluster.number_of(outage.node) {
                        Some(former) if outage.returns => Recovery::WithNode(former),
                        _ if self.outage_of[node].is_some() => Recovery::WithNode(node),
                        _ => Recovery::Elsewhere,
                    };
                }),
                Err(_) => {
                    self.pending.push(pod);
                    continue;
                }
            };
        }
    }

    /// For each workload among `pods`, its replicas that outages before this one have stopped, and that are not ready yet.
    fn lagging(&self, position: usize, pods: &[usize]) -> BTreeMap<usize, BTreeMap<usize, Absence>> {
        let now = self.outages.all[position].begins_at;
        let is_lagging = |(_, absence): &(&usize, &Absence)| {
            absence.ready_at.is_none_or(|time| time > now && self.outages.precedes(absence.outage, position))
        };
        let of = |workload: usize| {
            let absences = self.absences.range(self.cluster.members[workload].clone()).filter(is_lagging);
            (workload, absences.map(|(&pod, absence)| (pod, absence.clone())).collect())
        };
        pods.iter().map(|&pod| self.cluster.owner(pod)).collect::<BTreeSet<_>>().into_iter().map(of).collect()
    }

    fn judge(
        &mut self,
        position: usize,
        node: usize,
        mut earlier: BTreeMap<usize, BTreeMap<usize, Absence>>,
        pods: Vec<usize>,
    ) {
        let mut stopped: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for pod in pods.into_iter().filter(|&pod| self.cluster.is_ready(pod)) {
            stopped.entry(self.cluster.owner(pod)).or_default().push(pod);
        }
        for (workload, pods) in stopped {
            let mut gap = Gap { outage: position, pods: earlier.remove(&workload).unwrap_or_default() };
            gap.pods.retain(|&pod, _| self.cluster.is_ready(pod));
            gap.pods.extend(pods.iter().filter_map(|pod| Some((*pod, self.absences.get(pod)?.clone()))));
            let dip = self.dip(workload, node, &gap);
            self.findings.entry(workload).or_default().note(dip);
            self.gaps.entry(workload).or_default().push(gap);
        }
    }

    /// With the widest gap of each other chain that may be open at the same time.
    fn dip(&self, workload: usize, node: usize, gap: &Gap) -> Dip {
        let (outage, members) = (&self.outages.all[gap.outage], self.cluster.members[workload].clone());
        let mut widest: BTreeMap<usize, &Gap> = BTreeMap::new();
        for other in self
            .gaps
            .get(&workload)
            .into_iter()
            .flatten()
            .filter(|other| self.outages.may_overlap(other.outage, gap.outage))
        {
            let known = widest.entry(self.outages.all[other.outage].chain).or_insert(other);
            *known = if other.pods.len() > known.pods.len() { other } else { known };
        }
        let all: BTreeMap<_, _> = widest.into_values().chain([gap]).flat_map(|gap| &gap.pods).collect();
        let is_counted = |pod: &usize| {
            self.cluster.is_ready(*pod) && (self.placement.node_of(*pod).is_some() || self.absences.contains_key(pod))
        };
        let ready = members.clone().filter(is_counted).count();

        // Before it drains the last ready replicas, the gate waits for other nodes, and for a guarded workload's replacements.
        let is_guarded = self.rollout.keeps_up(&self.cluster.applications.workloads[workload].id);
        let outlasts_wait = |absence: &Absence| {
            let cause = &self.outages.all[absence.outage];
            absence.outage == gap.outage
                || absence.ready_at.is_none_or(|time| !is_guarded && time > cause.begins_at + cause.seconds)
        };
        let is_spared = outage.drains && all.values().filter(|absence| outlasts_wait(absence)).count() < ready;
        let floor = self.floor(outage, members).min(ready).max(usize::from(is_spared));

        let own = || gap.pods.iter().filter(|(_, absence)| absence.outage == gap.outage);
        let telling = own().map(|(_, absence)| absence).max_by_key(|absence| absence.recovery);
        let nodes = all.values().filter_map(|absence| self.cluster.number_of(self.outages.all[absence.outage].node));
        Dip {
            least_ready: ready.saturating_sub(all.len()).max(floor),
            nodes: nodes.collect(),
            recovery: all.values().map(|absence| absence.recovery).min().unwrap_or(Recovery::Never),
            obstacle: telling.and_then(|absence| absence.obstacle.clone()),
            has_moved: own().any(|(&pod, _)| {
                self.cluster.pod(pod).node.as_ref() != Some(&self.cluster.applications.nodes[node].name)
            }),
        }
    }

    /// How many ready replicas the workload's budget keeps through a drain.
    fn floor(&self, outage: &Outage<'_>, members: std::ops::Range<usize>) -> usize {
        let workload = self.cluster.workload_of(members.start);
        // A replacement that tolerates the cordon may land on the same node, and stop with it.
        let is_heeded = outage.drains
            && self.is_evicted(outage, members.start)
            && !(outage.stops && workload.constraints.tolerates_cordon());
        let kept = self.budgets[members.start].iter().filter(|_| is_heeded).map(|&budget| {
            let others = self.budgeted[budget].iter().filter(|pod| !members.contains(pod)).count();
            self.cluster.applications.budgets[budget].least_healthy.saturating_sub(others)
        });
        kept.max().unwrap_or(0)
    }
}
