//! What `status` shows beyond an observation.

use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::StatusDetails;
use clusterplan_engine::types::destination::Hostname;
use clusterplan_engine::types::failure::Failure;
use futures::{StreamExt, TryStreamExt};

use super::Kubernetes;
use super::pods::{mirror_path, state_of};

impl Kubernetes {
    pub async fn status_details(&self, desired: &Desired) -> Result<StatusDetails, Failure> {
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
        Ok(status_details)
    }
}
