//! The workloads that a distribution brings.

use std::collections::BTreeMap;
use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::words;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use kube::api::{Api, ListParams};

use super::{Kubernetes, failure, list_all};
use crate::util::wait;

impl Kubernetes {
    /// The Deployments in `kube-system`, and whether each has rolled out.
    pub async fn system_deployments(&self) -> Result<BTreeMap<String, bool>, Failure> {
        let api: Api<Deployment> = Api::namespaced(self.client.clone(), "kube-system");
        let has_rolled_out = |deployment: &Deployment| {
            let (wanted, status) = (
                deployment.spec.as_ref().and_then(|spec| spec.replicas),
                deployment.status.clone().unwrap_or_default(),
            );
            let counts = [status.replicas, status.updated_replicas, status.available_replicas];
            status.observed_generation >= deployment.metadata.generation
                && counts.iter().all(|count| count.or(Some(0)) == wanted)
        };
        let deployments =
            list_all(&api, ListParams::default()).await.map_err(failure("list the system's Deployments"))?;
        Ok(deployments.iter().map(|deployment| (deployment.name_any(), has_rolled_out(deployment))).collect())
    }
}

/// Waits for the add-ons with these `names`. `ask` tells whether each of the distribution's add-ons is healthy.
pub async fn until_available<Answer>(names: &[String], step: &Step<'_>, ask: impl Fn() -> Answer) -> Result<(), Failure>
where
    Answer: Future<Output = Result<BTreeMap<String, bool>, Failure>>,
{
    // A server applies its manifests a moment after it is ready.
    tokio::time::sleep(Duration::from_secs(3)).await;
    let are_healthy = || async {
        let mut components = ask().await?;
        components.retain(|name, is_healthy| names.contains(name) && !*is_healthy);
        match components.is_empty() {
            true => Ok(Some(())),
            false => Err(Failure::new(format!(
                "{} not available; to go on regardless, apply with --only",
                words::list(components.keys(), 5)
            ))),
        }
    };
    wait::until(step, "the packaged components", are_healthy).await
}
