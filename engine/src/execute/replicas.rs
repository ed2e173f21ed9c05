//! Looks at the pods again before a drain, because the drains before it have moved them.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::backend::{Operator, Step};
use crate::forecast;
use crate::observed::{Applications, Controller, Workload};
use crate::plan::{Kind, Operation, Plan};
use crate::types::failure::{ErrorCode, Failure};
use crate::types::names::KubeName;
use crate::types::words;
use crate::types::workload::WorkloadId;

pub struct ReplicaGuard<'a> {
    /// The workloads that the plan said would go down.
    announced: HashSet<&'a WorkloadId>,
    /// The nodes whose machines go down, and those that join again after they have left.
    rebooting: HashSet<&'a KubeName>,
    joining: HashSet<&'a KubeName>,
    /// Nodes that this run has drained, and that are not back yet.
    out: Mutex<BTreeSet<KubeName>>,
    /// Operations that have begun and do not wait here. Once there is none, no node will come back.
    working: AtomicUsize,
    /// Counts the requests for a listing. The last listing has the count at which it began.
    requests: AtomicU64,
    listing: futures::lock::Mutex<Option<(u64, Arc<Applications>)>>,
}

enum Objection {
    /// A workload that `rollout.keep_up` names would have no ready replica.
    Guarded(String),
    /// Another would have none, only because of a node that is out. It never fails the drain.
    Overlap(String),
}

