//! Looks at live health again before each disruption, because an observation ages.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::backend::{Operator, Step};
use crate::desired::Desired;
use crate::observed::{Health, Member};
use crate::plan::{Action, Disruption, Kind, Operation};
use crate::types::failure::{ErrorCode, Failure};
use crate::types::names::{Identity, KubeName, Role};
use crate::types::words;

#[derive(Default)]
pub struct Gate {
    /// Nodes that are back from a restart in this run. One that turns unready halts the rollout.
    restarted: Mutex<HashSet<KubeName>>,
    /// Nodes that were down, and that a repair has brought back in this run.
    mended: Mutex<HashSet<KubeName>>,
    is_halted: AtomicBool,
}

impl Gate {
    pub fn halt(&self) {
        self.is_halted.store(true, Ordering::Relaxed);
    }

    /// A node may be taken down several times, such as for a script and then a reboot. That is no relapse.
    pub fn note_begun(&self, operation: &Operation) {
        if let (Disruption::Restart, Some(node)) = (operation.disruption(), &operation.node) {
            self.restarted.lock().unwrap_or_else(PoisonError::into_inner).remove(&node.kube_name);
        }
    }

    pub fn note_done(&self, operation: &Operation) {
        if let (Disruption::Restart, Some(node), false) = (operation.disruption(), &operation.node, operation.repair) {
            self.restarted.lock().unwrap_or_else(PoisonError::into_inner).insert(node.kube_name.clone());
        }
        if let (Kind::Start | Kind::Restart, Some(node), true) = (operation.kind(), &operation.node, operation.repair) {
            self.mended.lock().unwrap_or_else(PoisonError::into_inner).insert(node.kube_name.clone());
        }
    }

    /// Waits until the operation is safe, or fails.
    pub async fn admit(&self, operation: &Operation, operator: &dyn Operator, step: &Step<'_>) -> Result<(), Failure> {
        let changes_etcd = matches!(operation.kind(), Kind::JoinServer | Kind::RemoveMember)
            && operation.node.as_ref().is_none_or(Identity::runs_etcd);
        let takes_out =
            !operation.repair && (operation.kind() == Kind::Drain || operation.disruption() == Disruption::Restart);
        let repair_stops_server =
            operation.repair && operation.disruption() == Disruption::Restart && operation.is_on_server();
        if !changes_etcd && !takes_out && !repair_stops_server && !presumes_down(operation) {
            return Ok(());
        }
        let stops_mended_server = repair_stops_server && self.has_mended(operation);
        let mut waits = 0;
        loop {
            let objection = match operator.health(operation.node.as_ref().map(|node| &node.kube_name)).await {
                _ if takes_out && self.is_halted.load(Ordering::Relaxed) => {
                    return Err(ErrorCode::Blocked.because("not begun, because another disruption failed"));
                }
                // It is worth the whole wait: a Node stays Ready for up to a minute after its machine has stopped.
                Ok(health) if presumes_down(operation) && is_back(operation, &health) => {
                    Some("it was down when this was planned, and is up now".into())
                }
                // Now that the server is up, the quorum may rest on it.
                Ok(health) if repair_stops_server && is_back(operation, &health) => {
                    quorum_objection(operation, &health.members)
                        .or_else(|| api_objection(operation, &health, step.desired))
                }
                // A repair must not wait for the cluster that it is to mend.
                _ if !changes_etcd && !takes_out && !stops_mended_server => None,
                Ok(health) => self
                    .relapse(&health)
                    .filter(|_| takes_out)
                    .or_else(|| quorum_objection(operation, &health.members))
                    .or_else(|| api_objection(operation, &health, step.desired).filter(|_| takes_out))
                    .or_else(|| lock_objection(&health).filter(|_| !operation.repair)),
                Err(failure) if failure.is_permanent() => return Err(failure),
                Err(failure) => Some(failure.cause),
            };
            let Some(objection) = objection else { return step.require_no_interrupt() };
            (step.note)(format!("waiting, because {objection}"));
            if step.interrupt.is_cancelled() || !operator.wait_for_recovery(waits).await {
                let code = if step.interrupt.is_cancelled() { ErrorCode::Interrupted } else { ErrorCode::TimedOut };
                return Err(code.because(format!("not begun, because {objection}")));
            }
            waits += 1;
        }
    }

    fn has_mended(&self, operation: &Operation) -> bool {
        let mended = self.mended.lock().unwrap_or_else(PoisonError::into_inner);
        operation.node.as_ref().is_some_and(|node| mended.contains(&node.kube_name))
    }

