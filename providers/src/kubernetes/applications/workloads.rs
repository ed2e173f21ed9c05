//! Groups pods by what owns them.

use std::collections::BTreeMap;

use clusterplan_engine::observed::{self, Controller, Dependants, Workload};
use clusterplan_engine::types::workload::WorkloadId;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::ResourceExt;

use super::{constraints, quantity};
use crate::kubernetes::pods::{self, has_empty_dir, is_mirror};

/// A pod that turned ready later than this after its start had been ready before.
const MAX_START_SECONDS: i64 = 600;

#[derive(Default)]
pub struct Grouper {
    workloads: BTreeMap<WorkloadId, Workload>,
    /// The quickest start that was seen. A replica that was slow once, such as for its image, says little of the next.
    starts: BTreeMap<WorkloadId, u32>,
}

impl Grouper {
    pub fn add(&mut self, pod: &Pod) {
        let Some(spec) = pod.spec.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none()) else { return };
        let (id, controller) = owner(pod);
        let (namespace, status) = (id.namespace.clone(), pod.status.as_ref());
        if let Some(seconds) = seen_start(pod) {
            self.starts.entry(id.clone()).and_modify(|quickest| *quickest = seconds.min(*quickest)).or_insert(seconds);
        }
        let workload = self.workloads.entry(id).or_insert_with_key(|id| {
            let is_dns =
                id.namespace == "kube-system" && pod.labels().get("k8s-app").is_some_and(|app| app == "kube-dns");
            let is_built_in = controller.is_some();
            Workload {
                id: id.clone(),
                controller: controller.unwrap_or(Controller::Replicas),
                pods: Vec::new(),
                constraints: constraints::of(spec, &id.namespace, pod.labels()),
                unjudged: match is_built_in {
                    true => constraints::unjudged(spec),
                    false => Some(format!("the operator of a {} makes its pods, by rules of its own", id.kind)),
                },
                dependants: is_dns.then_some(Dependants::Lookups).into_iter().collect(),
            }
        });
        let claims = spec.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        workload.pods.push(observed::Pod {
            name: pod.name_any(),
            node: spec.node_name.as_ref().and_then(|name| name.parse().ok()),
            labels: pod.labels().clone(),
            is_ready: condition_since(pod, "Ready").is_some(),
            is_pending: status.is_none_or(|status| status.phase.as_deref() == Some("Pending")),
            start_seconds: probe_delay(spec),
            requests: quantity::requests(spec),
            claims: claims.map(|claim| format!("{namespace}/{}", claim.claim_name)).collect(),
            has_empty_dir: has_empty_dir(pod),
        });
    }

    pub fn finish(self) -> Vec<Workload> {
        let mut workloads: Vec<_> = self.workloads.into_values().collect();
        for workload in &mut workloads {
            let quickest = self.starts.get(&workload.id).copied().unwrap_or(0);
            workload.pods.iter_mut().for_each(|pod| pod.start_seconds = pod.start_seconds.max(quickest));
            if workload.controller == Controller::StatefulSet && has_ready_pod_behind_unready(workload) {
                workload.unjudged.get_or_insert(
                    "a pod of it is not ready, which may hold up the replacement of those after it".into(),
                );
            }
        }
        workloads
    }
}

/// Its pods do not tell whether a StatefulSet is ordered.
fn has_ready_pod_behind_unready(workload: &Workload) -> bool {
    let ordinals = |is_ready| {
        let pods = workload.pods.iter().filter(move |pod| pod.is_ready == is_ready);
        pods.filter_map(|pod| pod.name.rsplit('-').next()?.parse::<u32>().ok())
    };
    ordinals(false).min().zip(ordinals(true).max()).is_some_and(|(unready, ready)| unready < ready)
}

/// The controller is absent if it is not one of Kubernetes's own.
fn owner(pod: &Pod) -> (WorkloadId, Option<Controller>) {
    let id = |kind: &str, name: &str| WorkloadId {
        namespace: pod.namespace().unwrap_or_default(),
        kind: kind.into(),
        name: name.into(),
    };
    if is_mirror(pod) {
        return (id("Pod", &pod.name_any()), Some(Controller::Kubelet));
    }
    let Some(owner) = pods::controller(pod) else {
        return (id("Pod", &pod.name_any()), Some(Controller::Nothing));
    };
    // A Deployment names each of its ReplicaSets after itself and the hash of the pods' template.
    let deployment =
        pod.labels().get("pod-template-hash").and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
    let controller = match (owner.api_version.as_str(), owner.kind.as_str()) {
        ("apps/v1", "ReplicaSet") if let Some(name) = deployment => {
            return (id("Deployment", name), Some(Controller::Replicas));
        }
        ("apps/v1", "ReplicaSet") | ("v1", "ReplicationController") | ("batch/v1", "Job") => Some(Controller::Replicas),
        ("apps/v1", "StatefulSet") => Some(Controller::StatefulSet),
        // A drain spares the pods of any kind of this name.
        (_, "DaemonSet") => Some(Controller::DaemonSet),
        _ => None,
    };
    (id(&owner.kind, &owner.name), controller)
}

/// Since when the condition has held, in seconds of Unix time. Absent unless it holds.
fn condition_since(pod: &Pod, name: &str) -> Option<i64> {
    let condition = pods::condition(pod, name).filter(|condition| condition.status == "True")?;
    Some(condition.last_transition_time.as_ref().map_or(0, |time| time.0.as_second()))
}

/// How many seconds the pod took to be ready, if that can be told.
fn seen_start(pod: &Pod) -> Option<u32> {
    let restarts = pods::containers(pod).filter(|status| status.restart_count > 0);
    let restarted = restarts
        .filter_map(|status| Some(status.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0.as_second()))
        .max();
    let seen = condition_since(pod, "Ready")
        .zip(restarted.or(condition_since(pod, "PodScheduled")))
        .map(|(ready, began)| ready - began);
    seen.filter(|seconds| *seconds <= MAX_START_SECONDS)?.try_into().ok()
}

fn probe_delay(spec: &PodSpec) -> u32 {
    let probes = spec.containers.iter().flat_map(|container| [&container.startup_probe, &container.readiness_probe]);
    probes.flatten().filter_map(|probe| probe.initial_delay_seconds?.try_into().ok()).max().unwrap_or(0)
}
