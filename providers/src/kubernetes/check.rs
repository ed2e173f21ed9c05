//! Runs `rollout.check` until it passes.

use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::KubeName;
use tokio::process::Command;
use tokio::time::sleep;

use super::kubeconfig::Kubeconfig;
use crate::local::Folder;
use crate::util::process::{self, Output};

pub async fn run(kubeconfig: &Kubeconfig, folder: &Folder, node: &KubeName, step: &Step<'_>) -> Result<(), Failure> {
    let rollout = &step.desired.rollout;
    let Some((program, arguments)) = rollout.check.as_ref().and_then(|words| words.split_first()) else {
        return Ok(());
    };
    let text = kubeconfig.merged_into("")?;
    let file = tempfile::NamedTempFile::new().and_then(|file| std::fs::write(&file, text).map(|()| file));
    let file = file.map_err(|error| Failure::local(format!("cannot write the check's kubeconfig: {error}")))?;
    let mut log = None;
    let attempts = async {
        for pause in [1, 2].into_iter().chain(std::iter::repeat(5)) {
            let mut command = Command::new(program);
            command.args(arguments).current_dir(&folder.0);
            command.env("KUBECONFIG", file.path()).env("CLUSTERPLAN_NODE", node.as_str());
            let output = process::output(&mut command, "").await;
            let output = output.map_err(|error| process::cannot_run("`rollout.check`", &error))?;
            if output.status.success() {
                break;
            }
            let stderr = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            log = Output { stderr, ..Default::default() }.log();
            (step.note)(format!("waiting for `rollout.check` to pass ({})", output.status));
            sleep(Duration::from_secs(pause)).await;
        }
        Ok(())
    };
    let outcome: Result<(), Failure> = tokio::select! {
        outcome = attempts => outcome,
        () = step.interrupt.cancelled() => Err(ErrorCode::Interrupted.because("interrupted while waiting for `rollout.check`")),
        () = sleep(rollout.check_timeout) => {
            let limit = rollout.check_timeout.as_secs();
            Err(ErrorCode::TimedOut.because(format!("`rollout.check` did not pass within {limit} s, so {node} is not touched")))
        }
    };
    outcome.map_err(|failure| Failure { remote_log: log, ..failure })
}