    fn relapse(&self, health: &Health) -> Option<String> {
        let restarted = self.restarted.lock().unwrap_or_else(PoisonError::into_inner);
        let fallen = health.unready.iter().find(|node| restarted.contains(*node))?;
        Some(format!("{fallen} is no longer Ready after its restart"))
    }
}

/// Whether it was planned outside the limits, and would do harm if its node had recovered since.
fn presumes_down(operation: &Operation) -> bool {
    operation.repair
        && match operation.action {
            Action::Restart { .. } => operation.is_on_server(),
            Action::Drain { .. } | Action::RemoveMember { .. } | Action::DeleteNode { abandons: true } => true,
            Action::CreateMachine { .. }
            | Action::StartMachine { .. }
            | Action::UpdateMachine { .. }
            | Action::DeleteMachine { .. }
            | Action::InstallDeps { .. }
            | Action::ConfigureHost { .. }
            | Action::RunScript
            | Action::Reboot { .. }
            | Action::OpenFirewall { .. }
            | Action::CloseFirewall { .. }
            | Action::StageBinary
            | Action::InitServer { .. }
            | Action::JoinServer { .. }
            | Action::JoinAgent { .. }
            | Action::Start
            | Action::Check
            | Action::Snapshot
            | Action::AwaitComponents { .. }
            | Action::RotateToken
            | Action::ChangeKeys { .. }
            | Action::UpgradeControlPlane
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
            | Action::Uncordon
            | Action::DeleteNode { .. }
            | Action::Uninstall { .. }
            | Action::DeleteRecord
            | Action::WriteFiles
            | Action::UpdateProxy
            | Action::Stack { .. }
            | Action::Barrier => false,
        }
}

fn is_back(operation: &Operation, health: &Health) -> bool {
    match &operation.node {
        Some(node) if !node.runs_etcd() => health.subject_is_ready,
        _ => health.members.iter().any(|member| member.healthy && concerns(operation, member)),
    }
}

fn concerns(operation: &Operation, member: &Member) -> bool {
    match (&operation.action, &operation.node) {
        (Action::RemoveMember { member: id }, _) => member.id == *id,
        (_, Some(Identity { role: Role::Server, kube_name, .. })) => member.node.as_ref() == Some(kube_name),
        _ => false,
    }
}

fn quorum_objection(operation: &Operation, members: &[Member]) -> Option<String> {
    let voters = members.iter().filter(|member| member.voter);
    let (subject, others): (Vec<&Member>, Vec<&Member>) = voters.partition(|member| concerns(operation, member));
    let down: Vec<_> = others.iter().filter(|member| !member.healthy).collect();
    let (up, all) = (others.len() - down.len(), others.len() + subject.len());
    let is_safe = match operation.action {
        Action::JoinServer { .. } if subject.iter().all(|member| !member.healthy) => {
            down.is_empty() || !subject.is_empty()
        }
        Action::RemoveMember { .. } | Action::Drain { leaving: true } => up > others.len() / 2,
        _ => up > all / 2 || (all <= 2 && down.is_empty()),
    };
    let names = down.iter().map(|member| member.name());
    (!is_safe).then(|| format!("etcd cannot spare a server with {} down", words::list(names, 5)))
}

/// Where every server runs both halves, the quorum says all there is to say.
fn api_objection(operation: &Operation, health: &Health, desired: &Desired) -> Option<String> {
    let subject = operation.node.as_ref().filter(|node| node.serves_api())?;
    let servers = || desired.with_role(Role::Server).map(|server| &server.identity);
    let is_down = |server: &Identity| match server.runs_etcd() {
        true => health.members.iter().any(|member| !member.healthy && member.node.as_ref() == Some(&server.kube_name)),
        false => health.unready.contains(&server.kube_name),
    };
    let others: Vec<_> =
        servers().filter(|server| server.serves_api() && server.kube_name != subject.kube_name).collect();
    let is_split = subject.only.is_some() || servers().any(|server| server.only.is_some());
    (is_split && !others.is_empty() && others.iter().all(|server| is_down(server)))
        .then(|| format!("no API would answer with {} down", words::list(others.iter().map(|server| &server.name), 5)))
}

/// Two runs may each hold the lock on some servers, but only one on most of them.
fn lock_objection(health: &Health) -> Option<String> {
    let voters = health.members.iter().filter(|member| member.voter);
    let (unlocked, locked): (Vec<&Member>, Vec<&Member>) =
        voters.partition(|member| health.unlocked.contains(&member.id));
    (locked.len() <= unlocked.len()).then(|| {
        format!(
            "this run holds the lock on only {} of etcd's {} servers, so another could be at work; it must reach {} over SSH, without `skip`",
            locked.len(),
            locked.len() + unlocked.len(),
            words::list(unlocked.iter().map(|member| member.name()), 5)
        )
    })
}
