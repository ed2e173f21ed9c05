//! The options that every command takes.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use clusterplan_providers::local::expand_home;

pub const DEFAULT_FILE: &str = "cluster.toml";

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The cluster file
    #[arg(short, long, global = true, default_value = DEFAULT_FILE, value_parser = local_path().try_map(not_a_folder))]
    pub file: PathBuf,
    /// The state file [default: under .clusterplan/ beside the cluster file]
    #[arg(long, global = true, value_name = "FILE", value_parser = local_path())]
    pub state: Option<PathBuf>,
    /// Work on simulated machines, without any connection or credential
    #[arg(long, global = true)]
    pub simulate: bool,
    /// Log operations, connections and retries. Twice, also each request and command
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
}

/// A shell leaves `~` alone after `=`, and in quotes.
pub fn local_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(|path| expand_home(&path))
}

fn not_a_folder(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path.is_dir() { Err("it is a folder; name the cluster file in it") } else { Ok(path) }
}
