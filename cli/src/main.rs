//! The `clusterplan` command. This is the only crate that prints.

mod checkout;
mod commands;
#[cfg(test)]
mod documented;
mod error;
mod inputs;
mod options;
mod output;
mod project;
mod render;
mod request;
mod review;
mod rollout;
mod session;
mod signals;
mod terminal;
mod watching;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::options::Options;

const OPEN_FILES: u64 = 32_768;
const EXAMPLES: &str = "\
Examples:
  clusterplan init && clusterplan apply --simulate    Try it, with no machines
  clusterplan plan                                    See what would change
  clusterplan plan --against main --format markdown   Review an edit, with no credentials
  clusterplan apply                                   Make it so";

/// Plan and apply changes to a K3s, kubeadm or Talos cluster, from one TOML file.
#[derive(Parser)]
#[command(name = "clusterplan", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // clap would exit with 2, which here means that a plan has changes.
        Err(error) => return ExitCode::from(u8::from(error.print().is_err() || error.use_stderr())),
    };
    if cli.options.verbose > 0 {
        // Only our own events: those of the libraries can hold what was sent.
        let ours = tracing_subscriber::filter::Targets::new().with_target("clusterplan", tracing::Level::DEBUG);
        tracing_subscriber::registry()
            .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
            .with(ours)
            .init();
    }
    // Each host takes an open file, and macOS starts a program with 256.
    drop(rlimit::increase_nofile_limit(OPEN_FILES));
    let outcome = tokio::runtime::Runtime::new().map_err(error::Error::plain).and_then(|runtime| {
        let outcome = runtime.block_on(cli.command.run(cli.options, Cli::command));
        // A question may still be waiting on the terminal.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(error::Error::report)
}
