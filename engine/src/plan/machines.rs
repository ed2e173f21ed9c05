//! Machines that a provider has, and that are no node's at present: stopped ones, and orphans.

use super::builder::Builder;
use super::drift::Drift;
use super::standing::Standing;
use super::survey::Survey;
use crate::desired::{Desired, Node};
use crate::names::{Identity, NodeName, Role};
use crate::observed::{Observed, Occupant, Phase};
use crate::operation::Action;
use crate::provision::{Existing, MachineSettings, State};

/// The node's machine, if it is to be started. One that is to be replaced is not, if the cluster can do without it.
pub fn asleep<'a>(node: &Node, desired: &Desired, observed: &'a Observed) -> Option<&'a Existing> {
    let existing = observed.instances.get(&node.host).filter(|it| it.state == State::Stopped && !node.skip)?;
    (!observed.vouches_for(&node.host) || desired.renewal(node, observed).is_none()).then_some(existing)
}

/// Starts every stopped machine, and returns whether there was one.
pub fn wake(desired: &Desired, observed: &Observed, builder: &mut Builder) -> bool {
    let sleepers: Vec<_> =
        desired.nodes.values().filter_map(|node| Some((node, asleep(node, desired, observed)?))).collect();
    for (node, existing) in &sleepers {
        // With the file's settings, because the present ones may be why it does not start.
        let wanted = node.provision.as_ref().filter(|it| it.forces_replacement(&existing.settings).is_none());
        start(node, wanted.map_or(&existing.settings, |it| &it.settings), builder);
    }
    !sleepers.is_empty()
}

pub fn start(node: &Node, settings: &MachineSettings, builder: &mut Builder) {
    let step = builder.add(Action::StartMachine { settings: settings.clone() }, &node.identity, None, []);
    builder.mark_repair(step, true);
    builder.note_drift(Drift { node: node.identity.name.clone(), what: "its machine is stopped".into(), diff: None });
    builder.provisional("a stopped machine cannot be looked into, so what else it needs is planned once it runs");
}

/// The node that a machine was made for, by its name. Its role is not known.
pub fn intended_node(existing: &Existing, desired: &Desired) -> Option<Identity> {
    let name: NodeName =
        existing.instance.name.strip_prefix(desired.cluster.name.as_str())?.strip_prefix('-')?.parse().ok()?;
    Some(Identity { kube_name: (&name).into(), name, role: Role::Agent })
}

/// Deletes machines that were made for a node which never joined, and which has left the file.
pub fn delete_orphans(survey: &Survey<'_>, builder: &mut Builder) {
    let (desired, observed) = (survey.desired, survey.observed);
    for (host, existing) in &observed.instances {
        let Some(node) = intended_node(existing, desired) else { continue };
        let is_declared = desired.nodes.get(&node.name).is_some_and(|it| it.host == *host);
        let is_recorded =
            survey.view().and_then(|view| view.records.get(&node.name)).is_some_and(|it| it.place.key() == *host);
        if is_declared || is_recorded || matches!(survey.standing, Standing::Silent { .. }) {
            continue;
        }
        let is_unused = observed.machine(host).is_ok_and(|it| match &it.occupant {
            Occupant::Node(it) => it.phase == Phase::Waiting && survey.view().is_none(),
            _ if !it.exists => !has_unexplained_node(survey),
            occupant => matches!(occupant, Occupant::Nobody | Occupant::Prepared(_)),
        });
        if is_unused && !desired.nodes.contains_key(&node.name) {
            let step = builder.add(Action::DeleteMachine { instance: existing.instance.clone() }, &node, None, []);
            builder.mark_repair(step, true);
        } else {
            builder.warn(format!("{host} is marked as this cluster's but is none of its nodes, and is left alone"));
        }
    }
}

/// A machine that has never answered us may still have joined by itself, under any name.
fn has_unexplained_node(survey: &Survey<'_>) -> bool {
    let Some(view) = survey.view() else { return false };
    let known =
        view.records.values().map(|it| &it.identity).chain(survey.desired.nodes.values().map(|it| &it.identity));
    let known: std::collections::BTreeSet<_> = known.map(|it| &it.kube_name).collect();
    view.nodes.keys().chain(view.members.iter().filter_map(|it| it.node.as_ref())).any(|name| !known.contains(name))
}

/// An uninstalled host keeps its snapshots, but a deleted machine cannot.
pub fn warn_of_snapshots(observed: &Observed, builder: &mut Builder) {
    for (host, existing) in &observed.instances {
        let held = observed.machine(host).map_or(0, |machine| machine.snapshots.len());
        let deletion = Action::DeleteMachine { instance: existing.instance.clone() };
        if held > 0 && !builder.find(|it| it.action == deletion).is_empty() {
            builder.warn(format!(
                "{} on {host} will be deleted with it; `snapshot download` keeps one",
                crate::words::count(held, "snapshot")
            ));
        }
    }
}
