//! What an operation was planned for, beyond what the plan shows.

use serde::{Deserialize, Serialize};

use crate::observed::Observed;
use crate::plan::{Action, Operation, StackStep};
use crate::types::names::MachineId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub machine: Option<MachineId>,
    pub was_down: bool,
    /// It concerns a machine that did not exist yet.
    pub is_open_ended: bool,
    /// The packages, firewall rules, etcd member, former names, key or objects concerned.
    pub items: Vec<String>,
}

impl Scope {
    pub fn of(operation: &Operation, observed: &Observed) -> Self {
        let items = match &operation.action {
            Action::InstallDeps { packages, .. } => packages.iter().map(ToString::to_string).collect(),
            Action::ConfigureHost { meet, undo } => meet.iter().chain(undo).map(ToString::to_string).collect(),
            Action::OpenFirewall { rules, .. } | Action::CloseFirewall { rules, .. } => {
                rules.iter().map(ToString::to_string).collect()
            }
            Action::Rename { former } => former.iter().map(ToString::to_string).collect(),
            Action::ChangeKeys { key, .. } | Action::RewriteSecrets { key } => vec![key.to_string()],
            Action::Uninstall { .. } => {
                let machine = operation.target.as_ref().and_then(|target| observed.machine(&target.host).ok());
                machine.map(|machine| machine.volumes.clone()).unwrap_or_default()
            }
            Action::RemoveMember { member } => vec![format!("{:x}", member.0)],
            Action::Stack { step: StackStep::Define(objects) | StackStep::Apply(objects), .. } => {
                objects.keys().map(ToString::to_string).collect()
            }
            Action::Stack { step: StackStep::Prune { doomed, .. } | StackStep::Replace(doomed), .. } => {
                doomed.iter().map(|(id, uid)| format!("{id} {uid}")).collect()
            }
            Action::Stack { step: StackStep::Await, .. }
            | Action::CreateMachine { .. }
            | Action::StartMachine { .. }
            | Action::UpdateMachine { .. }
            | Action::DeleteMachine { .. }
            | Action::RunScript
            | Action::Reboot { .. }
            | Action::StageBinary
            | Action::InitServer { .. }
            | Action::JoinServer { .. }
            | Action::JoinAgent { .. }
            | Action::Start
            | Action::Restart { .. }
            | Action::UpgradeControlPlane
            | Action::Check
            | Action::Snapshot
            | Action::AwaitComponents { .. }
            | Action::RotateToken
            | Action::Adopt { .. }
            | Action::Release
            | Action::DeleteRecords
            | Action::StageSnapshot
            | Action::MarkRestore { .. }
            | Action::Stop
            | Action::ResetServer { .. }
            | Action::Rejoin { .. }
            | Action::EndRestore
            | Action::UpdateNode { .. }
            | Action::MarkProtection { .. }
            | Action::Drain { .. }
            | Action::Uncordon
            | Action::DeleteNode { .. }
            | Action::DeleteRecord
            | Action::WriteFiles
            | Action::UpdateProxy
            | Action::Barrier => Vec::new(),
        };
        Scope {
            machine: operation.target.as_ref().map(|target| target.machine.clone()),
            was_down: operation.repair,
            is_open_ended: operation.target.as_ref().is_some_and(|target| target.machine.is_unmade())
                || matches!(operation.action, Action::OpenFirewall { newcomer: Some(_), .. }),
            items,
        }
    }
}
