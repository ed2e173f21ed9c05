//! Observe, plan, check, execute, and plan again if need be: the sequence that every command shares.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{Either, select};

use crate::backend::{Backend, Step, Store, StoreError};
use crate::check::{Violation, check};
use crate::config::{Config, Node};
use crate::desired::Desired;
use crate::execute::{Executor, ProgressRecorder, Run};
use crate::observe::observe;
use crate::observed::{Observed, Revision};
use crate::plan::{Blocked, Kind, Plan};
use crate::report::{Basis, Inputs, Report, node_changes, node_pods};
use crate::saved::{Present, SavedPlan, Stale};
use crate::types::failure::Failure;
use crate::types::machine::Overwrites;
use crate::types::names::OperationId;
use crate::types::options::{Goal, PlanOptions};
use crate::types::stacks::Renderings;
use crate::types::{parallel, words};
use crate::upgrade::{self, Usage, planned};
use crate::{forecast, offline, planner};

/// Machines start, then their services, and then a surge server comes and goes.
const MAX_PLANS: usize = 4;

/// A plan that has passed the checker, with all that it was made from. Nothing else is executed.
pub struct CheckedPlan<'a> {
    draft: Draft<'a>,
    pub report: Report,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the plan breaks a safety rule, so it will not run: {}", words::list(.0, 5))]
    Unsafe(Vec<Violation>),
    #[error("the saved plan has run, but it could not see all that the file asks for; plan and review again")]
    NeedsReview,
    #[error("what was started keeps stopping, so the rest was not done; see `clusterplan status`")]
    DoesNotConverge,
    #[error("the plan has run, but the management cluster is not up to date: {0}")]
    Unpublished(Failure),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// One cluster file, with its machines and its state.
#[derive(Clone, Copy)]
pub struct Pipeline<'a> {
    pub config: &'a Config,
    pub backend: &'a dyn Backend,
    pub store: &'a dyn Store,
    pub simulated: bool,
}

/// What a command asks to have carried out.
pub struct Job {
    pub goal: Goal,
    pub options: PlanOptions,
    pub reviewed: Option<SavedPlan>,
}

impl Job {
    pub fn new(goal: Goal) -> Self {
        Job { goal, options: PlanOptions::default(), reviewed: None }
    }
}

/// The side of a run that faces the user.
#[async_trait(?Send)]
pub trait Frontend {
    type Error: From<Error> + From<Stale>;

    /// Ends only if the user asks to stop while a plan is being made.
    async fn interrupted(&mut self) -> Self::Error;

    /// Shows the plan, gets consent, and executes it whole.
    async fn carry_out(&mut self, plan: &mut CheckedPlan<'_>) -> Result<(), Self::Error>;
}

impl<'a> Pipeline<'a> {
    /// Observes, and stores what it found.
    pub async fn refresh(self) -> Result<Observed, StoreError> {
        let observed = self.observe().await;
        self.store.save_observation(&observed)?;
        Ok(observed)
    }

    async fn observe(self) -> Observed {
        // An observation that cannot be read only costs a hint, and is about to be replaced.
        observe(self.backend, self.config, self.store.last_servers().unwrap_or_default()).await
    }

    /// It also fetches the stacks' objects, and looks at them.
    async fn observe_with_stacks(self, options: &PlanOptions) -> (Cow<'a, Config>, Observed) {
        let (mut config, mut observed) = (Cow::Borrowed(self.config), self.observe().await);
        let view = observed.cluster.known();
        if options.concerns_stacks(&config.stacks, view.into_iter().flat_map(|view| view.stacks.keys())) {
            let (stacks, objects) = self.backend.stacks(&config, options, view).await;
            (config, observed.objects) = (Cow::Owned(config.with_stacks(stacks)), objects);
        }
        (config, observed)
    }

