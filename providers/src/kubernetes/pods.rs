//! How a pod is, and when a static pod has been replaced.

use std::fmt;
use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::KubeName;
use serde_json::Value;
use tokio::time::Instant;

use super::Kubernetes;
use super::objects::Resource;
use crate::util::wait;

/// A kubelet reads its manifests at least every 20 s. A pod that it has not replaced by then means the same as before.
const RESCAN: Duration = Duration::from_secs(25);

#[derive(Debug, PartialEq)]
pub enum PodState {
    Ready,
    Succeeded,
    /// With a container's reason for waiting, or else the pod's phase.
    Unready(String),
}

impl fmt::Display for PodState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            PodState::Ready => "Ready",
            PodState::Succeeded => "Succeeded",
            PodState::Unready(reason) => reason,
        })
    }
}

pub fn state_of(pod: &Value) -> PodState {
    let status = &pod["status"];
    let is_ready = status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
    let waiting = status["containerStatuses"]
        .as_array()
        .into_iter()
        .flatten()
        .find_map(|container| container["state"]["waiting"]["reason"].as_str());
    match waiting.or(status["phase"].as_str().filter(|phase| *phase != "Running")) {
        _ if is_ready => PodState::Ready,
        Some("Succeeded") => PodState::Succeeded,
        reason => PodState::Unready(reason.unwrap_or("NotReady").into()),
    }
}

/// A kubelet keeps a mirror of each static pod in the API.
pub fn mirror_path(name: &str, manifest: &Value, node: &KubeName) -> String {
    let mirror = format!("{}-{node}", manifest["metadata"]["name"].as_str().unwrap_or(name));
    Resource::known("v1", "pods", true).path(manifest["metadata"]["namespace"].as_str(), &[&mirror], &[])
}

impl Kubernetes {
    /// Waits until the pod at `path` is Ready with its new manifest. `former` is its mirror from before the change.
    pub async fn until_replaced(&self, name: &str, path: &str, former: &Value, step: &Step<'_>) -> Result<(), Failure> {
        let (objects, began) = (self.objects(), Instant::now());
        let hash = |pod: &Value| pod["metadata"]["annotations"]["kubernetes.io/config.hash"].clone();
        let is_back = || async {
            let pod = objects.get(path).await?.filter(|pod| hash(pod) != hash(former) || began.elapsed() > RESCAN);
            let Some(pod) = pod else { return Ok(None) };
            let has_restarted = pod["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(1);
            match state_of(&pod) {
                PodState::Ready | PodState::Succeeded => Ok(Some(())),
                PodState::Unready(reason) if has_restarted || reason.ends_with("BackOff") => {
                    Err(ErrorCode::InvalidInput.because(format!("the static pod {name} does not come up ({reason})")))
                }
                PodState::Unready(reason) => Err(Failure::new(reason)),
            }
        };
        wait::until(step, &format!("the static pod {name}"), is_back).await
    }
}
