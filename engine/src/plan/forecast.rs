//! What a plan, or the loss of nodes, does to the workloads.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::workload::WorkloadId;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    /// The worst first.
    pub applications: Vec<Application>,
    /// How many other workloads have a pod on a node that is disrupted.
    pub staying_up: usize,
}

/// A workload that does not simply stay up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Application {
    #[serde(flatten)]
    pub id: WorkloadId,
    pub effect: Effect,
    /// A phrase for people.
    pub reason: String,
    /// The nodes that cause it.
    pub nodes: Vec<String>,
    /// How many of its replicas are ready at the worst moment. Null if that cannot be told.
    pub least_ready: Option<usize>,
}

/// From the least harm to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    Degraded,
    Unknown,
    Blocks,
    Down,
    LosesData,
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Application {
    /// Whatever else happens to it.
    pub fn goes_down(&self) -> bool {
        self.least_ready == Some(0)
    }
}
