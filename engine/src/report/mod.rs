//! A plan as people and policy tools see it. Every output format is drawn from this one value.

mod change;
mod inputs;
mod nodes;
mod order;
mod phrases;
pub mod status;
mod workloads;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};

use crate::check::{Cost, Margin};
use crate::plan::{Blocked, Disruption, Drift, Kind, ObjectAction, Plan, StackChange};
use crate::types::names::{ClusterName, NodeName, OperationId, Role};
use crate::types::options::Goal;
use crate::types::stacks::ObjectId;

pub use self::change::Change;
pub use self::inputs::{Basis, Inputs};
pub use self::nodes::NodeChange;

pub const FORMAT_VERSION: u32 = 1;

/// What `clusterplan plan --format json` prints. Later releases may add fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "clusterplan plan")]
pub struct Report {
    /// 1.
    pub format_version: u32,
    pub cluster: Heading,
    pub basis: Basis,
    /// Whether the simulator stood in for the machines.
    pub simulated: bool,
    /// Whether more may be needed that it cannot see yet, such as inside a stopped VM.
    pub provisional: bool,
    pub summary: Summary,
    pub impact: Impact,
    /// What a restore loses, as a sentence for people. Null for any other plan.
    pub loss: Option<String>,
    /// The nodes that change.
    pub nodes: Vec<NodeChange>,
    /// The stacks and charts that change.
    pub stacks: Vec<StackChange>,
    /// The rollout's stages, as sentences for people.
    pub order: Vec<String>,
    pub operations: Vec<Step>,
    /// What changed on the machines since the last apply.
    pub drift: Vec<Drift>,
    pub blocked: Vec<Blocked>,
    pub warnings: Vec<String>,
}

/// The cluster, as the file describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Heading {
    pub name: ClusterName,
    pub version: String,
    pub servers: usize,
    pub agents: usize,
}

/// How many nodes and objects. A node that moves to another machine counts as both added and removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub add: usize,
    pub change: usize,
    pub remove: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Impact {
    /// Whether the plan takes the API down, for a moment or for good.
    pub api_outage: bool,
    /// Null if no working server is disrupted.
    pub least_margin: Option<Margin>,
    pub agents_out_at_once: usize,
    /// How many machines are wiped or abandoned, and objects deleted that hold data.
    pub destroyed: usize,
}

/// One operation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub id: OperationId,
    pub kind: Kind,
    pub node: Option<NodeName>,
    /// The ids of what it waits for.
    pub after: Vec<OperationId>,
    pub disruption: Disruption,
}

impl Report {
    pub fn new(plan: &Plan, cost: Cost, inputs: &Inputs<'_>) -> Self {
        let desired = inputs.desired;
        let nodes = nodes::changes(plan, inputs);
        let count = |changes: &[Change]| nodes.iter().filter(|node| changes.contains(&node.change)).count();
        let objects = || plan.stacks.iter().flat_map(|stack| &stack.objects);
        let count_objects = |disposal| objects().filter(|object| object.change == disposal).count();
        let strays = plan
            .operations
            .iter()
            .filter(|operation| operation.node.is_none() && operation.kind() == Kind::RemoveMember)
            .count();
        let steps = plan.operations.iter().map(|operation| Step {
            id: operation.id.clone(),
            kind: operation.kind(),
            node: operation.node.as_ref().map(|node| node.name.clone()),
            after: operation.after.iter().map(|&index| plan.operations[index].id.clone()).collect(),
            disruption: operation.disruption(),
        });
        let wipes_servers =
            plan.goal == Goal::Destroy && !plan.provisional && nodes.iter().any(|node| node.role == Role::Server);
        Report {
            format_version: FORMAT_VERSION,
            cluster: Heading {
                name: desired.cluster.name.clone(),
                version: desired.cluster.version.to_string(),
                servers: desired.with_role(Role::Server).count() - desired.surge.iter().count(),
                agents: desired.with_role(Role::Agent).count(),
            },
            basis: inputs.basis,
            simulated: inputs.simulated,
            provisional: plan.provisional,
            loss: plan.loss.clone(),
            summary: Summary {
                add: count(&[Change::Add, Change::Replace]) + count_objects(ObjectAction::Add),
                change: count(&[Change::Change]) + count_objects(ObjectAction::Change),
                remove: count(&[Change::Remove, Change::Replace]) + strays + count_objects(ObjectAction::Remove),
            },
            impact: Impact {
                api_outage: wipes_servers
                    || plan.loss.is_some()
                    || cost.least_margin.is_some_and(|margin| margin.spare < 0),
                least_margin: cost.least_margin,
                agents_out_at_once: cost.agents_out_at_once,
                destroyed: nodes.iter().filter(|node| node.disruption == Disruption::Destroy).count()
                    + objects().filter(|object| object.destroys).count(),
            },
            stacks: plan.stacks.clone(),
            order: order::stages(plan, cost),
            operations: steps.collect(),
            drift: plan.drift.clone(),
            blocked: plan.blocked.clone(),
            warnings: [plan.warnings.clone(), workloads::warnings(plan, inputs), outage_warning(cost)].concat(),
            nodes,
        }
    }

    /// The objects that are deleted with the data that they hold.
    pub fn destroyed_objects(&self) -> impl Iterator<Item = &ObjectId> {
        self.stacks
            .iter()
            .flat_map(|stack| &stack.objects)
            .filter(|object| object.destroys)
            .map(|object| &object.object)
    }

    pub fn schema() -> serde_json::Value {
        SchemaSettings::draft07().for_serialize().into_generator().into_root_schema_for::<Report>().to_value()
    }
}

fn outage_warning(cost: Cost) -> Vec<String> {
    let outage = cost.least_margin.filter(|margin| margin.spare < 0);
    let servers = outage.map(|margin| crate::types::words::count(margin.servers, "server"));
    servers
        .map(|servers| format!("with only {servers}, a restart is an API outage; pods keep running"))
        .into_iter()
        .collect()
}
