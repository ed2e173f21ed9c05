//! The planner: a pure function from what is desired and what was observed to a graph of operations.

mod adoption;
mod agents;
mod arrival;
mod builder;
mod claims;
mod credentials;
mod departure;
mod destroy;
mod drift;
mod firewall;
mod host;
mod machines;
mod narrow;
mod refusals;
mod resident;
mod restore;
mod servers;
mod stacks;
mod standing;
mod survey;

use petgraph::graph::{DiGraph, NodeIndex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::adoption::release;
use self::builder::Builder;
pub use self::destroy::destroy;
pub use self::drift::Drift;
pub use self::restore::restore;
use self::servers::ServerChain;
pub use self::stacks::{ObjectChange, ObjectFate, StackChange};
use self::standing::Standing;
use self::survey::Survey;
use crate::desired::Desired;
use crate::names::{NodeName, StackName};
use crate::observed::Observed;
use crate::operation::{Action, Kind, Operation};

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Converge,
    Destroy,
    Restore,
    Release,
}

impl Goal {
    pub fn command(self) -> &'static str {
        match self {
            Goal::Converge => "apply",
            Goal::Destroy => "destroy",
            Goal::Restore => "snapshot restore",
            Goal::Release => "release",
        }
    }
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

pub fn refused(goal: Goal, desired: &Desired, cause: &str) -> Plan {
    let mut builder = Builder::new(goal, desired);
    builder.block_cluster(cause);
    builder.finish()
}

pub fn plan(desired: &Desired, observed: &Observed) -> Plan {
    let mut builder = Builder::new(Goal::Converge, desired);
    let refusals = refusals::refusals(desired, observed);
    if !refusals.is_empty() {
        refusals.into_iter().for_each(|cause| builder.block_cluster(cause));
        return builder.finish();
    }

    if adoption::adopt(desired, observed, &mut builder) {
        return narrow::narrow(builder.finish(), desired, observed);
    }
    if let Some(surge) = &desired.surge {
        builder.provisional(format!("{surge} keeps up the number of servers, and the next plan removes it"));
    }
    crate::resolve::availability_warnings(desired.nodes.values()).into_iter().for_each(|warning| builder.warn(warning));
    if machines::wake(desired, observed, &mut builder) && observed.cluster.known().is_none() {
        return narrow::narrow(builder.finish(), desired, observed);
    }

    let mut survey = Survey::take(desired, observed, &mut builder);
    let rotated = credentials::rotate_token(&mut survey, &mut builder);
    credentials::warn_of_certificates(&survey, &mut builder);
    let firewalls = firewall::Firewalls::open(&survey, &mut builder);
    let mut servers = ServerChain::grow(&survey, &firewalls, rotated, &mut builder);
    // Pods should have the new agents to move to before a server is drained. But no agent may be
    // newer than a server, so old servers that leave during an upgrade go first.
    let joined = if servers.leavers_hold_up_agents() {
        servers.shrink(None, &mut builder);
        agents::join(&survey, &firewalls, &servers, &mut builder)
    } else {
        let joined = agents::join(&survey, &firewalls, &servers, &mut builder);
        servers.shrink(Some(&joined), &mut builder);
        joined
    };
    agents::roll(&survey, &firewalls, &servers, &joined, &mut builder);
    for (node, target, record) in &survey.updates {
        let action = Action::UpdateNode { record: Box::new(record.clone()) };
        builder.add(action, &node.identity, target.as_ref(), []);
    }
    if !matches!(survey.standing, Standing::Silent { .. }) {
        firewalls.close(&mut builder);
        if servers.api.is_ok() && desired.concerns_stacks(observed.cluster.known()) {
            let joins = builder.find(|it| it.kind() == Kind::JoinAgent);
            let nodes = builder.gather("nodes", &joins).into_iter().collect();
            stacks::plan(desired, observed, stacks::Footing { api: servers.end(), nodes }, &mut builder);
        }
    }
    machines::delete_orphans(&survey, &mut builder);
    machines::warn_of_snapshots(observed, &mut builder);

    drift::find(&survey).into_iter().for_each(|drift| builder.note_drift(drift));
    narrow::narrow(builder.finish(), desired, observed)
}
