//! Says so where the cluster's lock alone cannot keep a second run away.

use crate::desired::Desired;
use crate::observed::Observed;
use crate::plan::{Disruption, Kind, Operation, Plan};
use crate::types::options::Goal;

const PREMISE: &str = "this relies on nobody else changing the cluster meanwhile";

pub fn warning(plan: &Plan, desired: &Desired, observed: &Observed) -> Option<String> {
    let declared = || desired.etcd_servers();
    // A system's lock is a Lease, which needs no server to be reached.
    if plan.operations.is_empty() || declared().any(|server| server.rendered.system.is_some()) {
        return None;
    }
    let view = observed.cluster.known();
    let reached = || observed.servers(&desired.cluster.name).map(|(_, server)| &server.identity.kube_name);
    let (locked, servers) = match view {
        Some(view) => (
            view.voters().filter(|voter| reached().any(|name| voter.node.as_ref() == Some(name))).count(),
            view.voters().count(),
        ),
        None => (declared().filter(|server| observed.machine(&server.host).is_ok()).count(), declared().count()),
    };
    let has = |is_it: fn(&Operation) -> bool| plan.operations.iter().any(is_it);
    let reboots_server = |operation: &Operation| {
        matches!(operation.kind(), Kind::Reboot | Kind::UpdateMachine) && operation.is_on_server()
    };
    if locked <= servers / 2 {
        let needs_majority = plan.goal == Goal::Converge
            && has(|operation| {
                !operation.repair
                    && (operation.disruption() != Disruption::None || operation.kind() == Kind::JoinServer)
            });
        let rest = if needs_majority { "; what disrupts a working node needs more, and will fail" } else { "" };
        Some(format!("{PREMISE}, because only {locked} of its {servers} servers can be locked from here{rest}"))
    } else if plan.goal == Goal::Restore && view.is_none() {
        Some(format!("{PREMISE}, because only the servers in the file are locked"))
    } else {
        (servers <= 2 && has(reboots_server))
            .then(|| format!("{PREMISE}, because a server drops the lock while it reboots"))
    }
}
