//! Catches a command at a line of its log, to kill or disturb it there.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::support::Project;

pub const APPLY: &str = "apply --yes --allow-destroy";

/// Starts a command, and returns once it has logged `words`, with the rest of its log.
pub fn run_until(project: &Project, arguments: &str, words: &str) -> (Child, impl Iterator<Item = String> + use<>) {
    let mut apply = project.command(arguments).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(apply.stderr.take().unwrap()).lines().map(Result::unwrap);
    let before: Vec<String> = log.by_ref().take_while(|line| !line.contains(words)).collect();
    assert!(apply.try_wait().unwrap().is_none() && !before.concat().contains("Error"), "no {words:?} in {before:#?}");
    (apply, log)
}

pub fn kill_at(project: &Project, arguments: &str, words: &str, milliseconds: u64) {
    let (mut apply, _log) = run_until(project, arguments, words);
    std::thread::sleep(std::time::Duration::from_millis(milliseconds));
    apply.kill().unwrap();
    apply.wait().unwrap();
}
