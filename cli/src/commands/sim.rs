use std::process::ExitCode;

use clusterplan_engine::desired::Desired;
use clusterplan_engine::observe::observe;
use clusterplan_engine::plan::Kind;
use clusterplan_engine::types::names::{NodeName, OperationId};
use clusterplan_providers::sim::{Condition, Overview};

use crate::error::{Error, Outcome};
use crate::output;
use crate::project::{Needs, Project};

/// Drive the simulator
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  clusterplan sim set cp-1 unreachable   Then see what `plan --simulate` makes of that
  clusterplan sim fail join-agent/w-1    Then see where `apply --simulate` stops")]
pub enum Sim {
    /// Change the state of a node's machine
    Set {
        node: NodeName,
        #[arg(value_enum, ignore_case = true)]
        condition: State,
    },
    /// Make an operation fail, until `sim set NODE healthy`
    Fail {
        /// As in `join-agent/w-1`
        #[arg(value_parser = operation_id)]
        operation_id: OperationId,
    },
    /// Show the simulated nodes and etcd members
    Show {
        #[arg(long)]
        json: bool,
    },
    /// Forget all that was simulated
    Reset,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum State {
    Unreachable,
    Stopped,
    Wiped,
    Healthy,
}

fn operation_id(text: &str) -> Result<OperationId, &'static str> {
    let is_valid = text
        .split_once('/')
        .is_some_and(|(kind, node)| !node.is_empty() && serde_json::from_value::<Kind>(kind.into()).is_ok());
    is_valid.then(|| OperationId::new(text)).ok_or("write KIND/NODE, as `plan --format json` lists them")
}

impl Sim {
    pub async fn run(self, project: &Project) -> Outcome {
        if let Sim::Reset = self {
            project.reset_simulator()?;
            output::print("The simulated machines are reset.\n")?;
            return Ok(ExitCode::SUCCESS);
        }
        let session = project.open((!matches!(self, Sim::Show { .. })).then_some("sim"), Needs::Logins)?;
        let simulator = session.simulator().ok_or(Error::invalid("`sim` works only on the simulator"))?;
        let desired = Desired::declared(&session.config, &observe(simulator, &session.config, Vec::new()).await);
        let (cluster, nodes) = (&desired.cluster.name, &desired.nodes);
        let said = match self {
            Sim::Set { node, condition } => {
                let present =
                    simulator.model().host_of(cluster, &node).or(nodes.get(&node).map(|node| node.host.clone()));
                let was_failing = matches!(condition, State::Healthy) && simulator.model().clear_failures(&node);
                if present.is_none() && !was_failing {
                    return Err(Error::invalid(format!(
                        "neither the cluster file nor the simulated cluster has a node {node}"
                    )));
                }
                let (condition, word) = match condition {
                    State::Unreachable => (Condition::Unreachable, "unreachable"),
                    State::Stopped => (Condition::Stopped, "stopped"),
                    State::Wiped => (Condition::Wiped, "wiped"),
                    State::Healthy => (Condition::Healthy, "healthy"),
                };
                present.iter().for_each(|host| simulator.model().set(host, condition));
                session.save_simulator()?;
                format!("The simulated machine of {node} is {word}.\n")
            }
            Sim::Fail { operation_id } => {
                simulator.model().fail(operation_id.clone());
                session.save_simulator()?;
                format!("The simulated {operation_id} will fail.\n")
            }
            Sim::Show { json } => {
                let overview = simulator.model().overview(cluster, nodes.keys());
                if json {
                    serde_json::to_string_pretty(&overview).map_err(Error::local)? + "\n"
                } else {
                    table(&overview)
                }
            }
            Sim::Reset => String::new(),
        };
        output::print(&said)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn table(overview: &Overview) -> String {
    let width = overview.nodes.keys().map(|name| name.as_str().len()).max().unwrap_or(0);
    let rows = overview.nodes.iter().map(|(name, node)| match node.version.filter(|_| node.installed) {
        Some(version) => format!(
            "  {name:width$}  {:7}  {version}  restarts: {}\n",
            if node.running { "running" } else { "down" },
            node.restarts
        ),
        None => format!("  {name:width$}  not installed\n"),
    });
    format!("Simulated nodes\n{}etcd members: {}\n", rows.collect::<String>(), overview.etcd_members.join(", "))
}
