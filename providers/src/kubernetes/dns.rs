//! A new cluster works only once its DNS does, which also shows that pods start and have a network.

use std::sync::Mutex;
use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::observed::PodState;
use clusterplan_engine::types::failure::Failure;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ListParams};
use tokio::time::Instant;

use super::pods::{condition, state_of};
use super::{Kubernetes, failure, list_all};
use crate::util::{lock, wait};

/// Kubernetes takes these off a node by itself.
const PASSING_TAINTS: &str = "node.kubernetes.io/";
/// A cloud controller takes these off, but it may be installed only later.
const CLOUD_TAINTS: &str = "node.cloudprovider.kubernetes.io/";
const CLOUD_PATIENCE: Duration = Duration::from_secs(60);
/// A pod reads "Unschedulable" until the scheduler tries it again, which is up to 10 s after a node has changed.
const SCHEDULER_PATIENCE: Duration = Duration::from_secs(15);

fn has_no_place(pod: &Pod) -> bool {
    condition(pod, "PodScheduled").is_some_and(|scheduled| scheduled.reason.as_deref() == Some("Unschedulable"))
}

struct DnsWait<'a> {
    api: &'a Kubernetes,
    delay: Duration,
    began: Instant,
    /// Since when its pods have had no place on nodes that will stay as they are.
    unplaced_since: Mutex<Option<Instant>>,
}

impl<'a> DnsWait<'a> {
    fn new(api: &'a Kubernetes, delay: Duration) -> Self {
        DnsWait { api, delay, began: Instant::now(), unplaced_since: Mutex::default() }
    }

    async fn has_ended(&self) -> Result<Option<()>, Failure> {
        if self.api.objects().get("/apis/apps/v1/namespaces/kube-system/deployments/coredns").await?.is_none() {
            return Ok((self.began.elapsed() >= self.delay).then_some(()));
        }
        let pods = Api::namespaced(self.api.client.clone(), "kube-system");
        let pods = list_all(&pods, ListParams::default().labels("k8s-app=kube-dns")).await;
        let pods = pods.map_err(failure("list CoreDNS's pods"))?;
        let is_unplaced = !pods.is_empty() && pods.iter().all(has_no_place) && self.have_nodes_settled().await?;
        let mut since = lock(&self.unplaced_since);
        *since = is_unplaced.then(|| since.unwrap_or_else(Instant::now));
        let states: Vec<_> = pods.iter().map(state_of).collect();
        match states.contains(&PodState::Ready) || since.is_some_and(|since| since.elapsed() >= SCHEDULER_PATIENCE) {
            true => Ok(Some(())),
            false => states.first().map_or(Ok(None), |state| Err(Failure::new(format!("its pod is {state}")))),
        }
    }

    async fn have_nodes_settled(&self) -> Result<bool, Failure> {
        let nodes = self.api.nodes().await?;
        let mut taints = nodes.values().flat_map(|node| &node.taints);
        Ok(!taints.any(|taint| {
            taint.key.starts_with(PASSING_TAINTS)
                || (taint.key.starts_with(CLOUD_TAINTS) && self.began.elapsed() < CLOUD_PATIENCE)
        }))
    }
}

impl Kubernetes {
    /// A CoreDNS that is still absent after `delay` is taken for disabled.
    pub async fn until_dns_is_ready(&self, delay: Duration, step: &Step<'_>) -> Result<(), Failure> {
        let dns = DnsWait::new(self, delay);
        wait::until(step, "CoreDNS to be ready", || dns.has_ended()).await
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use kube::client::Body;
    use serde_json::json;

    use super::*;
    use crate::kubernetes::pod_network::PodNetwork;

    /// The second at which the wait ends, if the node loses this taint at one second and the pod is ready at another.
    async fn end_of_wait(taint: &'static str, untainted_at: u64, ready_at: u64) -> u64 {
        let began = Instant::now();
        let server = tower::service_fn(move |request: http::Request<Body>| async move {
            let now = began.elapsed().as_secs();
            let item = match request.uri().path().rsplit('/').next() {
                Some("nodes") if now < untainted_at => {
                    json!({ "metadata": { "name": "a" }, "spec": { "taints": [{ "key": taint, "effect": "NoSchedule" }] } })
                }
                Some("nodes") => json!({ "metadata": { "name": "a" } }),
                _ if now < ready_at => {
                    json!({ "status": { "conditions": [{ "type": "PodScheduled", "reason": "Unschedulable" }] } })
                }
                _ => json!({ "status": { "conditions": [{ "type": "Ready", "status": "True" }] } }),
            };
            let list = json!({ "metadata": {}, "items": [item] });
            Ok::<_, Infallible>(http::Response::new(Body::from(list.to_string().into_bytes())))
        });
        let client = kube::Client::new(server, "default");
        let api = Kubernetes { client, pod_network: PodNetwork::BuiltIn, annotations: Default::default() };
        let dns = DnsWait::new(&api, Duration::ZERO);
        while dns.has_ended().await.ok().flatten().is_none() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        began.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn a_pod_has_no_place_only_once_the_scheduler_has_tried_the_settled_nodes() {
        assert_eq!(end_of_wait("node.kubernetes.io/not-ready", 30, 40).await, 40);
        assert_eq!(end_of_wait("node.cloudprovider.kubernetes.io/uninitialized", 30, 40).await, 40);
        assert_eq!(end_of_wait("node.cloudprovider.kubernetes.io/uninitialized", 999, 999).await, 75);
        assert_eq!(end_of_wait("dedicated", 999, 999).await, 15);
    }
}