    /// Plans from the machines as they are.
    pub async fn plan(self, goal: Goal, options: &PlanOptions) -> Result<CheckedPlan<'a>, Error> {
        let (config, mut observed) = match goal {
            Goal::Converge => self.observe_with_stacks(options).await,
            Goal::Destroy | Goal::Restore | Goal::Release => (Cow::Borrowed(self.config), self.observe().await),
        };
        observed.has_spare = goal == Goal::Converge && self.has_spare(&config, &observed).await;
        let mut draft = self.with_pods(self.store_and_plan(config, goal, options, observed)?, options).await?;
        if let Some(step) = draft.upgrade() {
            let usage = match draft.observed.cluster.known() {
                Some(_) => self.backend.usage().await,
                None => Usage::unknown("the cluster does not answer"),
            };
            draft.plan.warnings.extend(planned::warnings(step, &draft.desired, &usage));
        }
        let plan = &mut draft.plan;
        plan.refuse(self.backend.preflight(plan, &draft.desired).await);
        let notes = self.backend.notes(plan, &draft.desired).await;
        plan.warnings.extend(notes.warnings);
        draft.overwrites = notes.overwrites;
        if goal == Goal::Converge {
            let releases = self.backend.releases(plan, &draft.desired, draft.observed.cluster.known()).await;
            plan.warnings.extend(releases.drift);
            draft.renderings = releases.renderings;
        }
        draft.check(Basis::Machines, self.simulated)
    }

