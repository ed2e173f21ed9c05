//! Servers change one at a time, and etcd keeps its majority through each change.

use super::cost::Margin;
use super::facts::{Facts, Findings, Rule};
use crate::observed::MemberId;
use crate::plan::{Action, Disruption, Kind, Operation};
use crate::types::names::{KubeName, Role};

struct Voter<'a> {
    id: Option<MemberId>,
    node: Option<&'a KubeName>,
    up: bool,
}

fn server_name(operation: &Operation) -> Option<&KubeName> {
    operation.node.as_ref().filter(|node| node.role == Role::Server).map(|node| &node.kube_name)
}

pub fn check(facts: &Facts<'_>, found: &mut Findings) -> Option<Margin> {
    let is_up = |operation: &Operation| operation.node.as_ref().is_some_and(|node| facts.is_up(node));
    let steps = facts.select(|operation| {
        matches!(operation.kind(), Kind::InitServer | Kind::JoinServer | Kind::RemoveMember)
            || (server_name(operation).is_some() && is_up(operation) && operation.disruption() != Disruption::None)
    });
    for pair in steps.windows(2) {
        facts.require_order(&pair[..1], &pair[1..], Rule::Quorum, "servers change one at a time", found);
    }
    let repairs = facts.select(|operation| {
        matches!(operation.kind(), Kind::Start | Kind::Restart | Kind::UpdateMachine | Kind::Reboot)
            && server_name(operation).is_some()
            && !is_up(operation)
    });
    let members = facts.view().into_iter().flat_map(|view| &view.members).filter(|member| member.voter);
    let mut voters: Vec<Voter<'_>> =
        members.map(|member| Voter { id: Some(member.id), node: member.node.as_ref(), up: member.healthy }).collect();

    let mut least: Option<Margin> = None;
    for index in steps {
        let operation = facts.operation(index);
        let name = server_name(operation);
        for &repair in repairs.iter().filter(|&&repair| facts.order.precedes(repair, index)) {
            voters
                .iter_mut()
                .filter(|voter| voter.node == server_name(facts.operation(repair)))
                .for_each(|voter| voter.up = true);
        }
        let up = |voters: &[Voter<'_>]| voters.iter().filter(|voter| voter.up).count();
        let mut refuse = |rule, why: &str| found.add(rule, format!("{} {why}", operation.id));
        let low_point = match operation.action {
            Action::JoinServer { .. } if operation.node.as_ref().is_some_and(|node| !node.runs_etcd()) => continue,
            Action::InitServer { .. } | Action::JoinServer { .. } => {
                let is_member = facts.view().zip(name).is_some_and(|(view, name)| {
                    view.members_of(name).any(|member| !member.voter)
                        || voters.iter().any(|voter| voter.node == Some(name))
                });
                let resumes = is_member && facts.installation(operation).is_some();
                if !resumes && up(&voters) < voters.len() {
                    refuse(Rule::RemovalOrder, "joins while etcd still has a dead member");
                }
                let votes = voters.iter().any(|voter| voter.node == name && voter.up);
                if votes && voters.len() > 2 && Margin::new(up(&voters) - 1, voters.len()).spare < 0 {
                    refuse(Rule::Quorum, "could restart a server that the quorum needs");
                }
                voters.retain(|voter| voter.node != name);
                voters.push(Voter { id: None, node: name, up: true });
                continue;
            }
            Action::RemoveMember { member } => {
                let was_up = voters.iter().any(|voter| voter.id == Some(member) && voter.up);
                let before = Margin::new(up(&voters), voters.len());
                voters.retain(|voter| voter.id != Some(member));
                let after = Margin::new(up(&voters), voters.len());
                if voters.is_empty() {
                    refuse(Rule::Protection, "would remove the last server");
                } else if before.spare < 0 || after.spare < 0 {
                    refuse(Rule::Quorum, "would leave etcd without a quorum");
                }
                if !was_up {
                    continue;
                }
                after
            }
            Action::Restart { .. }
            | Action::UpdateMachine { .. }
            | Action::Reboot { .. }
            | Action::RunScript
            | Action::UpgradeControlPlane
            | Action::ChangeKeys { .. } => {
                let during =
                    Margin::new(voters.iter().filter(|voter| voter.up && voter.node != name).count(), voters.len());
                if voters.is_empty() || (during.spare < 0 && voters.len() > 2) {
                    refuse(Rule::Quorum, "could leave etcd without a quorum");
                }
                during
            }
            Action::CreateMachine { .. }
            | Action::StartMachine { .. }
            | Action::DeleteMachine { .. }
            | Action::InstallDeps { .. }
            | Action::ConfigureHost { .. }
            | Action::OpenFirewall { .. }
            | Action::CloseFirewall { .. }
            | Action::StageBinary
            | Action::JoinAgent { .. }
            | Action::Start
            | Action::Check
            | Action::Snapshot
            | Action::AwaitComponents { .. }
            | Action::RotateToken
            | Action::RewriteSecrets { .. }
            | Action::Adopt { .. }
            | Action::Release
            | Action::DeleteRecords
            | Action::StageSnapshot
            | Action::MarkRestore { .. }
            | Action::Stop
            | Action::ResetServer { .. }
            | Action::Rejoin { .. }
            | Action::EndRestore
            | Action::Rename { .. }
            | Action::UpdateNode { .. }
            | Action::MarkProtection { .. }
            | Action::Drain { .. }
            | Action::Uncordon
            | Action::DeleteNode { .. }
            | Action::Uninstall { .. }
            | Action::DeleteRecord
            | Action::WriteFiles
            | Action::UpdateProxy
            | Action::Stack { .. }
            | Action::Barrier => continue,
        };
        least = least.into_iter().chain([low_point]).min_by_key(|margin| margin.spare);
    }
    least
}
