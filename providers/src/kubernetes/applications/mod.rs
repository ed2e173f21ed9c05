//! Lists the pods, and all that decides where they may run.

mod constraints;
mod quantity;
mod workloads;

use std::collections::HashMap;

use clusterplan_engine::observed::{
    Applications, Budget, Dependants, HOSTNAME_LABEL, NAME_FIELD, PodHost, PodIndex, Volume,
};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::selector::{Operator, Selector};
use clusterplan_engine::types::taint::Taint;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, Pod, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use serde::de::DeserializeOwned;

use super::pods::UNFINISHED;
use super::{Kubernetes, failure, for_each_page, full_name, list_all};

pub(crate) use self::workloads::Grouper;

/// They say that a node is cordoned or down.
const STATE_TAINTS: [&str; 3] =
    ["node.kubernetes.io/unschedulable", "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

impl Kubernetes {
    pub async fn applications(&self) -> Result<Applications, Failure> {
        let (pods, nodes, budgets, volumes, guarded) = futures::try_join!(
            self.grouped_pods(),
            self.node_objects(),
            self.every::<PodDisruptionBudget>("the disruption budgets"),
            self.every::<PersistentVolume>("the volumes"),
            self.webhook_services(),
        )?;
        let nodes: Vec<_> = nodes.iter().filter_map(|node| pod_host(node, self.summarise(node).ready)).collect();
        let mut workloads = pods.finish();
        let index = PodIndex::of(&workloads);
        let serving = guarded.iter().flat_map(|(webhook, service)| {
            let selector = service.spec.as_ref().and_then(|spec| spec.selector.as_ref()).map(Selector::of_labels);
            let pods =
                selector.map(|selector| index.select(Some(&[service.namespace().unwrap_or_default()]), &selector));
            pods.into_iter()
                .flatten()
                .map(|pod| (index.pods[pod].0, Dependants::Requests(webhook.clone())))
                .collect::<Vec<_>>()
        });
        for (workload, dependants) in serving.collect::<Vec<_>>() {
            workloads[workload].dependants.insert(dependants);
        }
        Ok(Applications {
            workloads,
            budgets: budgets.iter().filter_map(budget).collect(),
            volumes: volumes.iter().filter_map(|found| volume(found, &nodes)).collect(),
            nodes,
        })
    }

    async fn every<K>(&self, what: &str) -> Result<Vec<K>, Failure>
    where
        K: kube::Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
    {
        list_all(&Api::<K>::all(self.client.clone()), ListParams::default())
            .await
            .map_err(failure(&format!("list {what}")))
    }

    /// Each page is reduced as it comes, since whole pods are large.
    async fn grouped_pods(&self) -> Result<Grouper, Failure> {
        let (api, mut grouper) = (Api::<Pod>::all(self.client.clone()), Grouper::default());
        let parameters = ListParams::default().fields(UNFINISHED);
        let add = |pods: Vec<Pod>| pods.iter().for_each(|pod| grouper.add(pod));
        for_each_page(&api, parameters, add).await.map_err(failure("list the pods"))?;
        Ok(grouper)
    }

    /// The Service of each webhook that fails closed, with the name of its configuration.
    async fn webhook_services(&self) -> Result<Vec<(String, Service)>, Failure> {
        let (validating, mutating) = futures::try_join!(
            self.every::<ValidatingWebhookConfiguration>("the webhooks"),
            self.every::<MutatingWebhookConfiguration>("the webhooks"),
        )?;
        let validating = validating.iter().flat_map(|configuration| {
            configuration
                .webhooks
                .iter()
                .flatten()
                .map(|hook| (configuration.name_any(), &hook.failure_policy, &hook.client_config))
        });
        let mutating = mutating.iter().flat_map(|configuration| {
            configuration
                .webhooks
                .iter()
                .flatten()
                .map(|hook| (configuration.name_any(), &hook.failure_policy, &hook.client_config))
        });
        let closed = validating.chain(mutating).filter(|(_, policy, _)| policy.as_deref() != Some("Ignore"));
        let closed: Vec<_> = closed.filter_map(|(name, _, client)| Some((name, client.service.as_ref()?))).collect();
        let services = if closed.is_empty() { Vec::new() } else { self.every::<Service>("the Services").await? };
        let services: HashMap<_, _> = services.iter().map(|service| (full_name(service), service)).collect();
        let found = closed.into_iter().filter_map(|(name, service)| {
            Some((name, Service::clone(services.get(&format!("{}/{}", service.namespace, service.name))?)))
        });
        Ok(found.collect())
    }
}

fn pod_host(node: &Node, is_ready: bool) -> Option<PodHost> {
    let mut labels = node.labels().clone();
    labels.insert(NAME_FIELD.into(), node.name_any());
    let taints = super::nodes::taints(node).filter_map(|(_, taint)| taint);
    let allocatable = node.status.as_ref().and_then(|status| status.allocatable.as_ref());
    Some(PodHost {
        name: node.name_any().parse().ok()?,
        labels,
        taints: taints.filter(|taint: &Taint| !STATE_TAINTS.contains(&taint.key.as_str())).collect(),
        is_ready,
        is_cordoned: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
        allocatable: Some(quantity::resources(allocatable)),
    })
}

/// Absent if it selects no pod.
pub(crate) fn budget(budget: &PodDisruptionBudget) -> Option<Budget> {
    let (spec, status) = (budget.spec.as_ref()?, budget.status.clone().unwrap_or_default());
    let has_failed = status.conditions.iter().flatten().any(|condition| condition.reason == "SyncFailed");
    Some(Budget {
        namespace: budget.namespace()?,
        name: budget.name_any(),
        selector: constraints::selector(spec.selector.as_ref()?),
        least_healthy: match usize::try_from(status.desired_healthy) {
            Ok(least) if !has_failed && status.expected_pods > 0 => least,
            _ => usize::MAX,
        },
        is_spent: status.disruptions_allowed == 0,
        always_evicts_unready: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
    })
}

/// The volume, with its claim's name. Absent if it has none, or if every node can reach it.
fn volume(volume: &PersistentVolume, nodes: &[PodHost]) -> Option<(String, Volume)> {
    let spec = volume.spec.as_ref()?;
    let claim = spec.claim_ref.as_ref()?;
    let selectors = constraints::node_selectors(spec.node_affinity.as_ref()?.required.as_ref()?);
    // A zone may have only one node, and the volume is still not on that node's disk.
    let names_node =
        |key: &str| key == HOSTNAME_LABEL || key == NAME_FIELD || key.ends_with("node") || key.ends_with("nodename");
    let is_local = selectors.iter().all(|selector| selector.0.iter().any(|requirement| names_node(&requirement.key)));
    let mut reaching =
        nodes.iter().filter(|node| is_local && selectors.iter().any(|selector| selector.matches(&node.labels)));
    let sole = reaching.next().filter(|_| reaching.next().is_none());
    // The Node may have been deleted, and its machine be yet to wipe.
    let named = || match &selectors[..] {
        [Selector(requirements)] if is_local => {
            let pin = requirements.iter().find(|found| names_node(&found.key) && found.operator == Operator::In)?;
            pin.values.first().filter(|_| pin.values.len() == 1)?.parse().ok()
        }
        _ => None,
    };
    let node = sole.map(|node| node.name.clone()).or_else(named);
    // One that was released still names its claim, which may have been made again with another volume.
    let is_released = volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Released"));
    let note = if is_released { format!(" (released, in {})", volume.name_any()) } else { String::new() };
    Some((format!("{}/{}{note}", claim.namespace.as_ref()?, claim.name.as_ref()?), Volume { selectors, node }))
}
