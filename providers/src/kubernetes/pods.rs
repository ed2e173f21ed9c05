//! How a pod is, and when a static pod has been replaced.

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

/// "Ready", or why not.
pub fn state_of(pod: &Value) -> String {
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
    if is_ready {
        "Ready"
    } else {
        waiting.or(status["phase"].as_str().filter(|phase| *phase != "Running")).unwrap_or("NotReady")
    }
    .into()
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
            let state = state_of(&pod);
            let has_failed =
                state.ends_with("BackOff") || pod["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(1);
            match state.as_str() {
                "Ready" | "Succeeded" => Ok(Some(())),
                _ if has_failed => {
                    Err(ErrorCode::InvalidInput.because(format!("the static pod {name} does not come up ({state})")))
                }
                _ => Err(Failure::new(state)),
            }
        };
        wait::until(step, &format!("the static pod {name}"), is_back).await
    }
}
