//! One file for each command.

mod apply;
mod completions;
mod destroy;
mod graph;
mod history;
mod import;
mod init;
mod kubeconfig;
mod logs;
mod man;
mod plan;
mod release;
mod schema;
mod show;
mod sim;
mod snapshot;
mod status;
mod talosconfig;
mod tunnel;
mod upgrade;
mod validate;
mod watch;
mod what_if;

use clap::Subcommand;

use crate::error::Outcome;
use crate::options::Options;
use crate::project::Project;

#[derive(Subcommand)]
pub enum Command {
    Init(init::Init),
    Validate(validate::Validate),
    Plan(plan::Plan),
    Apply(apply::Apply),
    Watch(watch::Watch),
    Show(show::Show),
    Graph(graph::Graph),
    Status(status::Status),
    WhatIf(what_if::WhatIf),
    Logs(logs::Logs),
    Upgrade(upgrade::Upgrade),
    History(history::History),
    #[command(subcommand)]
    Snapshot(snapshot::Snapshot),
    Import(import::Import),
    Release(release::Release),
    Destroy(destroy::Destroy),
    Kubeconfig(kubeconfig::Kubeconfig),
    Talosconfig(talosconfig::Talosconfig),
    Tunnel(tunnel::Tunnel),
    #[command(subcommand)]
    Sim(sim::Sim),
    Schema(schema::Schema),
    Completions(completions::Completions),
    Man(man::Man),
}

impl Command {
    /// `describe` gives the whole command line, for the commands that document it.
    pub async fn run(self, mut options: Options, describe: fn() -> clap::Command) -> Outcome {
        options.simulate |= matches!(self, Command::Sim(_));
        let project = &Project::new(options);
        match self {
            Command::Init(command) => command.run(project),
            Command::Validate(command) => command.run(project).await,
            Command::Plan(command) => command.run(project).await,
            Command::Apply(command) => command.run(project).await,
            Command::Watch(command) => command.run(project).await,
            Command::Show(command) => command.run(),
            Command::Graph(command) => command.run(project).await,
            Command::Status(command) => command.run(project).await,
            Command::WhatIf(command) => command.run(project).await,
            Command::Upgrade(command) => command.run(project).await,
            Command::Snapshot(command) => command.run(project).await,
            Command::Logs(command) => command.run(project).await,
            Command::Import(command) => command.run(project).await,
            Command::Release(command) => command.run(project).await,
            Command::History(command) => command.run(project),
            Command::Destroy(command) => command.run(project).await,
            Command::Kubeconfig(command) => command.run(project).await,
            Command::Talosconfig(command) => command.run(project).await,
            Command::Tunnel(command) => command.run(project).await,
            Command::Sim(command) => command.run(project).await,
            Command::Schema(command) => command.run(),
            Command::Completions(command) => command.run(describe()),
            Command::Man(command) => command.run(describe()),
        }
    }
}
