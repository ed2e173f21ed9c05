//! A plan as people and policy tools see it. Every output format is drawn from this one value.

mod change;
mod guards;
mod inputs;
mod masking;
mod new_nodes;
pub mod node_pods;
mod nodes;
mod order;
mod phrases;
mod releases;
mod settings;
mod static_pods;
pub mod status;
pub mod upgrade;
pub mod what_if;
mod workloads;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};

use self::masking::Masked;
use crate::check::{Cost, Margin};
use crate::config::resolve::Written;
use crate::desired::Desired;
use crate::plan::{Application, Blocked, Disruption, Drift, Kind, ObjectAction, ObjectChange, Plan, StackChange};
use crate::types::names::{ClusterName, NodeName, OperationId, Role, StackName};
use crate::types::options::Goal;
use crate::types::stacks::{ObjectId, Renderings};
use crate::types::words;

pub use self::change::Change;
pub use self::inputs::{Basis, Inputs};
pub use self::new_nodes::NEW_NODE;
pub use self::nodes::{NodeChange, node_changes};
pub use self::settings::SettingChange;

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
    /// The static pods that are added or changed and that grant power, each with only its `highlights`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub static_pods: Vec<ObjectChange>,
    /// The revision that `settings` compares with. Null if none was given, and then they are not known.
    #[serde(default)]
    pub base: Option<String>,
    /// The edits of the cluster file that no operation shows, and those that weaken a guard.
    #[serde(default)]
    pub settings: Vec<SettingChange>,
    /// The rollout's stages, as sentences for people.
    pub order: Vec<String>,
    /// How long it should take, going by earlier runs. Absent where the local history does not know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_seconds: Option<u64>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Impact {
    /// Whether the plan takes the API down, for a moment or for good.
    pub api_outage: bool,
    /// Null if no working server is disrupted.
    pub least_margin: Option<Margin>,
    pub agents_out_at_once: usize,
    /// How many machines are wiped or abandoned, and objects deleted that hold data.
    pub destroyed: usize,
    /// The workloads that do not simply stay up, the worst first.
    #[serde(default)]
    pub applications: Vec<Application>,
    /// How many other workloads have pods on the disrupted nodes. Null if no pods were listed, and so nothing is forecast.
    #[serde(default)]
    pub staying_up: Option<usize>,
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
    pub fn new(plan: &Plan, cost: Cost, nodes: Vec<NodeChange>, inputs: &Inputs<'_>) -> Self {
        let desired = inputs.desired;
        let count = |changes: &[Change]| nodes.iter().filter(|node| changes.contains(&node.change)).count();
        let objects = || plan.stacks.iter().flat_map(|stack| &stack.objects);
        let count_objects = |action| objects().filter(|object| object.change == action).count();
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
        let mut report = Report {
            base: None,
            settings: Vec::new(),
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
                    || cost.restarts_only_api
                    || cost.least_margin.is_some_and(|margin| margin.spare < 0),
                least_margin: cost.least_margin,
                agents_out_at_once: cost.agents_out_at_once,
                destroyed: nodes.iter().filter(|node| node.disruption == Disruption::Destroy).count()
                    + objects().filter(|object| object.destroys).count(),
                applications: plan.outlook.iter().flat_map(|outlook| outlook.applications.clone()).collect(),
                staying_up: plan.outlook.as_ref().map(|outlook| outlook.staying_up),
            },
            stacks: plan.stacks.clone(),
            static_pods: static_pods::with_powers(&nodes, desired),
            order: order::stages(plan),
            estimated_seconds: None,
            operations: steps.collect(),
            drift: plan.drift.clone(),
            blocked: plan.blocked.clone(),
            warnings: [plan.warnings.clone(), workloads::warnings(plan, inputs), outage_warning(cost)].concat(),
            nodes,
        };
        report.add_releases(inputs.renderings, desired);
        report.mask();
        report
    }

    fn mask(&mut self) {
        self.nodes.mask();
        self.stacks.mask();
        self.static_pods.mask();
        self.drift.mask();
        self.blocked.mask();
        self.warnings.mask();
        self.loss.mask();
        self.impact.applications.iter_mut().for_each(|application| application.reason.mask());
    }

    fn add_releases(&mut self, renderings: &Renderings, desired: &Desired) {
        let mut unrendered = Vec::new();
        for stack in &mut self.stacks {
            let has_chart = desired.stacks.get(&stack.stack).is_some_and(|declared| declared.chart.is_some());
            match renderings.get(&stack.stack) {
                Some(Ok(rendering)) => stack.release = Some(releases::change(rendering, desired.key())),
                Some(Err(cause)) => {
                    self.warnings.push(format!("the objects of the chart {} are not shown: {cause}", stack.stack))
                }
                None if (has_chart && !stack.objects.is_empty())
                    || stack.objects.iter().any(|object| object.object.is_stand_in()) =>
                {
                    unrendered.push(&stack.stack);
                }
                None => {}
            }
        }
        if !unrendered.is_empty() {
            let cure = match self.basis {
                Basis::Files => "a plan of the cluster shows them, and --render shows what needs no secret",
                Basis::Machines | Basis::Stored => "a plan of the real cluster shows them",
            };
            let names = words::list(unrendered, 20);
            self.warnings.push(format!("the objects of {names} are not shown, only their inputs; {cure}"));
        }
    }

    pub fn warn(&mut self, mut warning: String) {
        warning.mask();
        self.warnings.push(warning);
    }

    /// Lists the edits from the cluster file at `base` to the present one.
    pub fn add_settings(&mut self, base: &str, before: &Written, after: &Written) {
        let shown = settings::Shown { nodes: &self.nodes, stacks: &self.stacks, blocked: &self.blocked };
        (self.settings, self.base) = (settings::changes(before, after, &shown), Some(base.into()));
    }

    /// The stacks whose objects are changed or deleted unseen.
    pub fn unseen_stacks(&self) -> impl Iterator<Item = &StackName> {
        let is_unseen = |object: &ObjectChange| object.object.is_stand_in() && object.change != ObjectAction::Add;
        self.stacks.iter().filter(move |stack| stack.objects.iter().any(is_unseen)).map(|stack| &stack.stack)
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
    let servers = outage.map(|margin| words::count(margin.servers, "server"));
    servers
        .or(cost.restarts_only_api.then(|| "1 API server".into()))
        .map(|servers| format!("with only {servers}, a restart is an API outage; pods keep running"))
        .into_iter()
        .collect()
}
