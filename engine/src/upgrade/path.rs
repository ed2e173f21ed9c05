//! The way from one release to a later one, and what stands in the way of each step.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::step::Step;
use super::usage::Usage;
use super::{checks, flags};
use crate::config::{Channels, Concern, Config, Topic};
use crate::desired::Desired;
use crate::observed::Observed;
use crate::plan::{Action, Operation, Plan, Target};
use crate::types::failure::Failure;
use crate::types::names::OperationId;
use crate::types::options::Goal;
use crate::types::version::Version;

pub use super::checks::blind_spots;

/// Decades of releases. More is a slip of the finger.
pub const MAX_STEPS: i64 = 50;
/// Later than any real patch release.
const LAST_PATCH: u16 = 999;

pub fn channels(config: &Config) -> Channels {
    config.distribution.channels()
}

/// Whether a cluster at `from` can be led to `to` at all.
pub fn check_target(from: Version, to: Version) -> Result<(), Failure> {
    if to.is_of_k3s() != from.is_of_k3s() {
        Err(format!("{to} is no release of this distribution; write it like {from}").into())
    } else if to < from {
        Err(format!("{to} would be a downgrade from {from}; name a later release").into())
    } else if to.minors_after(from) > MAX_STEPS {
        Err(format!("{to} is more than {MAX_STEPS} minor versions after {from}; name a nearer release").into())
    } else {
        Ok(())
    }
}

/// One minor version at a time, each at the newest of `releases` that it has.
pub fn steps(desired: &Desired, from: Version, to: Version, releases: &BTreeSet<Version>) -> Vec<Step> {
    let newest_of = |minors| releases.iter().copied().rfind(|release| release.minors_after(from) == minors);
    let warns = |from, to| desired.distribution.upgrade_warning(from, to).is_some();
    let (mut steps, mut at) = (Vec::new(), from);
    for minors in 1..to.minors_after(from) {
        let revision = if from.is_of_k3s() { "+k3s1" } else { "" };
        let last = || format!("v1.{}.{LAST_PATCH}{revision}", i64::from(from.minor()) + minors).parse().ok();
        let Some(next) = newest_of(minors).or_else(last) else { continue };
        steps.push(Step { from: at, to: next, is_exact: releases.contains(&next) });
        at = next;
    }
    steps.extend((to > at).then(|| Step::exact(at, to)));
    // A patch release comes first only where it spares the cluster a risk.
    if let Some((first, patch)) = steps.first_mut().filter(|first| first.changes_minor()).zip(newest_of(0))
        && warns(from, first.to)
        && !warns(from, patch)
        && !warns(patch, first.to)
    {
        first.from = patch;
        steps.insert(0, Step::exact(from, patch));
    }
    steps
}

/// All but what only the hosts can tell.
pub fn concerns(step: Step, desired: &Desired, observed: &Observed, usage: &Usage) -> Vec<Concern> {
    let distribution = &desired.distribution;
    let etcd = distribution.upgrade_warning(step.from, step.to).map(|text| Concern::warning(Topic::Etcd, text.into()));
    let nodes = desired.nodes.values().filter(|node| !node.skip).map(|node| (node, step));
    [
        checks::of_stacks(step, desired, observed),
        checks::of_usage(step, desired, usage),
        flags::concerns(desired, nodes),
        distribution.upgrade_concerns(&desired.cluster, step.from, step.to),
        etcd.into_iter().chain(checks::of_support(step.to, usage.today)).collect(),
    ]
    .concat()
}

/// A restart of each host onto the release, to be shown to the backend's preflight and never run.
/// A machine whose whole system is the distribution's has no host of its own to ask about.
pub fn trial(version: Version, desired: &Desired, observed: &Observed) -> (Plan, Desired) {
    let mut desired = desired.clone();
    desired.cluster.version = version;
    Arc::make_mut(&mut desired.nodes).values_mut().for_each(|node| node.version = version);
    let hosts = desired.nodes.values().filter(|node| !node.skip && node.rendered.system.is_none());
    let operations = hosts.filter_map(|node| {
        Some(Operation {
            id: OperationId::new(node.identity.name.as_str()),
            action: Action::Restart { new_certificates: false, onto_etcd: false, reboots: false },
            node: Some(node.identity.clone()),
            target: Some(Target { host: node.host.clone(), machine: observed.machine(&node.host).ok()?.id.clone() }),
            repair: false,
            after: Vec::new(),
        })
    });
    let plan = Plan {
        goal: Goal::Converge,
        provisional: false,
        operations: operations.collect(),
        stacks: Vec::new(),
        drift: Vec::new(),
        blocked: Vec::new(),
        warnings: Vec::new(),
        loss: None,
        outlook: None,
    };
    (plan, desired)
}
