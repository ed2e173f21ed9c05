//! A plan as data: its operations, their order, and what it leaves undone.

mod duration;
mod forecast;
mod highlights;
mod operation;
mod precedence;
mod stacks;

use std::num::NonZeroUsize;
use std::time::Duration;

use petgraph::graph::{DiGraph, NodeIndex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::document::Diff;
use crate::types::names::{NodeName, StackName};
use crate::types::options::{Goal, PlanOptions};

pub use self::duration::Timings;
pub use self::forecast::*;
pub use self::highlights::*;
pub use self::operation::*;
pub use self::precedence::*;
pub use self::stacks::*;

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub goal: Goal,
    /// It starts what is down, and cannot see what else is needed until that is up.
    pub provisional: bool,
    pub operations: Vec<Operation>,
    pub stacks: Vec<StackChange>,
    pub drift: Vec<Drift>,
    pub blocked: Vec<Blocked>,
    pub warnings: Vec<String>,
    /// What a restore loses, as a sentence.
    pub loss: Option<String>,
    /// Absent if the pods are not known.
    pub outlook: Option<Outlook>,
}

/// Something that the file asks for and that the plan will not do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Blocked {
    /// Null if it concerns a stack, or the whole cluster.
    pub node: Option<NodeName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<StackName>,
    pub cause: String,
}

impl Blocked {
    pub fn subject(&self) -> Option<&str> {
        self.node.as_ref().map(NodeName::as_str).or(self.stack.as_ref().map(StackName::as_str))
    }
}

impl std::fmt::Display for Blocked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.subject() {
            Some(subject) => write!(f, "{subject}: {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl Plan {
    pub(crate) fn empty(goal: Goal) -> Self {
        Plan {
            goal,
            provisional: false,
            operations: Vec::new(),
            stacks: Vec::new(),
            drift: Vec::new(),
            blocked: Vec::new(),
            warnings: Vec::new(),
            loss: None,
            outlook: None,
        }
    }

    /// With any obstacle, none of it runs.
    pub fn refuse(&mut self, obstacles: Vec<Blocked>) {
        if !obstacles.is_empty() {
            (self.operations, self.stacks, self.outlook) = Default::default();
            self.blocked.extend(obstacles);
        }
    }

    /// What is left of `options` to ask for once this has run.
    pub fn remaining(&self, options: &PlanOptions) -> PlanOptions {
        let mut rest = options.clone();
        rest.served.extend(self.operations.iter().filter_map(|operation| operation.serves(options).cloned()));
        rest.replace.retain(|name| !rest.served.contains(name));
        rest
    }

    /// The operations' positions, each after those that it waits for. Empty if there is a cycle.
    pub fn sequence(&self) -> Vec<usize> {
        let is_forward =
            |(index, operation): (usize, &Operation)| operation.after.iter().all(|&earlier| earlier < index);
        // The planner's order keeps like operations together. Only a saved plan that was edited can have another.
        if self.operations.iter().enumerate().all(is_forward) {
            return (0..self.operations.len()).collect();
        }
        petgraph::algo::toposort(&self.graph(), None).unwrap_or_default().into_iter().map(NodeIndex::index).collect()
    }

    /// How long it should take, if it has operations and each of their kinds has been timed.
    pub fn duration(&self, timings: &Timings, parallelism: NonZeroUsize) -> Option<Duration> {
        timings.along(&self.operations, &self.sequence(), parallelism)
    }

    /// A vertex's index is its operation's position. An edge leads to what happens after.
    pub fn graph(&self) -> DiGraph<(), ()> {
        let mut graph = DiGraph::with_capacity(self.operations.len(), self.operations.len());
        self.operations.iter().for_each(|_| _ = graph.add_node(()));
        for (later, operation) in self.operations.iter().enumerate() {
            for &earlier in &operation.after {
                graph.add_edge(NodeIndex::new(earlier), NodeIndex::new(later), ());
            }
        }
        graph
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    pub node: NodeName,
    /// A sentence for people.
    pub what: String,
    /// From what was applied to what was found, if a file was edited.
    pub diff: Option<Diff>,
}
