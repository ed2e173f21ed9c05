//! Puts the cluster back to a snapshot: every server is marked and stopped, one is reset, and the rest join it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::builder::{Builder, Index};
use super::claims::Claims;
use super::cluster_state::ClusterState;
use super::firewall::Firewalls;
use super::groups::{Joiner, NodeGroups};
use super::{refusals, stopped};
use crate::config::Node;
use crate::desired::Desired;
use crate::observed::{Generation, Observed, Phase, Record, RestoreIntent, RestoreStage, Snapshot};
use crate::plan::{Action, Plan, Target};
use crate::types::failure::{Failure, SKIP_ADVICE};
use crate::types::names::{NodeName, Role};
use crate::types::options::{Goal, Restore};
use crate::types::words;

pub fn restore(desired: &Desired, observed: &Observed, source: &Restore) -> Plan {
    let mut builder = Builder::new(Goal::Restore, desired);
    if stopped::start_all(desired, observed, &mut builder) {
        return builder.finish();
    }
    // Going back to a snapshot may go back to its release.
    let versions = matches!(source, Restore::Server(_)).then(|| refusals::versions(desired, observed));
    refusals::settings(desired, observed)
        .into_iter()
        .chain(versions.into_iter().flatten())
        .for_each(|cause| builder.block_cluster(cause));
    let groups = participants(desired, observed, &mut builder);
    let servers: Vec<&Joiner<'_>> = groups.joiners.iter().filter(|joiner| is_server(joiner.node)).collect();
    let unfinished = observed.unfinished_restore(&desired.cluster.name);
    match leader(&servers, source, unfinished, desired) {
        _ if builder.is_blocked() => {}
        Ok((leader, loss)) => {
            builder.note_loss(loss);
            add_operations(&groups, &servers, leader, source, &mut builder);
        }
        Err(cause) => builder.block_cluster(cause),
    }
    builder.finish()
}

fn is_server(node: &Node) -> bool {
    node.identity.role == Role::Server
}

/// Every node whose machine is at hand, as a joiner. A server that is out of reach blocks the restore.
fn participants<'a>(desired: &'a Desired, observed: &'a Observed, builder: &mut Builder) -> NodeGroups<'a> {
    let mut groups = NodeGroups::empty(desired, observed, ClusterState::Unfounded);
    let claims = Claims::of(desired, observed, None);
    for node in desired.nodes.values() {
        let name = &node.identity.name;
        let usable = if node.skip { Err("it is skipped".into()) } else { groups.usable_machine(node, &claims) };
        match usable {
            Ok(machine) => groups.joiners.push(Joiner {
                node,
                target: Target { host: node.host.clone(), machine: machine.id.clone() },
                begun: machine.installation_of(&desired.cluster.name),
                machine: Cow::Borrowed(machine),
                former: None,
                replaces: false,
                is_resized: false,
                replacements: 0,
            }),
            Err(cause) if is_server(node) => builder.block(
                name,
                format!(
                    "a restore needs every server: {}; if it is lost for good, remove it or give it a new `host`",
                    cause.cause.replace(SKIP_ADVICE, "")
                ),
            ),
            Err(cause) => builder.warn(format!("{name} is left out, and may need `apply --replace` later: {cause}")),
        }
    }

    let taking_part: BTreeSet<_> = groups.joiners.iter().map(|joiner| &joiner.target.machine).collect();
    for (machine, other) in
        observed.installations(&desired.cluster.name).filter(|(_, installation)| installation.is_server())
    {
        if !taking_part.contains(&machine.id) && !builder.is_blocked() {
            let cause =
                "it is a server on a machine that the file does not name; put it back, or apply its removal first";
            builder.block(&other.identity.name, cause);
        }
    }
    groups
}

