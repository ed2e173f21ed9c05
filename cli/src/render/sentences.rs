//! What text and Markdown both say about a plan.

use std::collections::HashMap;

use clusterplan_engine::plan::{Kind, ObjectAction, ObjectChange, ObjectDrift, ReleaseChange};
use clusterplan_engine::report::{Basis, NodeChange, Report};
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::words::{count, list, printable};

pub fn size(report: &Report) -> String {
    let cluster = &report.cluster;
    format!("{}, {}, {}", count(cluster.servers, "server"), count(cluster.agents, "agent"), cluster.version)
}

pub fn totals(report: &Report) -> String {
    let summary = report.summary;
    format!("{} to add, {} to change, {} to remove", summary.add, summary.change, summary.remove)
}

/// What a reader must know if the plan was not made from real machines, as they are.
pub fn caveats(report: &Report) -> impl Iterator<Item = &'static str> {
    let basis = match report.basis {
        Basis::Machines => None,
        Basis::Stored => Some("This plan is from the last stored observation; the machines may have changed since."),
        Basis::Files => {
            Some("This plan compares files, not machines: it takes the older file as applied, and cannot see drift.")
        }
    };
    report.simulated.then_some("This plan is simulated: no machine was contacted.").into_iter().chain(basis)
}

pub fn no_base(report: &Report) -> Option<&'static str> {
    report.base.is_none().then_some("Edits that cause no operation are listed only with --base.")
}

/// For a plan with no operation.
pub fn only_settings(report: &Report) -> Option<String> {
    (!report.settings.is_empty())
        .then(|| format!("no operations, but {} edited", count(report.settings.len(), "setting")))
}

/// A setting's value, as TOML would have it.
pub fn value(value: &serde_json::Value) -> String {
    if value.is_null() { "unset".into() } else { value.to_string() }
}

pub fn drifted_objects(report: &Report) -> impl Iterator<Item = (&ObjectChange, &'static str)> {
    report.stacks.iter().flat_map(|stack| &stack.objects).filter_map(|object| {
        object.drift.map(|drift| match drift {
            ObjectDrift::Edited => (object, "it was edited"),
            ObjectDrift::Deleted => (object, "it was deleted"),
        })
    })
}

/// The objects of a release that have more to show than its labels, and what is said of the rest.
pub fn release(release: &ReleaseChange) -> (Vec<&ObjectChange>, Vec<String>) {
    let is_relabelled = |object: &&ObjectChange| {
        object.change == ObjectAction::Change && object.diff.is_empty() && object.note.is_none()
    };
    let (relabelled, rest): (Vec<_>, Vec<_>) = release.objects.iter().partition(is_relabelled);
    let notes = [
        release.objects.is_empty().then(|| "Helm changes none of its objects".into()),
        (!relabelled.is_empty())
            .then(|| format!("Only the shared labels change on {}", count(relabelled.len(), "more object"))),
        (!release.hooks.is_empty()).then(|| format!("These hooks run: {}", list(&release.hooks, 20))),
        (!release.known_at_apply.is_empty())
            .then(|| format!("Some fields are known only at apply, in {}", list(&release.known_at_apply, 10))),
    ];
    (rest, notes.into_iter().flatten().collect())
}

pub fn availability(report: &Report) -> String {
    let impact = &report.impact;
    match impact.least_margin {
        Some(margin) if impact.api_outage => {
            format!("API goes down for a moment ({} of {} servers at the least)", margin.servers_up, margin.servers)
        }
        None if report.loss.is_some() => "API is down until the first server is back".into(),
        None if impact.api_outage => "API goes down for good".into(),
        Some(margin) => format!(
            "API stays up ({} of {} servers at the least, {} to spare)",
            margin.servers_up, margin.servers, margin.spare
        ),
        None if writes_to_server(report) => "No working server restarts, and they take new files one at a time".into(),
        None => "No working server is disrupted".into(),
    }
}

