//! The workloads that a distribution brings.

use std::collections::BTreeMap;

use clusterplan_engine::types::failure::Failure;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use kube::api::{Api, ListParams};

use super::{Kubernetes, failure, list_all};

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
