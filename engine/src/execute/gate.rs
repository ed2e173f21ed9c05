//! Looks at live health again before each disruption, because an observation ages.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::names::{Identity, KubeName, Role};
use crate::observed::{Health, Member};
use crate::operation::{Action, Kind, Operation};
use crate::words;
use crate::world::{Failure, Step, World};

#[derive(Default)]
pub struct Gate {
    /// If one of these falls over again, the change is bad.
    restarted: Mutex<HashSet<KubeName>>,
    is_halted: AtomicBool,
}

impl Gate {
    pub fn halt(&self) {
        self.is_halted.store(true, Ordering::Relaxed);
    }

    pub fn note_done(&self, operation: &Operation) {
        if let (Kind::Restart, Some(node), false) = (operation.kind(), &operation.node, operation.repair) {
            self.restarted.lock().unwrap_or_else(PoisonError::into_inner).insert(node.kube_name.clone());
        }
    }

    /// Waits until the operation is safe, or fails.
    pub async fn admit(&self, operation: &Operation, world: &dyn World, step: &Step<'_>) -> Result<(), Failure> {
        let changes_etcd = matches!(operation.kind(), Kind::JoinServer | Kind::RemoveMember);
        let takes_out = !operation.repair && matches!(operation.kind(), Kind::Drain | Kind::Restart);
        if !changes_etcd && !takes_out {
            return Ok(());
        }
        let mut waits = 0;
        loop {
            let objection = match world.health().await {
                _ if takes_out && self.is_halted.load(Ordering::Relaxed) => {
                    return Err(Failure::new("not begun, because another disruption failed"));
                }
                Ok(health) => {
                    self.relapse(&health).filter(|_| takes_out).or_else(|| quorum_objection(operation, &health.members))
                }
                Err(failure) => Some(failure.cause),
            };
            let Some(objection) = objection else { return Ok(()) };
            (step.note)(format!("waiting, because {objection}"));
            if step.interrupt.is_cancelled() || !world.wait_for_recovery(waits).await {
                return Err(Failure::new(format!("not begun, because {objection}")));
            }
            waits += 1;
        }
    }

    fn relapse(&self, health: &Health) -> Option<String> {
        let restarted = self.restarted.lock().unwrap_or_else(PoisonError::into_inner);
        let fallen = health.unready.iter().find(|node| restarted.contains(*node))?;
        Some(format!("{fallen} is no longer Ready after its restart"))
    }
}

fn quorum_objection(operation: &Operation, members: &[Member]) -> Option<String> {
    let is_subject = |member: &Member| match (&operation.action, &operation.node) {
        (Action::RemoveMember { member: id }, _) => member.id == *id,
        (_, Some(Identity { role: Role::Server, kube_name, .. })) => member.node.as_ref() == Some(kube_name),
        _ => false,
    };
    let voters = members.iter().filter(|member| member.voter);
    let (subject, others): (Vec<&Member>, Vec<&Member>) = voters.partition(|member| is_subject(member));
    let down: Vec<_> = others.iter().filter(|member| !member.healthy).collect();
    let (up, all) = (others.len() - down.len(), others.len() + subject.len());
    let is_safe = match operation.action {
        Action::JoinServer { .. } => down.is_empty() || !subject.is_empty(),
        Action::RemoveMember { .. } if operation.repair && subject.iter().any(|member| member.healthy) => {
            return Some("the member was dead when this was planned, and has come back".into());
        }
        Action::RemoveMember { .. } | Action::Drain { leaving: true } => up > others.len() / 2,
        _ => up > all / 2 || (all <= 2 && down.is_empty()),
    };
    let names = down.iter().map(|member| member.node.as_ref().map_or("an unnamed member", KubeName::as_str));
    (!is_safe).then(|| format!("etcd cannot spare a server with {} down", words::list(names, 5)))
}
