//! Some API server stays up through each change, unless there is only one.

use super::facts::{Facts, Findings, Rule};
use crate::plan::{Disruption, Kind};

/// Returns whether the only one restarts. The rule of the quorum has put the steps that count in one order.
pub fn check(facts: &Facts<'_>, found: &mut Findings) -> bool {
    let Some(view) = facts.view() else { return false };
    let mut servers = view.api_servers();
    let steps = facts.select(|operation| operation.node.as_ref().is_some_and(|node| node.serves_api()));
    let server_of = |index| facts.operation(index).node.as_ref();
    let mut has_outage = false;
    for (index, server) in steps.iter().filter_map(|&index| Some((index, server_of(index)?))) {
        let (operation, name) = (facts.operation(index), &server.kube_name);
        let leaves = matches!(operation.kind(), Kind::RemoveMember | Kind::DeleteNode);
        if operation.kind() == Kind::JoinServer {
            servers.insert(name, true);
        // One without etcd counts as down when only its kubelet is, and its API may be the one that answers.
        } else if (facts.is_up(server) || (leaves && !server.runs_etcd()))
            && servers.contains_key(name)
            && (leaves || operation.disruption() == Disruption::Restart)
        {
            let is_mended = |other| {
                steps.iter().any(|&repair| {
                    matches!(
                        facts.operation(repair).kind(),
                        Kind::Start | Kind::Restart | Kind::UpdateMachine | Kind::Reboot
                    ) && server_of(repair).is_some_and(|node| node.kube_name == other)
                        && facts.order.precedes(repair, index)
                })
            };
            let mut others = servers.iter().filter(|(other, _)| **other != name);
            if servers.len() == 1 && !leaves {
                has_outage = true;
            } else if !others.any(|(&other, &is_up)| is_up || is_mended(other.clone())) {
                found.add(Rule::Quorum, format!("{} would leave no API server", operation.id));
            }
        }
        if leaves {
            servers.remove(name);
        }
    }
    has_outage
}