/// The server that is reset, and what that loses.
fn leader<'a>(
    servers: &[&'a Joiner<'a>],
    source: &Restore,
    unfinished: Option<&RestoreIntent>,
    desired: &Desired,
) -> Result<(&'a Joiner<'a>, String), Failure> {
    let named = |name: &NodeName| servers.iter().copied().find(|server| server.node.identity.name == *name);
    let begun = unfinished.filter(|intent| intent.source == source.argument()).and_then(|intent| named(&intent.leader));
    let members = servers.iter().copied().filter(|server| server.node.identity.runs_etcd());
    let any = begun
        .or(members.clone().min_by_key(|server| (server.begun.is_none(), !server.node.identity.serves_api())))
        .ok_or("the file has no server")?;
    let taken_at = Snapshot::time_in(&source.argument());
    let time = taken_at.map_or("the snapshot".into(), |time| time.strftime("%F %T UTC").to_string());
    let loss = format!("Everything written to the cluster since {time} is lost");
    match source {
        Restore::File(_) => Ok((any, loss)),
        Restore::Named(name) => {
            let holds = |server: &&Joiner<'_>| server.machine.snapshots.iter().any(|snapshot| snapshot.name == *name);
            match begun.into_iter().chain(members).find(holds) {
                Some(holder) => Ok((holder, loss)),
                None if desired.cluster.snapshots.s3.is_some() && !name.contains('/') => {
                    Ok((any, loss + ". No server has it, so it is fetched from S3, on K3s only once all have stopped"))
                }
                None => {
                    Err(format!("no server has a snapshot {name}, nor is it a file; see `clusterplan snapshot list`")
                        .into())
                }
            }
        }
        Restore::Server(name) => match named(name) {
            Some(server)
                if server
                    .begun
                    .is_some_and(|installation| installation.has_etcd_data && !installation.is_on_sqlite) =>
            {
                Ok((server, format!("Whatever was written to the cluster and did not reach {name} is lost")))
            }
            _ => Err(format!("{name} is not a server in the file that holds etcd's data").into()),
        },
    }
}

