//! Shows from a plan's shape that the safety rules hold in every order that it permits.
//!
//! It imports nothing from the planner, and it trusts nothing that the plan says of itself.

mod agents;
mod api_servers;
mod choices;
mod control_planes;
mod cost;
mod facts;
mod machines;
mod order;
mod quorum;
mod removals;
mod renames;
mod restore;
mod secrets_keys;
mod stacks;
mod versions;

use std::collections::BTreeMap;

use self::facts::{Facts, Findings};
use self::order::Order;
use crate::desired::Desired;
use crate::observed::Observed;
use crate::plan::Plan;
use crate::types::names::NodeName;
use crate::types::options::Goal;

pub use self::cost::{Cost, Margin};
pub use self::facts::{Rule, Violation};

pub fn check(plan: &Plan, desired: &Desired, observed: &Observed) -> Result<Cost, Vec<Violation>> {
    let order =
        Order::of(plan).map_err(|failure| vec![Violation { rule: Rule::WellFormed, message: failure.cause }])?;
    let mut steps: BTreeMap<&NodeName, Vec<usize>> = BTreeMap::new();
    for &index in order.sequence() {
        if let Some(node) = &plan.operations[index].node {
            steps.entry(&node.name).or_default().push(index);
        }
    }
    let facts = Facts { plan, desired, observed, order, steps };
    let mut found = Findings(Vec::new());
    let renamed = observed.after(&renames::check(&facts, &mut found));
    let facts = Facts { observed: &renamed, ..facts };
    let mut cost = Cost::default();
    machines::check(&facts, &mut found);
    if plan.goal == Goal::Converge {
        cost.least_margin = quorum::check(&facts, &mut found);
        cost.restarts_only_api = api_servers::check(&facts, &mut found);
        cost.agents_out_at_once = agents::check(&facts, &mut found);
        versions::check(&facts, &mut found);
        control_planes::check(&facts, &mut found);
        removals::check(&facts, &mut found);
        choices::check(&facts, &mut found);
        secrets_keys::check(&facts, &mut found);
    }
    restore::check(&facts, &mut found);
    stacks::check(&facts, &mut found);
    if found.0.is_empty() { Ok(cost) } else { Err(found.0) }
}
