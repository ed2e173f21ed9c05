//! The checks of a plan that changes the version. Only an object of our own stacks refuses it.

use super::step::Step;
use super::usage::Usage;
use super::{checks, flags};
use crate::config::{Node, POOL_LABEL};
use crate::desired::Desired;
use crate::observed::{ClusterView, Installation, Observed};
use crate::types::names::Role;
use crate::types::version::Version;

fn is_selected(node: &Node, desired: &Desired) -> bool {
    !node.skip && desired.options.selects(&node.identity.name, node.labels.get(POOL_LABEL))
}

/// The oldest and the newest release that a server runs.
pub fn running(desired: &Desired, observed: &Observed) -> Option<(Version, Version)> {
    let installed = observed.servers(&desired.cluster.name).filter_map(|(_, server)| server.applied_version);
    let reported = observed.cluster.known().into_iter().flat_map(ClusterView::server_versions);
    let versions: Vec<_> = installed.chain(reported).collect();
    versions.iter().copied().min().zip(versions.iter().copied().max())
}

/// Present if the plan moves a server to a later release.
pub fn step(desired: &Desired, observed: &Observed) -> Option<Step> {
    let (oldest, _) = running(desired, observed)?;
    let runs = |node: &Node| installation(node, desired, observed).and_then(|server| server.applied_version);
    let servers = desired.with_role(Role::Server).filter(|server| is_selected(server, desired));
    let moving = servers.filter(|server| server.version > runs(server).unwrap_or(oldest));
    Some(Step::exact(oldest, moving.map(|server| server.version).max()?))
}

fn installation<'a>(node: &Node, desired: &Desired, observed: &'a Observed) -> Option<&'a Installation> {
    observed.installation_at(&node.host, &desired.cluster.name)
}

#[derive(Default)]
pub struct Verdict {
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
}

/// From the files alone.
pub fn judge(desired: &Desired, observed: &Observed) -> Verdict {
    let mut verdict = Verdict::default();
    if let Some((step, (_, newest))) = step(desired, observed).zip(running(desired, observed)) {
        // Once a server runs the new release, the fault is there, and a refusal would only strand the rollout.
        let new = checks::of_stacks(Step { from: newest, ..step }, desired, observed);
        for concern in checks::of_stacks(step, desired, observed) {
            let refuses = concern.blocks && new.contains(&concern);
            if refuses { &mut verdict.refusals } else { &mut verdict.warnings }.push(concern.message);
        }
        let own = desired.distribution.upgrade_concerns(&desired.cluster, step.from, step.to);
        verdict.warnings.extend(own.into_iter().map(|concern| concern.message).chain(step.unknown_removals_warning()));
    }
    let nodes = desired.nodes.values().filter(|node| is_selected(node, desired)).filter_map(|node| {
        Some((node, Step::exact(installation(node, desired, observed)?.applied_version?, node.version)))
    });
    verdict.warnings.extend(flags::concerns(desired, nodes).into_iter().map(|concern| concern.message));
    verdict
}

/// From what the cluster has told, or has not.
pub fn warnings(step: Step, desired: &Desired, usage: &Usage) -> Vec<String> {
    let concerns = checks::of_usage(step, desired, usage).into_iter().chain(checks::of_support(step.to, usage.today));
    concerns.map(|concern| concern.message).chain(checks::blind_spots(desired, usage)).collect()
}
