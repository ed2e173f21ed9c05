//! What `status` shows beyond an observation.

use std::collections::BTreeMap;

use clusterplan_engine::config::Node;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{PodState, StatusDetails};
use clusterplan_engine::types::destination::Hostname;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{NodeName, Role};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Api;

use super::nodes::ready_condition;
use super::objects::WIDTH;
use super::pods::{MirrorPod, condition, state_of};
use super::{Kubernetes, failure};

/// A kubelet is slow to mirror a pod and to report it Ready, so a fresh apply would look like a fault.
const GRACE: SignedDuration = SignedDuration::from_mins(2);

/// A node, one of its pods, and how that is.
type Lookup<'a> = BoxFuture<'a, Result<(&'a NodeName, &'a str, PodState), Failure>>;

/// Whether a pod's or a Node's readiness has only just changed.
fn is_fresh(changed: Option<&Time>, metadata: &ObjectMeta, now: Timestamp) -> bool {
    changed.or(metadata.creation_timestamp.as_ref()).is_some_and(|since| now.duration_since(since.0) < GRACE)
}

fn judge(pod: &Pod, now: Timestamp) -> PodState {
    let changed = condition(pod, "Ready").and_then(|ready| ready.last_transition_time.as_ref());
    match state_of(pod) {
        PodState::Unready(reason)
            if ["NotReady", "Pending", "ContainerCreating"].contains(&reason.as_str())
                && is_fresh(changed, &pod.metadata, now) =>
        {
            PodState::Starting
        }
        state => state,
    }
}

async fn by_node(lookups: Vec<Lookup<'_>>) -> Result<BTreeMap<NodeName, BTreeMap<String, PodState>>, Failure> {
    let mut nodes = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (node, pod, state) in futures::stream::iter(lookups).buffered(WIDTH).try_collect::<Vec<_>>().await? {
        nodes.entry(node.clone()).or_default().insert(pod.to_owned(), state);
    }
    Ok(nodes)
}

impl Kubernetes {
    async fn control_plane_pod(&self, program: &str, node: &Node) -> Result<PodState, Failure> {
        let (name, now) = (&node.identity.kube_name, Timestamp::now());
        if let Some(pod) = self.mirror_pod(&MirrorPod::of_control_plane(program, name)).await? {
            return Ok(judge(&pod, now));
        }
        let is_new = self.node_object(name).await?.is_some_and(|node| {
            is_fresh(ready_condition(&node).and_then(|ready| ready.last_transition_time.as_ref()), &node.metadata, now)
        });
        Ok(if is_new { PodState::Starting } else { PodState::Absent })
    }

    async fn api_endpoints(&self) -> Result<Vec<String>, Failure> {
        let slice = Api::<EndpointSlice>::namespaced(self.client.clone(), "default").get_opt("kubernetes").await;
        let slice = slice.map_err(failure("read the API's endpoints"))?.unwrap_or_default();
        let port = slice.ports.iter().flatten().find_map(|port| port.port);
        let hosts = slice.endpoints.iter().filter_map(|endpoint| endpoint.addresses.first()?.parse::<Hostname>().ok());
        Ok(hosts.filter_map(|host| Some(format!("{}:{}", host.bracketed(), port?))).collect())
    }

    /// `programs` gives the pods that a server's control plane is made of.
    pub async fn status_details(
        &self,
        desired: &Desired,
        programs: impl Fn(&Node) -> Vec<&'static str>,
    ) -> Result<StatusDetails, Failure> {
        let (mut declared, mut of_control_plane) = (Vec::new(), Vec::new());
        for node in desired.nodes.values().filter(|node| !node.skip) {
            let identity = &node.identity;
            for (name, manifest) in &node.tuning.static_pods {
                let lookup = async move {
                    let pod = self.mirror_pod(&MirrorPod::of(name, manifest, &identity.kube_name)).await?;
                    Ok((&identity.name, name.as_str(), pod.as_ref().map_or(PodState::Absent, state_of)))
                };
                declared.push(lookup.boxed());
            }
            for program in if identity.role == Role::Server { programs(node) } else { Vec::new() } {
                let lookup = async move { Ok((&identity.name, program, self.control_plane_pod(program, node).await?)) };
                of_control_plane.push(lookup.boxed());
            }
        }
        let (endpoints, static_pods, control_plane_pods) =
            futures::try_join!(self.api_endpoints(), by_node(declared), by_node(of_control_plane))?;
        Ok(StatusDetails { endpoints, static_pods, control_plane_pods })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_is_not_ready_is_starting_only_for_a_while_and_never_if_it_crashes() {
        let ready = json!({ "type": "Ready", "status": "False", "lastTransitionTime": "2026-01-01T00:00:00Z" });
        let mut pod = json!({ "status": { "phase": "Running", "conditions": [ready] } });
        let state =
            |pod: &serde_json::Value, now| judge(&serde_json::from_value(pod.clone()).unwrap(), now).to_string();
        let [soon, later] = ["2026-01-01T00:01:00Z", "2026-01-01T00:03:00Z"].map(|time| time.parse().unwrap());
        assert_eq!([state(&pod, soon), state(&pod, later)], ["Starting", "NotReady"]);
        pod["status"]["containerStatuses"] = json!([{ "state": { "waiting": { "reason": "CrashLoopBackOff" } } }]);
        assert_eq!(state(&pod, soon), "CrashLoopBackOff");
    }
}
