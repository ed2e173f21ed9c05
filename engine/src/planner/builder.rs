//! Collects a plan's operations. Each may wait only for earlier ones, so there can be no cycle.

use std::collections::{HashMap, HashSet};

use crate::desired::Desired;
use crate::plan::{Action, Blocked, Drift, Kind, Operation, Plan, StackChange, Target};
use crate::types::names::{Identity, KubeName, NodeName, OperationId, StackName};
use crate::types::options::Goal;

/// An operation's position in the plan.
pub type Index = usize;

pub struct Builder {
    plan: Plan,
    /// Whether `rollout.check` comes before each disruption.
    pub checks: bool,
    /// Each node's staging, once it is planned.
    pub staged: HashMap<NodeName, Index>,
    /// Each node's new machine, once it is planned.
    pub made: HashMap<NodeName, Index>,
    /// The latest update of each node's proxy.
    pub proxy_updates: HashMap<NodeName, Index>,
    /// Each node's rename, which all its other operations wait for.
    pub renamed: HashMap<NodeName, Index>,
    latest: HashMap<NodeName, Index>,
    ids: HashSet<OperationId>,
    /// The last operation of each node that leaves.
    pub removals: Vec<Index>,
    /// Nodes that are still there at the end, although the file no longer asks for them.
    pub lingering: Vec<NodeName>,
}

impl Builder {
    pub fn new(goal: Goal, desired: &Desired) -> Self {
        let warnings = if goal == Goal::Converge { desired.warnings.clone() } else { Vec::new() };
        Builder {
            plan: Plan { warnings, ..Plan::empty(goal) },
            checks: desired.rollout.check.is_some(),
            staged: HashMap::new(),
            made: HashMap::new(),
            proxy_updates: HashMap::new(),
            renamed: HashMap::new(),
            latest: HashMap::with_capacity(desired.nodes.len()),
            ids: HashSet::new(),
            removals: Vec::new(),
            lingering: Vec::new(),
        }
    }

    pub fn add(
        &mut self,
        action: Action,
        node: &Identity,
        target: Option<&Target>,
        after: impl IntoIterator<Item = Index>,
    ) -> Index {
        let after = after.into_iter().chain(self.renamed.get(&node.name).copied());
        let step = self.push(action, node.name.as_str(), Some(node), target, after);
        self.latest.insert(node.name.clone(), step);
        step
    }

    pub fn latest_of(&self, node: &NodeName) -> Option<Index> {
        self.latest.get(node).copied()
    }

    pub fn nodes_with(&self, is_wanted: impl Fn(Kind) -> bool) -> HashSet<NodeName> {
        let operations = self.plan.operations.iter().filter(|operation| is_wanted(operation.kind()));
        operations.filter_map(|operation| Some(operation.node.as_ref()?.name.clone())).collect()
    }

    pub fn drained(&self) -> Vec<KubeName> {
        let drains = self.plan.operations.iter().filter(|operation| operation.kind() == Kind::Drain);
        drains.filter_map(|operation| Some(operation.node.as_ref()?.kube_name.clone())).collect()
    }

    /// For an operation that belongs to no node; `subject` completes its id.
    pub fn add_loose(&mut self, action: Action, subject: &str, after: impl IntoIterator<Item = Index>) -> Index {
        self.push(action, subject, None, None, after)
    }

    fn push(
        &mut self,
        action: Action,
        subject: &str,
        node: Option<&Identity>,
        target: Option<&Target>,
        after: impl IntoIterator<Item = Index>,
    ) -> Index {
        let plain = format!("{}/{subject}", action.kind());
        let mut id = OperationId::new(plain.as_str());
        let mut suffix = 1;
        while !self.ids.insert(id.clone()) {
            suffix += 1;
            id = OperationId::new(format!("{plain}/{suffix}"));
        }
        let mut after: Vec<Index> = after.into_iter().collect();
        after.sort_unstable();
        after.dedup();
        self.plan.operations.push(Operation {
            id,
            action,
            node: node.cloned(),
            target: target.cloned(),
            repair: false,
            after,
        });
        self.plan.operations.len() - 1
    }

    pub fn mark_repair(&mut self, operation: Index, repair: bool) -> Index {
        self.plan.operations[operation].repair = repair;
        operation
    }

    /// One operation to wait for in place of many.
    pub fn gather(&mut self, name: &str, operations: &[Index]) -> Option<Index> {
        match operations {
            [] => None,
            [only] => Some(*only),
            many => Some(self.add_loose(Action::Barrier, name, many.iter().copied())),
        }
    }

    pub fn note_drift(&mut self, drift: Drift) {
        self.plan.drift.push(drift);
    }

    pub fn block(&mut self, node: &NodeName, cause: impl Into<String>) {
        self.plan.blocked.push(Blocked { node: Some(node.clone()), stack: None, cause: cause.into() });
    }

    /// Blocks a node's removal, or its move to another machine.
    pub fn keep(&mut self, node: &NodeName, cause: impl Into<String>) {
        self.lingering.push(node.clone());
        self.block(node, cause);
    }

    pub fn block_cluster(&mut self, cause: impl Into<String>) {
        self.plan.blocked.push(Blocked { node: None, stack: None, cause: cause.into() });
    }

    pub fn block_stack(&mut self, stack: &StackName, cause: String) {
        self.plan.blocked.push(Blocked { node: None, stack: Some(stack.clone()), cause });
    }

    pub fn note_stacks(&mut self, changes: Vec<StackChange>) {
        self.plan.stacks = changes;
    }

    pub fn find(&self, is_wanted: impl Fn(&Operation) -> bool) -> Vec<Index> {
        (0..self.plan.operations.len()).filter(|&index| is_wanted(&self.plan.operations[index])).collect()
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.plan.warnings.push(warning.into());
    }

    pub fn mark_provisional(&mut self, why: impl Into<String>) {
        if !std::mem::replace(&mut self.plan.provisional, true) {
            self.warn(why);
        }
    }

    pub fn note_loss(&mut self, what: String) {
        self.plan.loss = Some(what);
    }

    pub fn is_blocked(&self) -> bool {
        !self.plan.blocked.is_empty()
    }

    pub fn is_provisional(&self) -> bool {
        self.plan.provisional
    }

    pub fn finish(mut self) -> Plan {
        self.plan.drift.sort_by(|a, b| a.node.cmp(&b.node));
        self.plan.blocked.sort_by(|a, b| a.node.cmp(&b.node));
        self.plan
    }
}
