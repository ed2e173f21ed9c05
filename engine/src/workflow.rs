//! Observe, plan, check, execute: the sequence that every command shares.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::check::{Violation, check};
use crate::converged;
use crate::desired::Desired;
use crate::execute::{Executor, Run};
use crate::names::KubeName;
use crate::observe::observe;
use crate::observed::{Observed, Revision, Workloads};
use crate::operation::{Disruption, Kind};
use crate::plan::{self, Goal, Plan};
use crate::report::{Basis, Inputs, Report};
use crate::request::Request;
use crate::saved::{Present, SavedPlan, Stale};
use crate::words;
use crate::world::{Store, StoreError, World};

/// A plan that has passed the checker, with all that it was made from. Nothing else is executed.
pub struct Proposal<'a> {
    desired: Cow<'a, Desired>,
    observed: Observed,
    workloads: BTreeMap<KubeName, Workloads>,
    plan: Plan,
    pub report: Report,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the plan breaks a safety rule, so it will not run: {}", words::list(.0, 5))]
    Unsafe(Vec<Violation>),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Observes, and stores what it found.
pub async fn refresh(world: &dyn World, store: &dyn Store, desired: &Desired) -> Result<Observed, StoreError> {
    // An observation that cannot be read only costs a hint, and is about to be replaced.
    let observed = observe(world, desired, store.last_observation().ok().flatten()).await;
    store.save_observation(&observed)?;
    Ok(observed)
}

/// Like [`refresh`], and it looks at the stacks' objects too, which completes `desired`.
async fn refresh_with_stacks<'a>(
    world: &dyn World,
    store: &dyn Store,
    desired: &'a Desired,
) -> Result<(Cow<'a, Desired>, Observed), StoreError> {
    let mut observed = observe(world, desired, store.last_observation().ok().flatten()).await;
    let (mut desired, view) = (Cow::Borrowed(desired), observed.cluster.known());
    if desired.concerns_stacks(view) {
        (desired.to_mut().stacks, observed.objects) = world.stacks(&desired, view).await;
    }
    store.save_observation(&observed)?;
    Ok((desired, observed))
}

impl<'a> Proposal<'a> {
    /// Plans from an observation, without touching anything.
    pub fn new(
        goal: Goal,
        desired: &'a Desired,
        observed: Observed,
        basis: Basis,
        simulated: bool,
    ) -> Result<Self, Error> {
        let (desired, plan) = make(goal, desired, &observed);
        Self::checked(plan, desired, observed, BTreeMap::new(), basis, simulated)
    }

    /// Plans from one cluster file to another, as if the former were applied. Both have their stacks by inputs.
    pub fn between(applied: Option<&Desired>, desired: &'a Desired, simulated: bool) -> Result<Self, Error> {
        let mut proposal =
            Self::new(Goal::Converge, desired, converged::converged(applied, desired), Basis::Files, simulated)?;
        proposal
            .report
            .warnings
            .extend(applied.into_iter().flat_map(|applied| converged::blind_spots(applied, desired)));
        Ok(proposal)
    }

    /// Plans from the machines as they are.
    pub async fn live(
        goal: Goal,
        desired: &'a Desired,
        world: &dyn World,
        store: &dyn Store,
        simulated: bool,
    ) -> Result<Self, Error> {
        let (desired, observed) = match goal {
            Goal::Converge => refresh_with_stacks(world, store, desired).await?,
            _ => (Cow::Borrowed(desired), refresh(world, store, desired).await?),
        };
        let (desired, mut plan) = match desired {
            Cow::Borrowed(desired) => make(goal, desired, &observed),
            Cow::Owned(desired) => {
                let (desired, plan) = make(goal, &desired, &observed);
                (Cow::Owned(desired.into_owned()), plan)
            }
        };
        let obstacles = world.vet(&plan, &desired).await;
        if !obstacles.is_empty() {
            (plan.operations, plan.stacks) = Default::default();
            plan.blocked.extend(obstacles);
        }
        let emptied = plan.operations.iter().filter(|it| it.disruption() >= Disruption::Drain && goal != Goal::Restore);
        let emptied: Vec<KubeName> = emptied.filter_map(|it| Some(it.node.as_ref()?.kube_name.clone())).collect();
        let mut workloads = BTreeMap::new();
        if !emptied.is_empty() && observed.cluster.known().is_some() {
            match world.workloads(&emptied).await {
                Ok(found) => workloads = found,
                Err(failure) => {
                    plan.warnings.push(format!("the pods and volumes at stake could not be listed: {failure}"))
                }
            }
        }
        Self::checked(plan, desired, observed, workloads, Basis::Machines, simulated)
    }