fn writes_to_server(report: &Report) -> bool {
    let servers: Vec<_> =
        report.nodes.iter().filter(|node| node.role == Role::Server).map(|server| Some(&server.node)).collect();
    report.operations.iter().any(|step| step.kind == Kind::WriteFiles && servers.contains(&step.node.as_ref()))
}

pub fn impact(report: &Report) -> String {
    let impact = &report.impact;
    let mut sentences = vec![availability(report)];
    sentences.extend(
        (impact.agents_out_at_once > 0)
            .then(|| format!("At most {} out at once", count(impact.agents_out_at_once, "agent"))),
    );
    let objects = list(report.destroyed_objects(), 5);
    sentences.extend((!objects.is_empty()).then(|| format!("Data is deleted with {}", printable(&objects))));
    let releases = report.stacks.iter().filter_map(|stack| stack.release.as_ref()).flat_map(|release| &release.objects);
    let by_helm = list(releases.filter(|object| object.destroys).map(|object| &object.object), 5);
    sentences.extend((!by_helm.is_empty()).then(|| format!("Helm deletes data with {}", printable(&by_helm))));
    let unseen = list(report.unseen_stacks(), 5);
    sentences.extend((!unseen.is_empty()).then(|| format!("It is not known whether data is deleted from {unseen}")));
    sentences.push(match destroyed_nodes(report) {
        _ if let Some(loss) = &report.loss => printable(loss),
        0 if objects.is_empty() && by_helm.is_empty() && unseen.is_empty() => "Nothing is wiped".into(),
        0 => "No node is wiped".into(),
        1 => "1 node is wiped or abandoned".into(),
        many => format!("{many} nodes are wiped or abandoned"),
    });
    sentences.join(". ") + "."
}

pub fn duration(report: &Report) -> Option<String> {
    let seconds = usize::try_from(report.estimated_seconds?).ok()?;
    let minutes = seconds.saturating_add(30) / 60;
    let time = match minutes {
        _ if seconds < 90 => count(seconds.max(1), "second"),
        ..120 => count(minutes, "minute"),
        _ => count((minutes + 30) / 60, "hour"),
    };
    Some(format!("It should take about {time}, going by earlier runs."))
}

fn destroyed_nodes(report: &Report) -> usize {
    report.impact.destroyed.saturating_sub(report.destroyed_objects().count())
}

/// What a plan destroys, each as a number and its noun.
pub fn victims(report: &Report, machine: &str) -> [Option<String>; 2] {
    [(destroyed_nodes(report), machine), (report.destroyed_objects().count(), "object")]
        .map(|(number, noun)| (number > 0).then(|| count(number, noun)))
}

/// Completes "this plan".
pub fn harm(report: &Report) -> String {
    let [machines, objects] = victims(report, "machine");
    let harms = [
        machines.map(|count| format!("wipes or abandons {count}")),
        objects.map(|count| format!("deletes {count} with data")),
    ];
    harms.into_iter().flatten().collect::<Vec<_>>().join(" and ")
}

/// What happens to a node's pods and volumes, if that is known.
pub fn losses(node: &NodeChange) -> Option<String> {
    let evicts = node.evicted_pods.map(|pods| match list(&node.evictions, 5) {
        names if names.is_empty() => format!("evicts {}", count(pods, "pod")),
        names => format!("evicts {}: {names}", count(pods, "pod")),
    });
    let volumes = &node.lost_volumes;
    let loses =
        (!volumes.is_empty()).then(|| format!("loses {}: {}", count(volumes.len(), "local volume"), list(volumes, 20)));
    evicts.into_iter().chain(loses).reduce(|first, second| format!("{first}; {second}"))
}

/// Groups in the order in which each first appears.
pub fn group_by<T, K: std::hash::Hash + Eq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut places = HashMap::new();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

/// Nodes to which the same thing happens.
pub fn alike(nodes: &[NodeChange]) -> Vec<Vec<&NodeChange>> {
    group_by(nodes, |&node| (node.change, node.role, &node.steps, &node.diffs))
}
