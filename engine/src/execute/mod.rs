//! Walks a plan's graph, running each operation as soon as what it waits for is done.

mod gate;
mod progress;
mod replicas;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use petgraph::graph::NodeIndex;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::gate::Gate;
use self::replicas::ReplicaGuard;
use crate::backend::{Operator, Outcome, Step, Store, StoreError};
use crate::desired::Desired;
use crate::plan::{Disruption, Kind, Operation, Plan};
use crate::types::failure::Failure;
use crate::types::masking::mask;
use crate::types::names::OperationId;
use crate::types::options::Goal;

pub use self::progress::ProgressRecorder;

pub enum Event<'a> {
    Started(&'a Operation),
    /// It differs from the operation's last note.
    Note(&'a Operation, String),
    /// With the time that it took.
    Ended(&'a Operation, &'a Outcome, Duration),
}

pub struct Executor<'a> {
    pub operator: &'a dyn Operator,
    pub store: &'a dyn Store,
    pub parallelism: NonZeroUsize,
    pub interrupt: &'a CancellationToken,
    pub on_event: &'a (dyn Fn(Event<'_>) + Sync),
}

/// Barriers are in none of these.
#[derive(Debug, Default)]
pub struct Run {
    pub done: Vec<OperationId>,
    pub failed: Vec<(OperationId, Failure)>,
    pub not_run: Vec<OperationId>,
    /// Nothing starts once the journal cannot be written.
    pub journal_error: Option<StoreError>,
}

impl Run {
    pub fn is_complete(&self) -> bool {
        self.failed.is_empty() && self.not_run.is_empty() && self.journal_error.is_none()
    }
}

impl Executor<'_> {
    pub async fn run(&self, plan: &Plan, desired: &Desired) -> Run {
        let (operations, graph, gate) = (&plan.operations, plan.graph(), Gate::default());
        let replicas = &ReplicaGuard::new(plan);
        let disrupts = |operation: &Operation| {
            let guards = matches!(operation.kind(), Kind::Check | Kind::AwaitComponents | Kind::WriteFiles);
            plan.goal == Goal::Converge && !operation.repair && (guards || operation.disruption() != Disruption::None)
        };
        let mut waiting_for: Vec<usize> = operations.iter().map(|operation| operation.after.len()).collect();
        let mut ready = Ready::default();
        (0..operations.len())
            .filter(|&index| waiting_for[index] == 0)
            .for_each(|index| ready.add(index, &operations[index]));
        let mut has_ended = vec![false; operations.len()];
        let mut running = FuturesUnordered::new();
        let mut run = Run::default();
        let mut is_halted = false;
        loop {
            while run.journal_error.is_none() && !self.interrupt.is_cancelled() {
                let Some(index) = ready.take(running.len() < self.parallelism.get()) else { break };
                let operation = &operations[index];
                if is_halted && disrupts(operation) {
                    continue;
                }
                if operation.kind() != Kind::Barrier {
                    if let Err(error) = self.store.operation_started(&operation.id) {
                        run.journal_error = Some(error);
                        break;
                    }
                    (self.on_event)(Event::Started(operation));
                }
                let gate = (plan.goal == Goal::Converge).then_some(&gate);
                let began = Instant::now();
                running.push(async move { (index, self.perform(operation, desired, gate, replicas).await, began) });
            }
            let Some((index, outcome, began)) = running.next().await else { break };
            let operation = &operations[index];
            has_ended[index] = true;
            if let Outcome::Done = outcome {
                for next in graph.neighbors(NodeIndex::new(index)).map(NodeIndex::index) {
                    waiting_for[next] -= 1;
                    if waiting_for[next] == 0 {
                        ready.add(next, &operations[next]);
                    }
                }
            } else if disrupts(operation) {
                is_halted = true;
                gate.halt();
            }
            self.conclude(operation, outcome, began.elapsed(), &mut run);
        }
        let left = operations
            .iter()
            .zip(has_ended)
            .filter(|(operation, has_ended)| !has_ended && operation.kind() != Kind::Barrier);
        run.not_run = left.map(|(operation, _)| operation.id.clone()).collect();
        run
    }

    async fn perform(
        &self,
        operation: &Operation,
        desired: &Desired,
        gate: Option<&Gate>,
        replicas: &ReplicaGuard<'_>,
    ) -> Outcome {
        if operation.kind() == Kind::Barrier {
            return Outcome::Done;
        }
        let last_note = Mutex::new(String::new());
        let note = |note: String| {
            if std::mem::replace(&mut *last_note.lock().unwrap_or_else(PoisonError::into_inner), note.clone()) != note {
                (self.on_event)(Event::Note(operation, note));
            }
        };
        let step = Step { desired, note: &note, interrupt: self.interrupt };
        let host = operation.target.as_ref().map(|target| tracing::field::display(&target.host));
        let span = tracing::debug_span!("operation", id = %operation.id, host);
        let attempt = async {
            if let Some(gate) = gate {
                replicas.admit(operation, self.operator, &step).await?;
                gate.admit(operation, self.operator, &step).await?;
                gate.note_begun(operation);
            }
            tracing::debug!("started");
            self.operator.run(operation, &step).await?;
            gate.inspect(|gate| gate.note_done(operation));
            Ok(())
        };
        match replicas.watch(operation, attempt).instrument(span.clone()).await {
            Ok(()) => {
                tracing::debug!(parent: &span, "done");
                Outcome::Done
            }
            Err(failure) => {
                tracing::debug!(parent: &span, code = %failure.code, "failed");
                // The journal keeps the cause.
                Outcome::Failed(Failure { cause: mask(&failure.cause).into_owned(), ..failure })
            }
        }
    }

    fn conclude(&self, operation: &Operation, outcome: Outcome, took: Duration, run: &mut Run) {
        if operation.kind() == Kind::Barrier {
            return;
        }
        if let Err(error) = self.store.operation_ended(&operation.id, &outcome) {
            run.journal_error.get_or_insert(error);
        }
        (self.on_event)(Event::Ended(operation, &outcome, took));
        match outcome {
            Outcome::Done => run.done.push(operation.id.clone()),
            Outcome::Failed(failure) => run.failed.push((operation.id.clone(), failure)),
        }
    }
}

/// Operations that wait for nothing more, earliest in the plan first.
#[derive(Default)]
struct Ready {
    ordinary: BTreeSet<usize>,
    /// Exempt from the limit: a stopped server comes up only once a majority has been started.
    together: BTreeSet<usize>,
}

impl Ready {
    fn add(&mut self, index: usize, operation: &Operation) {
        let revives_server = operation.repair
            && matches!(operation.kind(), Kind::Start | Kind::Restart | Kind::StartMachine)
            && operation.is_on_server();
        if revives_server {
            self.together.insert(index)
        } else {
            self.ordinary.insert(index)
        };
    }

    fn take(&mut self, has_room: bool) -> Option<usize> {
        self.together.pop_first().or_else(|| has_room.then(|| self.ordinary.pop_first()).flatten())
    }
}
