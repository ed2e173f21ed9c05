//! The `clusterplan` command. This is the only crate that prints.

mod checkout;
mod commands;
#[cfg(test)]
mod documented;
mod error;
mod events;
mod format;
mod inputs;
mod local_files;
mod logging;
mod options;
mod output;
mod plan_file;
mod plan_flags;
mod project;
mod render;
mod review;
mod rollout;
mod session;
mod signals;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clusterplan_engine::types::failure::ErrorCode;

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
        Err(error) => return report_usage(&error),
    };
    logging::start(cli.options.verbose);
    // Each host takes an open file, and macOS starts a program with 256.
    drop(rlimit::increase_nofile_limit(OPEN_FILES));
    let outcome = tokio::runtime::Runtime::new().map_err(error::Error::local).and_then(|runtime| {
        let outcome = runtime.block_on(cli.command.run(cli.options, Cli::command));
        // A question may still be waiting on the terminal.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(error::Error::report)
}

/// Left to itself clap would exit with 2, which here means that a plan has changes.
fn report_usage(error: &clap::Error) -> ExitCode {
    let printed = error.print();
    if error.use_stderr() {
        error::tell_code(ErrorCode::InvalidInput);
    }
    ExitCode::from(u8::from(printed.is_err() || error.use_stderr()))
}
