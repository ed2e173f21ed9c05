//! Foresees what emptying or wiping nodes does to their pods and volumes.

use std::collections::BTreeMap;

use clusterplan_engine::observed::Workloads;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::KubeName;
use futures::TryFutureExt;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{PersistentVolume, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::{Api, ListParams, Patch, PatchParams};
use kube::core::{Selector, SelectorExt};
use serde_json::json;

use super::drain::{controller, full_name, has_empty_dir};
use super::{Kubernetes, failure, list_all, unless_gone};

impl Kubernetes {
    pub async fn workloads(&self, nodes: &[KubeName]) -> Result<BTreeMap<KubeName, Workloads>, Failure> {
        let (budgets, volumes) =
            (Api::<PodDisruptionBudget>::all(self.client.clone()), Api::<PersistentVolume>::all(self.client.clone()));
        let only = nodes.first().filter(|first| nodes.iter().all(|node| node == *first));
        let (pods, budgets, volumes) = futures::try_join!(
            self.movable_pods(only),
            list_all(&budgets, ListParams::default()).map_err(failure("list the disruption budgets")),
            list_all(&volumes, ListParams::default()).map_err(failure("list the volumes")),
        )?;
        let spent: Vec<_> = budgets
            .iter()
            .filter(|budget| budget.status.as_ref().is_some_and(|status| status.disruptions_allowed == 0))
            .collect();
        let mut found: BTreeMap<KubeName, Workloads> =
            nodes.iter().map(|node| (node.clone(), Workloads::default())).collect();
        for pod in &pods {
            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()?.parse::<KubeName>().ok());
            let Some(workloads) = node.and_then(|node| found.get_mut(&node)) else { continue };
            workloads.pods.push(full_name(pod));
            workloads.pods_with_empty_dirs.extend(has_empty_dir(pod).then(|| full_name(pod)));
            workloads.unmanaged_pods.extend(controller(pod).is_none().then(|| full_name(pod)));
            let own: Vec<_> = budgets.iter().filter(|budget| covers(budget, pod)).map(full_name).collect();
            // Kubernetes evicts a pending pod whatever its budgets.
            let is_pending = pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Pending"));
            if own.len() > 1 && !is_pending {
                workloads.overlapping_budgets.insert(full_name(pod), own);
            }
            for budget in spent.iter().filter(|budget| covers(budget, pod)).map(|budget| full_name(*budget)) {
                if !workloads.spent_budgets.contains(&budget) {
                    workloads.spent_budgets.push(budget);
                }
            }
        }
        for volume in &volumes {
            let claim = volume.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref());
            let claim = claim.and_then(|claim| Some(format!("{}/{}", claim.namespace.as_ref()?, claim.name.as_ref()?)));
            if let Some(workloads) = sole_node(volume).and_then(|node| found.get_mut(&node)) {
                workloads.local_volumes.extend(claim);
            }
        }
        Ok(found)
    }

    /// A cluster without kube-proxy stays without.
    pub async fn set_proxy_image(&self, image: &str) -> Result<(), Failure> {
        let api: Api<DaemonSet> = Api::namespaced(self.client.clone(), "kube-system");
        let patch =
            json!({ "spec": { "template": { "spec": { "containers": [{ "name": "kube-proxy", "image": image }] } } } });
        unless_gone(api.patch("kube-proxy", &PatchParams::default(), &Patch::Strategic(patch)).await)
            .map_err(failure("upgrade kube-proxy"))
    }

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

fn covers(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    let selector = budget.spec.as_ref().and_then(|spec| Selector::try_from(spec.selector.clone()?).ok());
    budget.namespace() == pod.namespace() && selector.is_some_and(|selector| selector.matches(pod.labels()))
}

/// The one node to which a volume is pinned, as local-path and `local` volumes are.
fn sole_node(volume: &PersistentVolume) -> Option<KubeName> {
    let [term] = &volume.spec.as_ref()?.node_affinity.as_ref()?.required.as_ref()?.node_selector_terms[..] else {
        return None;
    };
    let mut requirements = term.match_expressions.iter().chain(&term.match_fields).flatten();
    let pin = requirements.find(|requirement| {
        requirement.operator == "In" && matches!(requirement.key.as_str(), "kubernetes.io/hostname" | "metadata.name")
    })?;
    let [node] = &pin.values.as_ref()?[..] else { return None };
    node.parse().ok()
}
