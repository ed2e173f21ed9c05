//! Empties a node through the eviction API, so that disruption budgets hold.

use std::collections::BTreeSet;
use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::config::UnmanagedPods;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::KubeName;
use clusterplan_engine::types::words;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, EvictParams, ListParams, Preconditions};
use tokio::time::Instant;

use super::pods::{UNFINISHED, controller, has_empty_dir, is_mirror};
use super::{Kubernetes, failure, full_name, list_all};

/// Stops a drain that would lose what the file asks to spare.
fn refuse_losses(pods: &[Pod], step: &Step<'_>) -> Result<(), Failure> {
    let rollout = &step.desired.rollout;
    let is_unmanaged: fn(&Pod) -> bool = |pod| controller(pod).is_none();
    for (blocks, is_at_stake, what, key) in [
        (rollout.unmanaged_pods == UnmanagedPods::Block, is_unmanaged, "have no controller", "unmanaged_pods"),
        (rollout.spares_empty_dirs, has_empty_dir, "have an emptyDir", "empty_dirs"),
    ] {
        let pods = words::list(pods.iter().filter(|pod| blocks && is_at_stake(pod)).map(full_name), 5);
        if !pods.is_empty() {
            return Err(Failure::new(format!(
                "these pods {what}: {pods}; move them yourself, or change `rollout.{key}`"
            )));
        }
    }
    Ok(())
}

impl Kubernetes {
    /// The pods that a drain concerns: not those that belong to the node itself, nor finished ones.
    async fn movable_pods(&self, node: &KubeName) -> Result<Vec<Pod>, Failure> {
        let selector = ListParams::default().fields(&format!("{UNFINISHED},spec.nodeName={node}"));
        let mut pods =
            list_all(&Api::<Pod>::all(self.client.clone()), selector).await.map_err(failure("list the pods"))?;
        pods.retain(|pod| controller(pod).is_none_or(|owner| owner.kind != "DaemonSet") && !is_mirror(pod));
        Ok(pods)
    }

    pub async fn drain(&self, name: &KubeName, leaving: bool, is_down: bool, step: &Step<'_>) -> Result<(), Failure> {
        let (limit, unmanaged) = (step.desired.rollout.drain_timeout, step.desired.rollout.unmanaged_pods);
        let to_evict = || async {
            let mut pods = self.movable_pods(name).await?;
            // A restart does such a pod no harm.
            pods.retain(|pod| leaving || unmanaged != UnmanagedPods::Keep || controller(pod).is_some());
            if is_down { Ok(pods) } else { refuse_losses(&pods, step).map(|()| pods) }
        };
        to_evict().await?;
        self.cordon(name).await?;
        let deadline = Instant::now() + limit;
        let mut pods = to_evict().await?;
        // A pod that tolerates the cordon may be replaced on this very node, again and again.
        let chosen: BTreeSet<_> = pods.iter().map(Pod::uid).collect();
        loop {
            let evictions: Vec<_> = pods.iter().map(|pod| self.evict(pod)).collect();
            let waits: Vec<_> = futures::stream::iter(evictions).buffered(8).collect().await;
            // With no kubelet to confirm it, an evicted pod never goes away.
            if pods.is_empty() || is_down {
                return Ok(());
            }
            let mut waits = waits.into_iter().collect::<Result<Vec<_>, _>>()?;
            waits.sort_by_key(|wait| !wait.contains("budget"));
            let waits = words::list(waits, 3);
            if step.interrupt.is_cancelled() {
                return Err(ErrorCode::Interrupted.because(format!(
                    "interrupted while waiting for {waits}; {name} stays cordoned until the next apply"
                )));
            }
            if Instant::now() >= deadline {
                return Err(ErrorCode::TimedOut.because(format!(
                    "timed out after {} s waiting for {waits}; make room for the pods or raise `rollout.drain_timeout`, and apply again",
                    limit.as_secs()
                )));
            }
            (step.note)(format!("waiting for {waits}"));
            tokio::time::sleep(Duration::from_secs(1)).await;
            pods = self.movable_pods(name).await?;
            pods.retain(|pod| chosen.contains(&pod.uid()));
        }
    }

    /// Says why the pod is still there.
    async fn evict(&self, pod: &Pod) -> Result<String, Failure> {
        let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
        let stopping = Ok(format!("pod {} to stop", full_name(pod)));
        if pod.metadata.deletion_timestamp.is_some() {
            return stopping;
        }
        // The precondition spares a replacement of the same name, as a StatefulSet makes.
        let preconditions = Some(Preconditions { uid: pod.uid(), resource_version: None });
        let delete_options = Some(DeleteParams { preconditions, ..DeleteParams::default() });
        let eviction = EvictParams { delete_options, ..EvictParams::default() };
        match Api::<Pod>::namespaced(self.client.clone(), &namespace).evict(&name, &eviction).await {
            Ok(_) => stopping,
            Err(kube::Error::Api(status)) if status.code == 429 => {
                let cause = status
                    .details
                    .iter()
                    .flat_map(|details| &details.causes)
                    .map(|cause| cause.message.as_str())
                    .next();
                Ok(format!("pod {} ({})", full_name(pod), cause.unwrap_or(&status.message)))
            }
            Err(kube::Error::Api(status))
                if matches!(status.code, 404 | 409) || status.message.contains("being terminated") =>
            {
                stopping
            }
            Err(error) => Err(failure(&format!("evict pod {}", full_name(pod)))(error)),
        }
    }
}
