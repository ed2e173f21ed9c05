//! What must hold before a rollout goes on: the user's check, and K3s's own add-ons.

use std::error::Error;
use std::process::Stdio;
use std::time::Duration;

use clusterplan_engine::names::KubeName;
use clusterplan_engine::words;
use clusterplan_engine::world::{Failure, Step};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::time::sleep;

use super::wait;
use crate::k3s::LiveCluster;
use crate::kubernetes::kubeconfig::Kubeconfig;

/// The command gets a kubeconfig that leads through our tunnel, so it needs no access of its own.
pub async fn check(cluster: &LiveCluster, node: &KubeName, step: &Step<'_>) -> Result<(), Failure> {
    let rollout = &step.desired.rollout;
    let Some((program, arguments)) = rollout.check.as_ref().and_then(|words| words.split_first()) else {
        return Ok(());
    };
    let (listener, kubeconfig) =
        way_in(cluster).await.map_err(|error| Failure::new(format!("cannot prepare the check: {error}")))?;

    let mut log = None;
    let attempts = async {
        for pause in [1, 2].into_iter().chain(std::iter::repeat(5)) {
            let mut command = Command::new(program);
            command.args(arguments).current_dir(&cluster.folder.0).stdin(Stdio::null()).kill_on_drop(true);
            let output =
                command.env("KUBECONFIG", kubeconfig.path()).env("CLUSTERPLAN_NODE", node.as_str()).output().await;
            let output = output.map_err(|error| format!("cannot run `rollout.check`: {error}"))?;
            if output.status.success() {
                break;
            }
            let stderr = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            log = crate::ssh::Output { stderr, ..Default::default() }.log();
            (step.note)(format!("waiting for `rollout.check` to pass ({})", output.status));
            sleep(Duration::from_secs(pause)).await;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = attempts => outcome,
        error = cluster.serve(&listener, &|_| ()) => Err(format!("the check's tunnel failed: {error}")),
        () = step.interrupt.cancelled() => Err("interrupted while waiting for `rollout.check`".into()),
        () = sleep(rollout.check_timeout) => {
            Err(format!("`rollout.check` did not pass within {} s, so {node} is not touched", rollout.check_timeout.as_secs()))
        }
    };
    outcome.map_err(|cause| Failure { cause, remote_log: log })
}

async fn way_in(cluster: &LiveCluster) -> Result<(TcpListener, tempfile::NamedTempFile), Box<dyn Error + Send + Sync>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let kubeconfig = Kubeconfig {
        name: cluster.desired.cluster.name.clone(),
        user: None,
        identity: cluster.control_plane.members().await?.1.keys.admin.clone(),
        url: format!("https://{}", listener.local_addr()?),
        is_certified: true,
    };
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, kubeconfig.merged_into("")?)?;
    Ok((listener, file))
}

pub async fn await_components(cluster: &LiveCluster, names: &[String], step: &Step<'_>) -> Result<(), Failure> {
    // A server applies its manifests a moment after it is ready.
    sleep(Duration::from_secs(3)).await;
    let are_healthy = || async {
        let mut components = cluster.components().await?;
        components.retain(|name, is_healthy| names.contains(name) && !*is_healthy);
        match components.is_empty() {
            true => Ok(Some(())),
            false => Err(Failure::new(format!(
                "{} not available; to go on regardless, apply with --only",
                words::list(components.keys(), 5)
            ))),
        }
    };
    wait::until(step, "the packaged components", are_healthy).await
}
