//! What `status` shows beyond an observation.

use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::StatusDetails;
use clusterplan_engine::types::destination::Hostname;
use clusterplan_engine::types::failure::Failure;
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::Kubernetes;
use super::objects::Resource;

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

impl Kubernetes {
    pub async fn status_details(&self, desired: &Desired) -> Result<StatusDetails, Failure> {
        let (objects, pods) = (self.objects(), Resource::known("v1", "pods", true));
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
                let mirror =
                    format!("{}-{}", pod["metadata"]["name"].as_str().unwrap_or(name), node.identity.kube_name);
                let (path, objects) = (pods.path(pod["metadata"]["namespace"].as_str(), &[&mirror], &[]), &objects);
                lookups.push(async move { Ok::<_, Failure>((&node.identity.name, name, objects.get(&path).await?)) });
            }
        }
        let mut status_details = StatusDetails { endpoints, ..StatusDetails::default() };
        for (node, name, pod) in futures::stream::iter(lookups).buffered(16).try_collect::<Vec<_>>().await? {
            let state = pod.as_ref().map_or("Absent".into(), state_of);
            status_details.static_pods.entry(node.clone()).or_default().insert(name.clone(), state);
        }
        Ok(status_details)
    }
}