fn add_operations(
    groups: &NodeGroups<'_>,
    servers: &[&Joiner<'_>],
    leader: &Joiner<'_>,
    source: &Restore,
    builder: &mut Builder,
) {
    let (observed, cluster) = (groups.observed, &groups.desired.cluster.name);
    let (unfinished, latest) = (observed.unfinished_restore(cluster), observed.latest_generation(cluster));
    let stage = |server: &Joiner<'_>| {
        let marked = server.machine.restore.as_ref().filter(|marked| marked.generation.as_ref() == latest);
        marked.filter(|marked| marked.source == source.argument()).map(|marked| marked.stage)
    };
    let marks = servers.iter().filter_map(|server| server.machine.restore.as_ref());
    let other =
        marks.filter(|marked| marked.generation.as_ref() == latest).find(|marked| marked.source != source.argument());
    let name = &leader.node.identity.name;
    // A follower that is marked as rebuilt has no data, so only the first leader can carry on.
    let resumes = other.is_none()
        && unfinished.is_some_and(|intent| intent.leader == *name)
        && stage(leader) == Some(RestoreStage::Rebuilt);
    let next = Generation { number: latest.map_or(0, |latest| latest.number).saturating_add(1), leader: name.clone() };
    let intent = RestoreIntent {
        source: source.argument(),
        leader: name.clone(),
        stage: RestoreStage::Marked,
        generation: if resumes { latest.cloned() } else { Some(next) },
    };
    // Without a mark, only the restored cluster can say that a server is one of its own.
    let is_member =
        |server: &Joiner<'_>| groups.observed.cluster.known().is_some_and(|view| view.is_up(&server.node.identity));
    let is_back = |server: &Joiner<'_>| {
        resumes
            && stage(server).map_or(is_member(server), |stage| stage == RestoreStage::Rebuilt)
            && server.begun.is_some_and(|installation| installation.phase == Phase::Joined)
    };
    observed
        .split(cluster)
        .into_iter()
        .for_each(|split| builder.warn(format!("{}; this replaces them all", split.describe())));
    other
        .into_iter()
        .for_each(|marked| builder.warn(format!("this gives up the unfinished restore of {}", marked.source)));
    builder.warn("a former server that is not in the file must stay off, or it would go on as a second cluster");
    if !matches!(source, Restore::Server(_)) {
        builder
            .warn("the file's `version` and networks must be those of the snapshot's time; volumes stay as they are");
    }

    groups.desired.distribution.restore_warning().into_iter().for_each(|warning| builder.warn(warning));

    let firewalls = Firewalls::open(groups, builder);
    let add = |builder: &mut Builder, action, joiner: &Joiner<'_>, after: &[Index]| {
        builder.add(action, &joiner.node.identity, Some(&joiner.target), after.iter().copied())
    };
    let record = |joiner: &Joiner<'_>| Box::new(Record::new(joiner.node, &joiner.machine));

    // Nothing is stopped before all that can fail beforehand has passed.
    let mut last: Vec<Index> = servers.iter().flat_map(|server| server.prepare(&firewalls, builder, &[])).collect();
    if !resumes {
        last = vec![add(builder, Action::StageSnapshot, leader, &last)];
    }
    let unmarked: Vec<_> =
        servers.iter().filter(|server| !resumes || (stage(server).is_none() && !is_back(server))).collect();
    for action in [Action::MarkRestore { intent: intent.clone() }, Action::Stop] {
        let steps: Vec<_> = unmarked.iter().map(|server| add(builder, action.clone(), server, &last)).collect();
        last = if steps.is_empty() { last } else { steps };
    }

    let mut followers: Vec<_> = servers.iter().filter(|server| server.target != leader.target).collect();
    followers.sort_by_key(|server| stage(server) != Some(RestoreStage::Rebuilt));
    let reset = Action::ResetServer { record: record(leader) };
    // A leader without an API is not back before a server with one is.
    let first_api = followers.iter().find(|server| server.node.identity.serves_api());
    let first_api = first_api.filter(|_| !is_back(leader) && !leader.node.identity.serves_api());
    let mut restarted = Vec::new();
    if first_api.is_some() {
        last = vec![add(builder, reset.clone(), leader, &last)];
        restarted.clone_from(&last);
    }
    for server in servers.iter().filter(|server| is_back(server)) {
        let step = add(builder, Action::Start, server, &restarted);
        last.push(builder.mark_repair(step, true));
    }
    if let Some(server) = first_api {
        if !is_back(server) {
            last = vec![add(builder, Action::Rejoin { record: record(server) }, server, &last)];
        }
        last = vec![leader.register(builder, &last)];
    } else if !is_back(leader) {
        last = vec![add(builder, reset, leader, &last)];
    }
    let has_joined =
        |server: &Joiner<'_>| is_back(server) || first_api.is_some_and(|first| first.target == server.target);
    for server in followers.iter().filter(|server| !has_joined(server)) {
        last = vec![add(builder, Action::Rejoin { record: record(server) }, server, &last)];
    }

    let mut joined = last.clone();
    for agent in groups.joiners.iter().filter(|joiner| !is_server(joiner.node) && joiner.begun.is_some()) {
        let after = [agent.prepare(&firewalls, builder, &[]), last.clone()].concat();
        joined.push(add(builder, Action::Rejoin { record: record(agent) }, agent, &after));
    }
    // The leader's mark goes last: it is what tells a second run that the data is already back.
    let joined: Vec<Index> = builder.gather("joined", &joined).into_iter().collect();
    let ended: Vec<_> = followers.iter().map(|server| add(builder, Action::EndRestore, server, &joined)).collect();
    add(builder, Action::EndRestore, leader, &[ended, joined].concat());

    let new = groups.joiners.iter().filter(|joiner| !is_server(joiner.node) && joiner.begun.is_none());
    let new = words::list(new.map(|joiner| &joiner.node.identity.name), 5);
    if !new.is_empty() {
        builder.warn(format!("the next apply adds {new}"));
    }
}