    fn checked(
        plan: Plan,
        desired: Cow<'a, Desired>,
        observed: Observed,
        workloads: BTreeMap<KubeName, Workloads>,
        basis: Basis,
        simulated: bool,
    ) -> Result<Self, Error> {
        let cost = check(&plan, &desired, &observed).map_err(Error::Unsafe)?;
        let report = Report::new(
            &plan,
            cost,
            &Inputs { desired: &desired, observed: &observed, workloads: &workloads, basis, simulated },
        );
        Ok(Proposal { desired, observed, workloads, plan, report })
    }

    pub fn present(&self) -> Present<'_> {
        Present { desired: &self.desired, observed: &self.observed, plan: &self.plan, report: &self.report }
    }

    /// What is left to ask for once this has run.
    pub fn remaining_request(&self) -> Request {
        self.desired.request.after(&self.plan)
    }

    /// The commit that the cluster says was applied last.
    pub fn applied_revision(&self) -> Option<&Revision> {
        self.observed.cluster.known()?.revision.as_ref()
    }

    /// What is left of a reviewed plan, in the reviewed order.
    pub fn as_reviewed(self, saved: &SavedPlan) -> Result<Self, Stale> {
        let plan = saved.remainder(&self.present())?;
        let (basis, simulated) = (self.report.basis, self.report.simulated);
        Self::checked(plan, self.desired, self.observed, self.workloads, basis, simulated)
            .map_err(|error| Stale::Differs(vec![error.to_string()]))
    }

    /// Runs the plan under the journal. `revision` is the commit that is being applied.
    pub async fn execute(&self, executor: &Executor<'_>, revision: Option<&Revision>) -> Result<Run, StoreError> {
        let (world, store) = (executor.world, executor.store);
        store.begin_run(self.plan.goal.command(), revision)?;
        // Recorded first, so that a run that is cut short still counts as the latest.
        let mut unrecorded =
            revision.filter(|revision| self.plan.goal == Goal::Converge && self.applied_revision() != Some(revision));
        if let (Some(revision), Some(_)) = (unrecorded, self.observed.cluster.known()) {
            unrecorded = world.record_revision(revision).await.is_err().then_some(revision);
        }
        let mut run = executor.run(&self.plan, &self.desired).await;
        let has_api = run.is_complete()
            || self.plan.operations.iter().any(|it| it.kind() == Kind::InitServer && run.done.contains(&it.id));
        if let (Some(revision), true) = (unrecorded, has_api)
            && let Err(failure) = world.record_revision(revision).await
        {
            run.failed.push((crate::names::OperationId::new("record-revision"), failure));
        }
        let mut stored = store.end_run(run.is_complete());
        if !executor.interrupt.is_cancelled() {
            stored = stored.and(refresh_with_stacks(world, store, &self.desired).await.map(drop));
        }
        run.journal_error = run.journal_error.or(stored.err());
        Ok(run)
    }
}

fn make<'a>(goal: Goal, desired: &'a Desired, observed: &Observed) -> (Cow<'a, Desired>, Plan) {
    let desired = if goal == Goal::Converge { desired.as_planned(observed) } else { desired.fitted_to(observed) };
    let plan = match (goal, &desired.request.restore) {
        _ if let Some(cause) = desired.distribution.objection(goal, &desired.request) => {
            plan::refused(goal, &desired, cause)
        }
        (Goal::Restore, Some(source)) => plan::restore(&desired, observed, source),
        (Goal::Converge | Goal::Restore, _) => plan::plan(&desired, observed),
        (Goal::Destroy, _) => plan::destroy(&desired, observed),
        (Goal::Release, _) => plan::release(&desired, observed),
    };
    (desired, plan)
}