impl<'a> ReplicaGuard<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let applications = plan.outlook.iter().flat_map(|outlook| &outlook.applications);
        let announced = applications.filter(|application| application.goes_down()).map(|application| &application.id);
        let (out, working, requests, listing) = Default::default();
        let nodes_with = |is_wanted: fn(&Operation) -> bool| {
            let operations = plan.operations.iter().filter(|operation| is_wanted(operation));
            operations.filter_map(|operation| Some(&operation.node.as_ref()?.kube_name)).collect()
        };
        let rebooting = nodes_with(|operation| forecast::stops_pods(&operation.action));
        let joining = nodes_with(|operation| matches!(operation.kind(), Kind::JoinServer | Kind::JoinAgent));
        ReplicaGuard { announced: announced.collect(), rebooting, joining, out, working, requests, listing }
    }

    fn out(&self) -> MutexGuard<'_, BTreeSet<KubeName>> {
        self.out.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts `work` as under way, and notes when its node is back or gone.
    pub async fn watch(
        &self,
        operation: &Operation,
        work: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        self.working.fetch_add(1, Ordering::Relaxed);
        let outcome = work.await;
        self.working.fetch_sub(1, Ordering::Relaxed);
        if let (Ok(()), Some(node)) = (&outcome, operation.node.as_ref().map(|node| &node.kube_name))
            && (matches!(operation.kind(), Kind::Uncordon | Kind::JoinServer | Kind::JoinAgent)
                || (operation.kind() == Kind::DeleteNode && !self.joining.contains(node)))
        {
            self.out().remove(node);
        }
        outcome
    }

    /// Waits until the drain leaves each workload a ready replica, as far as waiting helps. Call it inside [`watch`](Self::watch).
    pub async fn admit(&self, operation: &Operation, operator: &dyn Operator, step: &Step<'_>) -> Result<(), Failure> {
        let (Kind::Drain, false, Some(node)) = (operation.kind(), operation.repair, &operation.node) else {
            return Ok(());
        };
        let (mut waits, mut idle_rounds) = (0, 0);
        loop {
            let before = self.out().clone();
            let has_guarded = !step.desired.rollout.keep_up.is_empty();
            let objection = match has_guarded || !before.is_empty() {
                false => None,
                true => match self.list(operator, step).await {
                    Ok(applications) => self.objection(&applications, &node.kube_name, &(&before | &*self.out()), step),
                    Err(failure) if has_guarded && !step.desired.options.allows_downtime => {
                        Some(Objection::Guarded(failure.cause))
                    }
                    Err(failure) => (!before.is_empty()).then_some(Objection::Overlap(failure.cause)),
                },
            };
            let (cause, is_guarded) = match objection {
                Some(Objection::Guarded(cause)) => (cause, true),
                Some(Objection::Overlap(cause)) if idle_rounds < 2 => (cause, false),
                Some(Objection::Overlap(_)) | None => break,
            };
            (step.note)(format!("waiting, because {cause}"));
            self.working.fetch_sub(1, Ordering::Relaxed);
            let mut is_patient = operator.wait_for_recovery(waits).await;
            // The pods are listed again only once a node is back, and that wait has no limit of its own.
            while is_patient && self.awaits_node(&before) && !step.interrupt.is_cancelled() {
                is_patient = operator.wait_for_recovery(0).await;
            }
            idle_rounds = if self.working.fetch_add(1, Ordering::Relaxed) == 0 { idle_rounds + 1 } else { 0 };
            step.require_no_interrupt()?;
            match (is_patient, is_guarded) {
                (true, _) => waits += 1,
                (false, true) => return Err(ErrorCode::TimedOut.because(format!("not begun, because {cause}"))),
                (false, false) => break,
            }
        }
        self.out().insert(node.kube_name.clone());
        Ok(())
    }

    fn awaits_node(&self, before: &BTreeSet<KubeName>) -> bool {
        !before.is_empty() && before.is_subset(&self.out()) && self.working.load(Ordering::Relaxed) > 0
    }

    /// Drains that begin together share one listing, which began after each of them asked.
    async fn list(&self, operator: &dyn Operator, step: &Step<'_>) -> Result<Arc<Applications>, Failure> {
        let asked = self.requests.fetch_add(1, Ordering::Relaxed);
        let mut last = self.listing.lock().await;
        if let Some((_, applications)) = last.as_ref().filter(|(began, _)| *began > asked) {
            return Ok(Arc::clone(applications));
        }
        let began = self.requests.load(Ordering::Relaxed);
        let applications = Arc::new(operator.applications(step.desired).await?);
        *last = Some((began, Arc::clone(&applications)));
        Ok(applications)
    }

    fn objection(
        &self,
        applications: &Applications,
        node: &KubeName,
        out: &BTreeSet<KubeName>,
        step: &Step<'_>,
    ) -> Option<Objection> {
        let up: HashSet<_> = applications.nodes.iter().filter(|host| host.is_ready).map(|host| &host.name).collect();
        let is_exposed = |workload: &&Workload| {
            let mut others = workload.ready_nodes().filter(|other| *other != node && up.contains(other));
            let is_stopped = match workload.controller {
                Controller::Replicas | Controller::StatefulSet => true,
                Controller::DaemonSet => self.rebooting.contains(node),
                // They have no other replica to wait for.
                Controller::Kubelet | Controller::Nothing => false,
            };
            is_stopped && workload.ready_nodes().any(|other| other == node) && others.all(|other| out.contains(other))
        };
        let exposed =
            applications.workloads.iter().filter(is_exposed).filter(|workload| !self.announced.contains(&workload.id));
        let (guarded, rest): (Vec<_>, Vec<_>) =
            exposed.partition(|workload| step.desired.rollout.keeps_up(&workload.id));
        let has_more =
            |workload: &&Workload| !out.is_empty() && workload.pods.iter().any(|pod| pod.node.as_ref() != Some(node));
        let overlapping: Vec<_> = rest.into_iter().filter(has_more).collect();
        let say = |workloads: &[&Workload]| {
            let names = words::list(workloads.iter().map(|workload| &workload.id), 5);
            (!names.is_empty()).then(|| format!("{names} would have no ready replica"))
        };
        say(&guarded)
            .map(|cause| Objection::Guarded(cause + ", and is in `rollout.keep_up`"))
            .or(say(&overlapping).map(Objection::Overlap))
    }
}
