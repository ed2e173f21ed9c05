//! What the engine needs from outside. The providers and the store implement it.

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::config::{Config, Node};
use crate::desired::Desired;
use crate::observed::{
    Applications, ClusterView, Health, Machine, ObjectStates, Observed, Progress, Record, Revision, Seen, StatusDetails,
};
use crate::plan::{Blocked, Operation, Plan};
use crate::types::connection::{Connection, Credentials};
use crate::types::failure::{ErrorCode, Failure};
use crate::types::machine::{MachineStatus, ProviderNotes, Site};
use crate::types::names::{HostKey, Identity, KubeName, OperationId};
use crate::types::options::{Goal, PlanOptions};
use crate::types::stacks::{Renderings, Stacks};
use crate::upgrade::Usage;

/// Real machines, or the simulator.
#[async_trait]
pub trait Backend: Observer + Operator {
    /// Keeps every other run from changing the cluster, for as long as this backend lasts. The servers have been listed.
    async fn lock(&self, servers: &[&Node], holder: &str) -> Result<(), Failure>;

    /// Ends [`lock`](Self::lock), if the end of this process would not.
    async fn unlock(&self) {}

    /// Returns the snapshot's name.
    async fn save_snapshot(&self) -> Result<String, Failure>;

    async fn record_revision(&self, revision: &Revision) -> Result<(), Failure>;

    /// Leaves a copy on each server that takes it. It needs no API.
    async fn mark_revision(&self, revision: &Revision, step: &Step<'_>);

    /// `None` ends the record.
    async fn record_progress(&self, progress: Option<&Progress>) -> Result<(), Failure>;

    /// Brings what is kept in a management cluster up to date. It follows each run that succeeds, even an empty one.
    async fn publish(&self, _: Goal, _: &Observed) -> Result<(), Failure> {
        Ok(())
    }

    /// Returns once a new cluster's DNS is ready, or is seen not to be due.
    async fn await_dns(&self, _: &Step<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

/// Carries out operations. It is all that the executor needs.
#[async_trait]
pub trait Operator: Sync {
    async fn health(&self, subject: Option<&KubeName>) -> Result<Health, Failure>;

    /// Lists every pod.
    async fn applications(&self, _: &Desired) -> Result<Applications, Failure> {
        Ok(Applications::default())
    }

    /// Waits a moment for the cluster to recover. False if, after this many waits, it is time to give up.
    async fn wait_for_recovery(&self, waits: u32) -> bool;

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure>;
}

/// Looks, and changes nothing.
#[async_trait]
pub trait Observer: Sync {
    /// The machines that a provider has. `credentials` are for logging in to the site's host.
    async fn instances(&self, site: &Site, credentials: &Credentials) -> Result<Vec<MachineStatus>, Failure>;

    /// Why the plan could not succeed, as far as that can be told without changing anything. Any reason refuses all of it.
    async fn preflight(&self, _: &Plan, _: &Desired) -> Vec<Blocked> {
        Vec::new()
    }

    /// Whether the providers could make a machine for each of these nodes, all at once.
    async fn can_supply(&self, _: &[&Node], _: &Desired) -> bool {
        false
    }

    async fn notes(&self, _: &Plan, _: &Desired) -> ProviderNotes {
        ProviderNotes::default()
    }

    /// Looks at one machine, for what `node` needs of it, and changes nothing. A provider's machine has been listed.
    async fn probe(&self, connection: &Connection, node: Option<&Node>) -> Seen<Machine>;

    /// Asks the cluster, through any of these servers. All of them have been probed.
    async fn view(&self, servers: &[HostKey]) -> Seen<ClusterView>;

    /// The stacks with all their objects, as far as those can be had, and what the cluster has of them.
    /// There is no view before the cluster exists.
    async fn stacks(
        &self,
        config: &Config,
        options: &PlanOptions,
        view: Option<&ClusterView>,
    ) -> (Stacks, Seen<ObjectStates>);

    /// Renders the charts that the plan changes, and looks at the objects of those that are installed.
    async fn releases(&self, _: &Plan, _: &Desired, _: Option<&ClusterView>) -> Releases {
        Releases::default()
    }

    /// Who would mind an upgrade. The cluster has been viewed.
    async fn usage(&self) -> Usage {
        Usage::unknown("a simulated cluster has none")
    }

    async fn status_details(&self, desired: &Desired) -> Result<StatusDetails, Failure>;
}

#[derive(Default)]
pub struct Releases {
    pub renderings: Renderings,
    /// What people have done to the releases' objects, as warnings.
    pub drift: Vec<String>,
}

/// A running operation's link to the person who watches.
pub struct Step<'a> {
    pub desired: &'a Desired,
    /// Says what the operation is doing or waiting for.
    pub note: &'a (dyn Fn(String) + Sync),
    /// Set when the user asks to stop. An operation ends early only where that is safe.
    pub interrupt: &'a CancellationToken,
}

impl<'a> Step<'a> {
    /// Follows any wait that comes before an operation's first change.
    pub fn require_no_interrupt(&self) -> Result<(), Failure> {
        if self.interrupt.is_cancelled() {
            Err(ErrorCode::Interrupted.because("not begun, because the run was interrupted"))
        } else {
            Ok(())
        }
    }

    pub fn declared(&self, node: &Identity) -> Result<&'a Node, Failure> {
        self.desired.nodes.get(&node.name).ok_or_else(|| Failure::new("the node is not in the cluster file"))
    }
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Done,
    Failed(Failure),
}

/// The last observation and the journal. Losing it loses only history.
pub trait Store: Sync {
    /// The servers' records in the last stored observation.
    fn last_servers(&self) -> Result<Vec<Record>, StoreError>;
    fn save_observation(&self, observed: &Observed) -> Result<(), StoreError>;
    fn begin_run(&self, command: &str, revision: Option<&Revision>) -> Result<(), StoreError>;
    fn operation_started(&self, operation: &OperationId) -> Result<(), StoreError>;
    fn operation_ended(&self, operation: &OperationId, outcome: &Outcome) -> Result<(), StoreError>;
    fn end_run(&self, complete: bool) -> Result<(), StoreError>;
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);
