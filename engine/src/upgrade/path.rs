//! The way from one release to a later one, and what stands in the way of each step.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::step::Step;
use super::usage::Usage;
use super::{checks, flags};
use crate::config::{Channels, Concern, Config, Node, Topic};
use crate::desired::Desired;
use crate::observed::Observed;
use crate::plan::{Action, Operation, Plan, Target};
use crate::types::failure::{ErrorCode, Failure};
use crate::types::names::{OperationId, Role};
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
        Err(ErrorCode::InvalidInput.because(format!("{to} is no release of this distribution; write it like {from}")))
    } else if to < from {
        Err(ErrorCode::InvalidInput.because(format!("{to} would be a downgrade from {from}; name a later release")))
    } else if to.minors_after(from) > MAX_STEPS {
        Err(ErrorCode::InvalidInput
            .because(format!("{to} is more than {MAX_STEPS} minor versions after {from}; name a nearer release")))
    } else {
        Ok(())
    }
}

/// One minor version at a time, each at the newest of `releases` that it has.
pub fn steps(desired: &Desired, from: Version, to: Version, releases: &BTreeSet<Version>) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    let mut at = from;
    while let Some(step) = direct_step(at, to, releases) {
        let detour = desired.distribution.release_on_the_way(at, step.to).map(|earliest| {
            let warns = |from, to| desired.distribution.upgrade_warning(from, to).is_some();
            let is_safe = |&&release: &&Version| !warns(at, release) && !warns(release, step.to);
            let newest = releases
                .range(earliest..step.to)
                .rfind(|release| release.minor() == earliest.minor() && is_safe(release));
            Step { prepares_etcd: true, ..Step::exact(at, newest.copied().unwrap_or(earliest)) }
        });
        let step = detour.unwrap_or(step);
        at = step.to;
        steps.push(step);
    }
    steps
}

fn direct_step(from: Version, to: Version, releases: &BTreeSet<Version>) -> Option<Step> {
    if to.minors_after(from) < 2 {
        return (to > from).then(|| Step::exact(from, to));
    }
    let revision = if from.is_of_k3s() { "+k3s1" } else { "" };
    let last = || format!("v1.{}.{LAST_PATCH}{revision}", from.minor().checked_add(1)?).parse().ok();
    let next = releases.iter().copied().rfind(|release| release.minors_after(from) == 1).or_else(last)?;
    Some(Step { is_exact: releases.contains(&next), ..Step::exact(from, next) })
}

/// An agent that the file holds back stays where it is.
fn moves(node: &Node, desired: &Desired) -> bool {
    !node.skip && (node.identity.role == Role::Server || node.version >= desired.cluster.version)
}

/// All but what only the hosts can tell.
pub fn concerns(step: Step, desired: &Desired, observed: &Observed, usage: &Usage) -> Vec<Concern> {
    let distribution = &desired.distribution;
    let detour = step
        .prepares_etcd
        .then_some("the path stops here, because the next minor version of etcd needs this one's first");
    let etcd = distribution.upgrade_warning(step.from, step.to).or(detour);
    let etcd = etcd.map(|text| Concern::warning(Topic::Etcd, text.into()));
    let nodes = desired.nodes.values().filter(|node| moves(node, desired)).map(|node| (node, step));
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
    let mut upgraded = desired.clone();
    upgraded.cluster.version = version;
    let nodes = Arc::make_mut(&mut upgraded.nodes).values_mut();
    nodes.filter(|node| moves(node, desired)).for_each(|node| node.version = version);
    let hosts = desired.nodes.values().filter(|node| moves(node, desired) && node.rendered.system.is_none());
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
    (Plan { operations: operations.collect(), ..Plan::empty(Goal::Converge) }, upgraded)
}
