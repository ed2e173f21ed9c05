use std::process::ExitCode;

use clusterplan_engine::desired::Desired;
use clusterplan_engine::observe::observe;
use clusterplan_engine::plan::Kind;
use clusterplan_engine::types::names::{NodeName, OperationId};
use clusterplan_providers::sim::{Condition, Overview, Simulator};

use crate::error::{Error, Outcome};
use crate::local_files::LocalFiles;
use crate::output;
use crate::project::Project;
use crate::session::{Needs, Session};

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
        output::print(&match self {
            Sim::Set { node, condition } => set(project, &node, condition).await?,
            Sim::Fail { operation_id } => fail(project, operation_id)?,
            Sim::Show { json } => show(project, json).await?,
            Sim::Reset => {
                LocalFiles(project).reset_simulator().map(|()| "The simulated machines are reset.\n".into())?
            }
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

fn simulator(session: &Session) -> Result<&Simulator, Error> {
    session.simulator().ok_or(Error::invalid("`sim` works only on the simulator"))
}

async fn declared(session: &Session) -> Result<Desired, Error> {
    Ok(Desired::declared(&session.config, &observe(simulator(session)?, &session.config, Vec::new()).await))
}

async fn set(project: &Project, node: &NodeName, state: State) -> Result<String, Error> {
    let session = Session::open(project, Some("sim"), Needs::Logins)?;
    let (simulator, desired) = (simulator(&session)?, declared(&session).await?);
    let declared = desired.nodes.get(node).map(|node| node.host.clone());
    let present = simulator.model().host_of(&desired.cluster.name, node).or(declared);
    let was_failing = matches!(state, State::Healthy) && simulator.model().clear_failures(node);
    if present.is_none() && !was_failing {
        return Err(Error::invalid(format!("neither the cluster file nor the simulated cluster has a node {node}")));
    }
    let (condition, word) = match state {
        State::Unreachable => (Condition::Unreachable, "unreachable"),
        State::Stopped => (Condition::Stopped, "stopped"),
        State::Wiped => (Condition::Wiped, "wiped"),
        State::Healthy => (Condition::Healthy, "healthy"),
    };
    present.iter().for_each(|host| simulator.model().set(host, condition));
    session.save_simulator()?;
    Ok(format!("The simulated machine of {node} is {word}.\n"))
}

fn fail(project: &Project, operation: OperationId) -> Result<String, Error> {
    let session = Session::open(project, Some("sim"), Needs::Logins)?;
    simulator(&session)?.model().fail(operation.clone());
    session.save_simulator()?;
    Ok(format!("The simulated {operation} will fail.\n"))
}

async fn show(project: &Project, as_json: bool) -> Result<String, Error> {
    let session = Session::open(project, None, Needs::Logins)?;
    let desired = declared(&session).await?;
    let overview = simulator(&session)?.model().overview(&desired.cluster.name, desired.nodes.keys());
    Ok(if as_json { serde_json::to_string_pretty(&overview).map_err(Error::local)? + "\n" } else { table(&overview) })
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
