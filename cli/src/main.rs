//! The `clusterplan` command. This is the only crate that prints.

mod checkout;
mod commands;
#[cfg(test)]
mod documented;
mod error;
mod project;
mod render;
mod request;
mod rollout;
mod terminal;
mod watching;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, Parser};
use clusterplan_providers::local::expand_home;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const OPEN_FILES: u64 = 32_768;
const EXAMPLES: &str = "\
Examples:
  clusterplan init && clusterplan apply --simulate    Try it, with no machines
  clusterplan plan                                    See what would change
  clusterplan plan --against main --format markdown   Review an edit, with no credentials
  clusterplan apply                                   Make it so";

/// Plan and apply changes to a K3s or Talos cluster, from one TOML file.
#[derive(Parser)]
#[command(name = "clusterplan", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
struct Options {
    /// The cluster file
    #[arg(short, long, global = true, default_value = project::DEFAULT_FILE, value_parser = local_path().try_map(not_a_folder))]
    file: PathBuf,
    /// The state file [default: under .clusterplan/ beside the cluster file]
    #[arg(long, global = true, value_name = "FILE", value_parser = local_path())]
    state: Option<PathBuf>,
    /// Work on simulated machines, without any connection or credential
    #[arg(long, global = true)]
    simulate: bool,
    /// Log connections and retries
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

/// A shell leaves `~` alone after `=`, and in quotes.
fn local_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(|path| expand_home(&path))
}

fn not_a_folder(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path.is_dir() { Err("it is a folder; name the cluster file in it") } else { Ok(path) }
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
        let outcome = runtime.block_on(cli.command.run(cli.options));
        // A question may still be waiting on the terminal.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(error::Error::report)
}
