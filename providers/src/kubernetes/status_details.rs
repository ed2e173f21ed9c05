//! What `status` shows beyond an observation.

use clusterplan_engine::config::Node;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::StatusDetails;
use clusterplan_engine::types::destination::Hostname;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;
use futures::{StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Kubernetes;
use super::pods::{PodState, mirror_path, state_of};

/// A kubelet is slow to mirror a pod and to report it Ready, so a fresh apply would look like a fault.
const GRACE: SignedDuration = SignedDuration::from_mins(2);

/// Whether a pod's or a Node's readiness has only just changed.
fn is_fresh(object: &Value, now: Timestamp) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let changed = conditions
        .find(|condition| condition["type"] == "Ready")
        .and_then(|ready| ready["lastTransitionTime"].as_str());
    let since = changed.or(object["metadata"]["creationTimestamp"].as_str()).and_then(|time| time.parse().ok());
    since.is_some_and(|since| now.duration_since(since) < GRACE)
}

fn judge(pod: &Value, now: Timestamp) -> String {
    match state_of(pod) {
        PodState::Unready(reason)
            if ["NotReady", "Pending", "ContainerCreating"].contains(&reason.as_str()) && is_fresh(pod, now) =>
        {
            "Starting".into()
        }
        state => state.to_string(),
    }
}

impl Kubernetes {
    async fn control_plane_pod(&self, program: &str, node: &Node) -> Result<String, Failure> {
        let (objects, name, now) = (self.objects(), &node.identity.kube_name, Timestamp::now());
        if let Some(pod) = objects.get(&format!("/api/v1/namespaces/kube-system/pods/{program}-{name}")).await? {
            return Ok(judge(&pod, now));
        }
        let is_new = objects.get(&format!("/api/v1/nodes/{name}")).await?.is_some_and(|node| is_fresh(&node, now));
        Ok(if is_new { "Starting" } else { "Absent" }.into())
    }

    /// `programs` gives the pods that a server's control plane is made of.
    pub async fn status_details(
        &self,
        desired: &Desired,
        programs: impl Fn(&Node) -> Vec<&'static str>,
    ) -> Result<StatusDetails, Failure> {
        let objects = self.objects();
        let slice = objects
            .get("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes")
            .await?
            .unwrap_or_default();
        let addresses = slice["endpoints"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|endpoint| endpoint["addresses"][0].as_str()?.parse::<Hostname>().ok());
        let endpoints = addresses.map(|host| format!("{}:{}", host.bracketed(), slice["ports"][0]["port"])).collect();

        let mut lookups = Vec::new();
        for node in desired.nodes.values().filter(|node| !node.skip) {
            for (name, pod) in &node.tuning.static_pods {
                let (path, objects) = (mirror_path(name, pod, &node.identity.kube_name), &objects);
                lookups.push(async move { Ok::<_, Failure>((&node.identity.name, name, objects.get(&path).await?)) });
            }
        }
        let mut status_details = StatusDetails { endpoints, ..StatusDetails::default() };
        for (node, name, pod) in futures::stream::iter(lookups).buffered(16).try_collect::<Vec<_>>().await? {
            let state = pod.as_ref().map_or("Absent".into(), |pod| state_of(pod).to_string());
            status_details.static_pods.entry(node.clone()).or_default().insert(name.clone(), state);
        }
        for server in desired.with_role(Role::Server).filter(|server| !server.skip) {
            for program in programs(server) {
                let state = self.control_plane_pod(program, server).await?;
                let pods = status_details.control_plane_pods.entry(server.identity.name.clone()).or_default();
                pods.insert(program.into(), state);
            }
        }
        Ok(status_details)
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
        let [soon, later] = ["2026-01-01T00:01:00Z", "2026-01-01T00:03:00Z"].map(|time| time.parse().unwrap());
        assert_eq!([judge(&pod, soon), judge(&pod, later)], ["Starting", "NotReady"]);
        pod["status"]["containerStatuses"] = json!([{ "state": { "waiting": { "reason": "CrashLoopBackOff" } } }]);
        assert_eq!(judge(&pod, soon), "CrashLoopBackOff");
    }
}