    /// Stores the observation on another thread meanwhile: for a large cluster, that takes as long as planning.
    fn store_and_plan(
        self,
        config: Cow<'a, Config>,
        goal: Goal,
        options: &PlanOptions,
        observed: Observed,
    ) -> Result<Draft<'a>, StoreError> {
        let (store, observed) = (self.store, Arc::new(observed));
        let plan = || Draft::new(config, goal, options, Arc::clone(&observed));
        let (draft, stored) = parallel::join(plan, || store.save_observation(&observed));
        stored.map(|()| draft)
    }

    /// A machine is spare only if every node that still lacks one can have one too.
    async fn has_spare(self, config: &Config, observed: &Observed) -> bool {
        if !config.nodes_and_templates().any(Node::is_scarce) {
            return false;
        }
        let desired = Desired::declared(config, observed);
        let Some(surge) = config.surge_server(&desired.nodes).filter(Node::is_scarce) else { return false };
        let nodes = desired.nodes.values().filter(|node| node.is_scarce() && !node.skip).chain([&surge]);
        let lacking: Vec<_> = nodes.filter(|node| !observed.instances.contains_key(&node.host)).collect();
        self.backend.can_supply(&lacking, &desired).await
    }

    /// If the plan takes pods down, lists them and plans again.
    async fn with_pods(self, mut draft: Draft<'a>, options: &PlanOptions) -> Result<Draft<'a>, StoreError> {
        let (goal, view) = (draft.plan.goal, draft.observed.cluster.known());
        let disruptions = draft
            .plan
            .operations
            .iter()
            .filter(|operation| view.is_some_and(|view| forecast::takes_pods_down(operation, view)));
        let are_repairs: Vec<bool> = disruptions.map(|operation| operation.repair).collect();
        if are_repairs.is_empty() || goal == Goal::Restore {
            return Ok(draft);
        }
        match self.backend.applications(&draft.desired).await {
            Ok(applications) if applications.nodes.is_empty() => {}
            Ok(applications) => {
                Arc::make_mut(&mut draft.observed).applications = Some(Arc::new(applications));
                self.store.save_observation(&draft.observed)?;
                draft.plan = planner::plan(&draft.desired, &draft.observed);
            }
            Err(failure) => {
                draft.plan.warnings.push(format!("the pods and volumes at stake could not be listed: {failure}"));
                let is_guarded = !draft.desired.rollout.keep_up.is_empty() && !options.allows_downtime;
                if is_guarded && goal == Goal::Converge && are_repairs.contains(&false) {
                    let cause = "it is not known whether what `rollout.keep_up` names stays up; plan again, or pass --allow-downtime";
                    draft.plan.refuse(vec![Blocked { node: None, stack: None, cause: cause.into() }]);
                }
            }
        }
        Ok(draft)
    }

    /// Carries out the job. A provisional plan is followed by another, which sees more. Returns the last plan's report.
    pub async fn converge<F: Frontend>(self, mut job: Job, frontend: &mut F) -> Result<Report, F::Error> {
        for round in 0..MAX_PLANS {
            let mut checked = match select(frontend.interrupted(), pin!(self.plan(job.goal, &job.options))).await {
                Either::Left((error, _)) => return Err(error),
                Either::Right((checked, _)) => checked?,
            };
            match &job.reviewed {
                _ if round > 0 && checked.report.operations.is_empty() && checked.report.blocked.is_empty() => {
                    return Ok(self.conclude(checked).await?);
                }
                Some(saved) if round == 0 => checked = checked.into_reviewed(saved)?,
                Some(_) => return Err(Error::NeedsReview.into()),
                None => {}
            }
            frontend.carry_out(&mut checked).await?;
            if !checked.report.provisional || checked.report.operations.is_empty() {
                return Ok(self.conclude(checked).await?);
            }
            job.options = checked.draft.plan.remaining(&checked.draft.desired.options);
        }
        Err(Error::DoesNotConverge.into())
    }

    async fn conclude(self, checked: CheckedPlan<'_>) -> Result<Report, Error> {
        if checked.report.blocked.is_empty() {
            self.backend.publish(checked.draft.plan.goal, &checked.draft.observed).await.map_err(Error::Unpublished)?;
        }
        Ok(checked.report)
    }

    /// Runs the plan under the journal. `revision` is the commit that is being applied.
    pub async fn execute(
        self,
        checked: &CheckedPlan<'_>,
        executor: &Executor<'_>,
        revision: Option<&Revision>,
    ) -> Result<Run, StoreError> {
        let Draft { plan, desired, observed, config, .. } = &checked.draft;
        self.store.begin_run(plan.goal.command(), revision)?;
        let cluster = &desired.cluster.name;
        let revision =
            revision.filter(|_| plan.goal == Goal::Converge).map(|head| head.after(checked.applied_revision()));
        let step = Step { desired, note: &|_| (), interrupt: executor.interrupt };
        // Recorded first, so that a run that is cut short still counts as the latest.
        let mut is_recorded = observed.cluster.known().is_some_and(|view| view.revision == revision);
        if let Some(revision) = &revision {
            if observed.servers(cluster).any(|(machine, _)| machine.revision.as_ref() != Some(revision)) {
                self.backend.mark_revision(revision, &step).await;
            }
            if !is_recorded && observed.cluster.known().is_some() {
                is_recorded = self.backend.record_revision(revision).await.is_ok();
            }
        }

        let recorder = ProgressRecorder::new(executor.operator, self.backend, &desired.options);
        let mut run = Executor { operator: &recorder, ..*executor }.run(plan, desired).await;
        let has_done =
            |kind| plan.operations.iter().any(|operation| operation.kind() == kind && run.done.contains(&operation.id));
        let (has_founded, has_new_server) = (has_done(Kind::InitServer), has_done(Kind::JoinServer));
        let stays_down = observed.cluster.known().is_none() && !plan.provisional && !plan.blocked.is_empty();
        let has_begun_api = plan.operations.iter().any(|operation| {
            matches!(operation.kind(), Kind::InitServer | Kind::JoinServer)
                && operation.node.as_ref().is_some_and(|node| node.serves_api())
                && run.done.contains(&operation.id)
        });
        let has_api = (run.is_complete() && !stays_down) || (has_founded && has_begun_api);
        if let Some(revision) = &revision {
            if has_founded || has_new_server {
                self.backend.mark_revision(revision, &step).await;
            }
            if !is_recorded
                && has_api
                && let Err(failure) = self.backend.record_revision(revision).await
            {
                run.failed.push((OperationId::new("record-revision"), failure));
            }
        }
        if run.is_complete() && !plan.provisional && plan.blocked.is_empty() && desired.options.needs_progress_record()
        {
            // A record that is left over lists every node, and so is not taken up.
            drop(self.backend.record_progress(None).await);
        }
        if run.is_complete()
            && has_founded
            && let Err(failure) = self.backend.await_dns(&step).await
        {
            run.failed.push((OperationId::new("await-dns"), failure));
        }
        let mut stored = self.store.end_run(run.is_complete());
        if !executor.interrupt.is_cancelled() {
            let (_, observed) = Pipeline { config, ..self }.observe_with_stacks(&desired.options).await;
            stored = stored.and(self.store.save_observation(&observed));
        }
        run.journal_error = run.journal_error.or(stored.err());
        Ok(run)
    }
}

