//! What every rule is checked against, and where its violations go.

use std::collections::BTreeMap;
use std::fmt;

use super::order::Order;
use crate::desired::Desired;
use crate::observed::{ClusterView, Installation, Observed};
use crate::plan::{Operation, Plan};
use crate::types::names::{Identity, NodeName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// The plan is a graph without cycles, and each node's steps are in order.
    WellFormed,
    Quorum,
    AgentBudget,
    Versions,
    RemovalOrder,
    Founding,
    Ownership,
    Protection,
    /// Where the file leaves open which machine goes, the choice is one that it allows.
    Choice,
    Restore,
    Stacks,
    Encryption,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub rule: Rule,
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

pub struct Findings(pub Vec<Violation>);

impl Findings {
    pub fn add(&mut self, rule: Rule, message: String) {
        self.0.push(Violation { rule, message });
    }
}

pub struct Facts<'a> {
    pub plan: &'a Plan,
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    pub order: Order,
    /// Each node's operations, in one permitted order.
    pub steps: BTreeMap<&'a NodeName, Vec<usize>>,
}

impl<'a> Facts<'a> {
    pub fn operation(&self, index: usize) -> &'a Operation {
        &self.plan.operations[index]
    }

    pub fn select(&self, wanted: impl Fn(&'a Operation) -> bool) -> Vec<usize> {
        self.order.sequence().iter().copied().filter(|&index| wanted(self.operation(index))).collect()
    }

    pub fn view(&self) -> Option<&'a ClusterView> {
        self.observed.cluster.known()
    }

    /// What this cluster has on the machine that `operation` changes.
    pub fn installation(&self, operation: &Operation) -> Option<&'a Installation> {
        operation.installation(self.observed, &self.desired.cluster.name)
    }

    /// Where the cluster is silent, only a service that is seen not to run counts as down.
    pub fn is_up(&self, node: &Identity) -> bool {
        self.view().map_or_else(
            || {
                let own = self.steps.get(&node.name).into_iter().flatten();
                let mut found = own.filter_map(|&index| self.installation(self.operation(index)));
                found.next().is_some_and(Installation::may_be_serving)
            },
            |view| view.is_up(node),
        )
    }

    /// Reports unless each of `earlier` happens before each of `later`.
    pub fn require_order(&self, earlier: &[usize], later: &[usize], rule: Rule, why: &str, found: &mut Findings) {
        if let Some((first, second)) = self.order.unordered_pair(earlier, later) {
            found.add(
                rule,
                format!("{} does not wait for {}: {why}", self.operation(second).id, self.operation(first).id),
            );
        }
    }
}
