//! What a pod says of itself, and when a static pod has been replaced.

use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::observed::PodState;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::KubeName;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Api, ResourceExt};
use serde_json::Value;
use tokio::time::Instant;

use super::{Kubernetes, failure};
use crate::util::wait;

/// A kubelet reads its manifests at least every 20 s. A pod that it has not replaced by then means the same as before.
const RESCAN: Duration = Duration::from_secs(25);

/// A selector of pods, by their fields.
pub(super) const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// What would create the pod again.
pub(super) fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

pub(super) fn is_mirror(pod: &Pod) -> bool {
    pod.annotations().contains_key("kubernetes.io/config.mirror")
}

pub(super) fn has_empty_dir(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).any(|volume| volume.empty_dir.is_some())
}

pub fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

pub(super) fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten())
}

pub fn state_of(pod: &Pod) -> PodState {
    let waiting = containers(pod).find_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    match waiting.or(phase.filter(|phase| *phase != "Running")) {
        _ if condition(pod, "Ready").is_some_and(|ready| ready.status == "True") => PodState::Ready,
        Some("Succeeded") => PodState::Succeeded,
        reason => PodState::Unready(reason.unwrap_or("NotReady").into()),
    }
}

/// The kubelet's digest of a static pod's manifest.
pub fn manifest_hash(mirror: &Pod) -> Option<&String> {
    mirror.annotations().get("kubernetes.io/config.hash")
}

/// The copy of a static pod that a kubelet keeps in the API.
pub struct MirrorPod {
    namespace: String,
    name: String,
}

impl MirrorPod {
    pub fn of(name: &str, manifest: &Value, node: &KubeName) -> Self {
        MirrorPod {
            namespace: manifest["metadata"]["namespace"].as_str().unwrap_or("kube-system").into(),
            name: format!("{}-{node}", manifest["metadata"]["name"].as_str().unwrap_or(name)),
        }
    }

    pub fn of_control_plane(program: &str, node: &KubeName) -> Self {
        MirrorPod { namespace: "kube-system".into(), name: format!("{program}-{node}") }
    }
}

impl Kubernetes {
    pub async fn mirror_pod(&self, MirrorPod { namespace, name }: &MirrorPod) -> Result<Option<Pod>, Failure> {
        let found = Api::namespaced(self.client.clone(), namespace).get_opt(name).await;
        found.map_err(failure(&format!("read the pod {namespace}/{name}")))
    }

    /// Waits until the static pod is Ready with its new manifest. `former` is its mirror from before the change.
    pub async fn until_replaced(
        &self,
        name: &str,
        mirror: &MirrorPod,
        former: &Pod,
        step: &Step<'_>,
    ) -> Result<(), Failure> {
        let began = Instant::now();
        let is_new = |pod: &Pod| manifest_hash(pod) != manifest_hash(former) || began.elapsed() > RESCAN;
        let is_back = || async {
            let Some(pod) = self.mirror_pod(mirror).await?.filter(is_new) else { return Ok(None) };
            let has_restarted = containers(&pod).next().is_some_and(|container| container.restart_count > 1);
            match state_of(&pod) {
                PodState::Ready | PodState::Succeeded => Ok(Some(())),
                PodState::Unready(reason) if has_restarted || reason.ends_with("BackOff") => {
                    Err(ErrorCode::InvalidInput.because(format!("the static pod {name} does not come up ({reason})")))
                }
                state => Err(Failure::new(state)),
            }
        };
        wait::until(step, &format!("the static pod {name}"), is_back).await
    }
}
