//! Starts the machines that a provider has stopped.

use super::builder::Builder;
use crate::config::Node;
use crate::desired::Desired;
use crate::observed::Observed;
use crate::plan::{Action, Drift};
use crate::types::machine::{MachineSettings, MachineStatus, State};

/// The node's machine, if it is to be started. One that is to be replaced is not, if the cluster can do without it.
pub fn machine_to_start<'a>(node: &Node, desired: &Desired, observed: &'a Observed) -> Option<&'a MachineStatus> {
    let existing =
        observed.instances.get(&node.host).filter(|instance| instance.state == State::Stopped && !node.skip)?;
    (!observed.vouches_for(&node.host) || desired.replace_reason(node, observed).is_none()).then_some(existing)
}

/// Starts every stopped machine, and returns whether there was one.
pub fn start_all(desired: &Desired, observed: &Observed, builder: &mut Builder) -> bool {
    let stopped: Vec<_> =
        desired.nodes.values().filter_map(|node| Some((node, machine_to_start(node, desired, observed)?))).collect();
    for (node, existing) in &stopped {
        // With the file's settings, because the present ones may be why it does not start.
        let wanted = node.machine_spec.as_ref().filter(|spec| spec.forces_replacement(&existing.settings).is_none());
        start(node, wanted.map_or(&existing.settings, |spec| &spec.settings), builder);
    }
    !stopped.is_empty()
}

pub fn start(node: &Node, settings: &MachineSettings, builder: &mut Builder) {
    let step = builder.add(Action::StartMachine { settings: settings.clone() }, &node.identity, None, []);
    builder.mark_repair(step, true);
    builder.note_drift(Drift { node: node.identity.name.clone(), what: "its machine is stopped".into(), diff: None });
    builder.mark_provisional("a stopped machine cannot be looked into, so what else it needs is planned once it runs");
}
