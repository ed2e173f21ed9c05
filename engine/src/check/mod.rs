//! Shows from a plan's shape that the safety rules hold in every order that it permits.
//!
//! It shares types with the planner and no logic, and it trusts nothing that the plan says of itself.

mod agents;
mod machines;
mod order;
mod quorum;
mod removals;
mod restore;
mod stacks;
mod versions;

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::order::Order;
use crate::desired::Desired;
use crate::names::{Identity, NodeName};
use crate::observed::{ClusterView, Installation, Observed};
use crate::operation::Operation;
use crate::plan::{Goal, Plan};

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
    Restore,
    Stacks,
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

/// The control plane at its weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Margin {
    pub servers_up: usize,
    pub servers: usize,
    /// How many more could fail then. Negative if the API is down.
    pub spare: i64,
}

impl Margin {
    pub fn new(servers_up: usize, servers: usize) -> Self {
        Margin { servers_up, servers, spare: servers_up as i64 - (servers as i64 / 2 + 1) }
    }
}

/// What a safe plan costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Absent if no working server is disrupted.
    pub least_margin: Option<Margin>,
    pub agents_out_at_once: usize,
}

pub fn check(plan: &Plan, desired: &Desired, observed: &Observed) -> Result<Cost, Vec<Violation>> {
    let order = Order::of(plan).map_err(|message| vec![Violation { rule: Rule::WellFormed, message }])?;
    let mut steps: BTreeMap<&NodeName, Vec<usize>> = BTreeMap::new();
    for &index in order.sequence() {
        if let Some(node) = &plan.operations[index].node {
            steps.entry(&node.name).or_default().push(index);
        }
    }
    let facts = Facts { plan, desired, observed, order, steps };
    let mut found = Findings(Vec::new());
    let mut cost = Cost::default();
    machines::check(&facts, &mut found);
    if plan.goal == Goal::Converge {
        cost.least_margin = quorum::check(&facts, &mut found);
        cost.agents_out_at_once = agents::check(&facts, &mut found);
        versions::check(&facts, &mut found);
        removals::check(&facts, &mut found);
    }
    restore::check(&facts, &mut found);
    stacks::check(&facts, &mut found);
    if found.0.is_empty() { Ok(cost) } else { Err(found.0) }
}

struct Findings(Vec<Violation>);

impl Findings {
    fn add(&mut self, rule: Rule, message: String) {
        self.0.push(Violation { rule, message });
    }
}

struct Facts<'a> {
    plan: &'a Plan,
    desired: &'a Desired,
    observed: &'a Observed,
    order: Order,
    /// Each node's operations, in one permitted order.
    steps: BTreeMap<&'a NodeName, Vec<usize>>,
}

impl<'a> Facts<'a> {
    fn operation(&self, index: usize) -> &'a Operation {
        &self.plan.operations[index]
    }

    fn select(&self, wanted: impl Fn(&'a Operation) -> bool) -> Vec<usize> {
        self.order.sequence().iter().copied().filter(|&index| wanted(self.operation(index))).collect()
    }

    fn view(&self) -> Option<&'a ClusterView> {
        self.observed.cluster.known()
    }

    /// What this cluster has on the machine that `operation` changes.
    fn installation(&self, operation: &Operation) -> Option<&'a Installation> {
        self.observed.installation_under(operation, &self.desired.cluster.name)
    }

    /// Where the cluster is silent, only a service that is seen not to run counts as down.
    fn is_up(&self, node: &Identity) -> bool {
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
    fn require_order(&self, earlier: &[usize], later: &[usize], rule: Rule, why: &str, found: &mut Findings) {
        if let Some((first, second)) = self.order.unordered_pair(earlier, later) {
            found.add(
                rule,
                format!("{} does not wait for {}: {why}", self.operation(second).id, self.operation(first).id),
            );
        }
    }
}