/// A plan that has yet to pass the checker.
struct Draft<'a> {
    config: Cow<'a, Config>,
    desired: Desired,
    observed: Arc<Observed>,
    renderings: Renderings,
    overwrites: Overwrites,
    plan: Plan,
}

impl<'a> Draft<'a> {
    fn new(config: Cow<'a, Config>, goal: Goal, options: &PlanOptions, observed: Arc<Observed>) -> Self {
        let desired = Desired::new(&config, goal, options, &observed);
        Draft {
            plan: planner::plan(&desired, &observed),
            config,
            desired,
            observed,
            renderings: Renderings::new(),
            overwrites: Overwrites::new(),
        }
    }

    /// Present if it takes a server to another minor version.
    fn upgrade(&self) -> Option<upgrade::Step> {
        let acts = self.plan.goal == Goal::Converge && !self.plan.operations.is_empty();
        planned::step(&self.desired, &self.observed).filter(|step| acts && step.changes_minor())
    }

    /// Says what a plan that asks no cluster cannot tell of its upgrade.
    fn without_usage(mut self) -> Self {
        if let Some(step) = self.upgrade() {
            let usage = Usage::unknown("this plan does not ask the cluster");
            self.plan.warnings.extend(planned::warnings(step, &self.desired, &usage));
        }
        self
    }

    fn check(self, basis: Basis, simulated: bool) -> Result<CheckedPlan<'a>, Error> {
        let Draft { desired, observed, renderings, overwrites, plan, .. } = &self;
        let workloads = &observed.applications.as_deref().map(node_pods::by_node).unwrap_or_default();
        let inputs = Inputs { desired, observed, workloads, renderings, overwrites, basis, simulated };
        // What happens to each node follows no edge, so it can be told of a plan that has yet to pass.
        let (nodes, cost) = parallel::join(|| node_changes(plan, &inputs), || check(plan, desired, observed));
        let report = Report::new(plan, cost.map_err(Error::Unsafe)?, nodes, &inputs);
        Ok(CheckedPlan { draft: self, report })
    }
}

impl<'a> CheckedPlan<'a> {
    /// Plans from a stored observation, without touching anything.
    pub fn from_stored(
        config: &'a Config,
        options: &PlanOptions,
        observed: Observed,
        simulated: bool,
    ) -> Result<Self, Error> {
        Draft::new(Cow::Borrowed(config), Goal::Converge, options, observed.into())
            .without_usage()
            .check(Basis::Stored, simulated)
    }

    /// Plans from one cluster file to another, as if the former were applied. Both have their stacks by inputs.
    pub fn between(
        applied: Option<&Config>,
        config: &'a Config,
        options: &PlanOptions,
        renderings: Renderings,
        simulated: bool,
    ) -> Result<Self, Error> {
        let draft =
            Draft::new(Cow::Borrowed(config), Goal::Converge, options, offline::converged(applied, config).into());
        let mut checked = Draft { renderings, ..draft }.without_usage().check(Basis::Files, simulated)?;
        checked.report.warnings.extend(applied.into_iter().flat_map(|applied| offline::blind_spots(applied, config)));
        Ok(checked)
    }

    pub fn into_report(self) -> Report {
        self.report
    }

    pub fn present(&self) -> Present<'_> {
        let Draft { desired, observed, plan, .. } = &self.draft;
        Present { desired, observed, plan, report: &self.report }
    }

    /// The commit that the cluster or its servers say was applied last.
    pub fn applied_revision(&self) -> Option<&Revision> {
        self.draft.observed.applied_revision(&self.draft.desired.cluster.name)
    }

    /// What is left of a reviewed plan, in the reviewed order.
    fn into_reviewed(self, saved: &SavedPlan) -> Result<Self, Stale> {
        let mut plan = saved.remainder(&self.present())?;
        let CheckedPlan { draft, report } = self;
        planner::add_forecast(&mut plan, &draft.desired, &draft.observed);
        saved.compare_forecast(&plan, &draft.desired)?;
        let checked = Draft { plan, ..draft }.check(report.basis, report.simulated);
        checked.map_err(|error| Stale::Differs(vec![error.to_string()]))
    }
}
