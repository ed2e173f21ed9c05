//! The planner: a pure function from what is desired and what was observed to a graph of operations.

mod adoption;
mod agents;
mod availability;
mod batches;
mod builder;
mod certificates;
mod claims;
mod cluster_state;
mod current;
mod destroy;
mod downtime;
mod drift;
mod faults;
mod firewall;
mod groups;
mod host;
mod joiner;
mod machines;
mod narrow;
mod proxies;
mod refusals;
mod release;
mod reliance;
mod removal;
mod restore;
mod secrets_key;
mod servers;
mod stacks;
mod stopped;
mod token;

use self::batches::ReplicaSets;
use self::builder::Builder;
use self::cluster_state::ClusterState;
use self::groups::NodeGroups;
use self::servers::ServerChain;
use crate::desired::Desired;
use crate::observed::Observed;
use crate::plan::{Action, Kind, Plan};
use crate::types::options::Goal;
use crate::upgrade;

pub use self::downtime::add_forecast;

pub fn plan(desired: &Desired, observed: &Observed) -> Plan {
    let observed = &*observed.after(&desired.renames);
    let mut plan = plan_for_goal(desired, observed);
    plan.warnings.extend(reliance::warning(&plan, desired, observed));
    plan.warnings.extend(downtime::idle_patterns(desired, observed));
    add_forecast(&mut plan, desired, observed);
    plan
}

fn plan_for_goal(desired: &Desired, observed: &Observed) -> Plan {
    if let Some(cause) = desired.distribution.objection(desired.goal, &desired.options) {
        let mut builder = Builder::new(desired.goal, desired);
        builder.block_cluster(cause);
        return builder.finish();
    }
    match (desired.goal, &desired.options.restore) {
        (Goal::Restore, Some(source)) => restore::restore(desired, observed, source),
        (Goal::Converge | Goal::Restore, _) => converge(desired, observed),
        (Goal::Destroy, _) => destroy::destroy(desired, observed),
        (Goal::Release, _) => release::plan(desired, observed),
    }
}

fn converge(desired: &Desired, observed: &Observed) -> Plan {
    let mut builder = Builder::new(Goal::Converge, desired);
    let mut refusals = refusals::refusals(desired, observed);
    refusals.extend(faults::judge(desired, observed, &mut builder));
    // A version that is refused as such is not worth the advice.
    if refusals.is_empty() {
        let verdict = upgrade::planned::judge(desired, observed);
        verdict.warnings.into_iter().for_each(|warning| builder.warn(warning));
        refusals.extend(verdict.refusals);
    }
    if !refusals.is_empty() {
        refusals.into_iter().for_each(|cause| builder.block_cluster(cause));
        return builder.finish();
    }

    if adoption::adopt(desired, observed, &mut builder) {
        return narrow::narrow(builder.finish(), desired, observed);
    }
    if let Some(split) = observed.split(&desired.cluster.name) {
        builder.warn(format!(
            "{}. The latest stays, and what was written to any other is set aside or wiped; to keep that instead, \
             run `clusterplan snapshot restore --from-server NODE`",
            split.describe()
        ));
    }
    if let Some(surge) = &desired.surge {
        builder.mark_provisional(format!("{surge} keeps up the number of servers, and the next plan removes it"));
    }
    availability::availability_warnings(desired.nodes.values()).into_iter().for_each(|warning| builder.warn(warning));
    if stopped::start_all(desired, observed, &mut builder) && observed.cluster.known().is_none() {
        return narrow::narrow(builder.finish(), desired, observed);
    }

    let mut groups = NodeGroups::classify(desired, observed, &mut builder);
    let rotated = token::rotate(&mut groups, &mut builder);
    certificates::warn(&groups, &mut builder);
    let firewalls = firewall::Firewalls::open(&groups, &mut builder);
    let mut servers = ServerChain::grow(&groups, &firewalls, rotated, &mut builder);
    // Pods should have the new agents to move to before a server is drained. But no agent may be
    // newer than a server, so old servers that leave during an upgrade go first.
    let joined = if servers.leavers_hold_up_agents() {
        servers.shrink(None, &mut builder);
        agents::join(&groups, &firewalls, &servers, &mut builder)
    } else {
        let joined = agents::join(&groups, &firewalls, &servers, &mut builder);
        servers.shrink(joined.all, &mut builder);
        joined
    };
    agents::roll(&groups, &firewalls, &servers, &joined, &ReplicaSets::of(observed), &mut builder);
    servers.update_proxies(&mut builder);
    for (node, target, record) in &groups.updates {
        let action = Action::UpdateNode { record: Box::new(record.clone()) };
        builder.add(action, &node.identity, target.as_ref(), []);
    }
    // `destroy` heeds the markers of a cluster that is lost, so they must be able to follow the file.
    if servers.api.is_err() {
        for current in
            groups.current_nodes.iter().filter(|current| current.installation.protect != current.node.protect)
        {
            let action = Action::MarkProtection { protect: current.node.protect };
            builder.add(action, &current.node.identity, Some(&current.target), []);
        }
    }
    if !matches!(groups.cluster_state, ClusterState::Silent { .. }) {
        firewalls.close(&mut builder);
        if servers.api.is_ok() && desired.concerns_stacks(observed.cluster.known()) {
            let joins = builder.find(|operation| operation.kind() == Kind::JoinAgent);
            let nodes = builder.gather("nodes", &joins).into_iter().collect();
            stacks::plan(desired, observed, stacks::Prerequisites { api: servers.end(), nodes }, &mut builder);
        }
    }
    machines::delete_orphans(&groups, &mut builder);
    machines::warn_of_snapshots(observed, &mut builder);

    drift::warn_of_drop_ins(&groups, &mut builder);
    drift::find(&groups).into_iter().for_each(|drift| builder.note_drift(drift));
    narrow::narrow(builder.finish(), desired, observed)
}
