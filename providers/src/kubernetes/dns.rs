//! A new cluster works only once its DNS does, which also shows that pods start and have a network.

use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::types::failure::Failure;
use serde_json::Value;
use tokio::time::Instant;

use super::Kubernetes;
use super::objects::Resource;
use super::pods::{PodState, state_of};
use crate::util::wait;

/// Kubernetes takes these off a node by itself.
const PASSING_TAINTS: &str = "node.kubernetes.io/";
/// A cloud controller takes these off, but it may be installed only later.
const CLOUD_TAINTS: &str = "node.cloudprovider.kubernetes.io/";
const CLOUD_PATIENCE: Duration = Duration::from_secs(60);

fn has_no_place(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["reason"] == "Unschedulable")
}

impl Kubernetes {
    /// A CoreDNS that is still absent after `delay` is taken for disabled.
    pub async fn until_dns_is_ready(&self, delay: Duration, step: &Step<'_>) -> Result<(), Failure> {
        let (objects, began) = (self.objects(), Instant::now());
        let is_settled = || async {
            if objects.get("/apis/apps/v1/namespaces/kube-system/deployments/coredns").await?.is_none() {
                return Ok((began.elapsed() >= delay).then_some(()));
            }
            let pods =
                objects.list(&Resource::known("v1", "pods", true), Some("kube-system"), "k8s-app=kube-dns").await?;
            let states: Vec<_> = pods.iter().map(state_of).collect();
            match states.contains(&PodState::Ready)
                || (!pods.is_empty() && pods.iter().all(has_no_place) && self.have_nodes_settled(began).await?)
            {
                true => Ok(Some(())),
                false => states.first().map_or(Ok(None), |state| Err(Failure::new(format!("its pod is {state}")))),
            }
        };
        wait::until(step, "CoreDNS to be ready", is_settled).await
    }

    async fn have_nodes_settled(&self, began: Instant) -> Result<bool, Failure> {
        let nodes = self.nodes().await?;
        let mut taints = nodes.values().flat_map(|node| &node.taints);
        Ok(!taints.any(|taint| {
            taint.key.starts_with(PASSING_TAINTS)
                || (taint.key.starts_with(CLOUD_TAINTS) && began.elapsed() < CLOUD_PATIENCE)
        }))
    }
}
