//! The rollout's order, in a few sentences.

use crate::check::Cost;
use crate::plan::{Action, Kind, Operation, Plan};
use crate::types::names::Role;
use crate::types::options::Goal;
use crate::types::words;

/// The verb for one node and for several, if the operation is a milestone.
fn verbs(operation: &Operation) -> Option<(&'static str, &'static str)> {
    Some(match operation.kind() {
        Kind::InitServer => ("founds the cluster", "found the cluster"),
        Kind::JoinServer | Kind::JoinAgent => ("joins", "join"),
        Kind::Start | Kind::StartMachine => ("starts", "start"),
        Kind::UpdateMachine | Kind::Reboot => ("reboots", "reboot"),
        Kind::Restart => ("restarts", "restart"),
        Kind::DeleteNode => ("leaves", "leave"),
        Kind::Snapshot => ("is snapshotted", ""),
        Kind::AwaitComponents => ("must be healthy", ""),
        Kind::ApplyStack => ("is applied", "are applied"),
        Kind::PruneStack => ("is pruned", "are pruned"),
        Kind::Stop => ("stops", "stop"),
        Kind::ResetServer => ("is reset", ""),
        Kind::Rejoin => ("rejoins", "rejoin"),
        _ => return None,
    })
}

pub fn stages(plan: &Plan, cost: Cost) -> Vec<String> {
    let milestones: Vec<_> = plan
        .operations
        .iter()
        .filter_map(|operation| {
            let verbs = match plan.goal {
                Goal::Destroy if !plan.provisional => ("is wiped", "are wiped"),
                _ => verbs(operation)?,
            };
            let (role, subject) = match (&operation.node, operation.kind()) {
                (Some(node), _) => (node.role, node.name.as_str()),
                _ if let Action::Stack { name, .. } = &operation.action => (Role::Server, name.as_str()),
                (None, Kind::Snapshot) => (Role::Server, "etcd"),
                (None, Kind::AwaitComponents) => (Role::Server, "the packaged components"),
                (None, _) => return None,
            };
            Some(((verbs, role, operation.repair), subject, operation.kind()))
        })
        .collect();
    // The planner lists operations in the order in which their chains run.
    let stages = milestones.chunk_by(|a, b| a.0 == b.0).map(|stage| {
        let (((one, many), role, is_repair), first, kind) = stage[0];
        let pace = match role {
            _ if stage.len() == 1 => return format!("{first} {one}"),
            _ if matches!(kind, Kind::ApplyStack | Kind::PruneStack) => "as `depends_on` allows".into(),
            _ if is_repair || plan.goal == Goal::Destroy || matches!(kind, Kind::JoinAgent | Kind::Stop) => {
                "together".into()
            }
            Role::Agent if kind == Kind::Rejoin => "together".into(),
            Role::Agent if cost.agents_out_at_once > 1 => format!("up to {} at a time", cost.agents_out_at_once),
            Role::Server | Role::Agent => "one at a time".into(),
        };
        format!("{} {many}, {pace}", words::list(stage.iter().map(|(_, name, _)| name), 5))
    });
    stages.collect()
}
