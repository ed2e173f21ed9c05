//! The model's pods: those of the last real observation, or else those that the applied stacks' workloads would have.

use std::collections::{BTreeMap, BTreeSet};

use clusterplan_engine::desired::Desired;
use clusterplan_engine::forecast;
use clusterplan_engine::observed::{
    Applications, Budget, Controller, HOSTNAME_LABEL, KubeNode, NAME_FIELD, Pod, PodHost, PodIndex, Volume, Workload,
};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::KubeName;
use clusterplan_engine::types::selector::{Requirement, Selector};
use clusterplan_engine::types::stacks::Object;
use serde_json::{Value, json};

use super::model::{Cluster, Model};
use crate::kubernetes::applications::{Grouper, budget};

/// More are of no use to a rehearsal, and a mistyped number must not fill the memory.
const MAX_REPLICAS: u64 = 1000;

impl Model {
    pub(super) fn applications(&self, desired: &Desired) -> Result<Applications, Failure> {
        let cluster = self.readable()?;
        if cluster.applications.is_none() && desired.stacks.is_empty() {
            return Ok(Applications::default());
        }
        let mut applications = cluster.applications.as_deref().cloned().unwrap_or_default();
        let observed: BTreeMap<_, _> = applications.nodes.drain(..).map(|node| (node.name.clone(), node)).collect();
        let nodes = cluster.nodes.iter().map(|(name, (_, node))| pod_host(name, node, observed.get(name)));
        applications.nodes = nodes.collect();
        if cluster.applications.is_none() {
            declare(&mut applications, cluster, desired);
        }
        if applications.workloads.is_empty() {
            return Ok(Applications::default());
        }
        // Pods have had time to leave the nodes that are drained or gone. They stay on one that is down.
        for (host, (runner, node)) in applications.nodes.iter_mut().zip(cluster.nodes.values()) {
            (host.is_ready, host.is_cordoned) = (self.is_up(runner), host.is_cordoned || node.cordoned_by_us);
        }
        for workload in &mut applications.workloads {
            let is_evictable = workload.is_evictable();
            let must_leave = |pod: &Pod| {
                let node = pod.node.as_ref().map(|name| cluster.nodes.get(name));
                node.is_some_and(|node| node.is_none_or(|(_, node)| is_evictable && node.cordoned_by_us))
            };
            let is_replaced = matches!(workload.controller, Controller::Replicas | Controller::StatefulSet);
            workload.pods.retain(|pod| is_replaced || !must_leave(pod));
            for pod in workload.pods.iter_mut().filter(|pod| must_leave(pod)) {
                (pod.node, pod.is_ready, pod.is_pending) = (None, false, true);
            }
        }
        forecast::schedule(&mut applications);
        Ok(applications)
    }
}

fn pod_host(name: &KubeName, node: &KubeNode, observed: Option<&PodHost>) -> PodHost {
    let own = [(HOSTNAME_LABEL, name.as_str()), (NAME_FIELD, name.as_str()), ("kubernetes.io/os", "linux")];
    let labels = own.into_iter().map(|(key, value)| (key.into(), value.into())).chain(node.labels.clone());
    PodHost {
        name: name.clone(),
        labels: labels.collect(),
        taints: node.taints.iter().filter(|taint| !taint.key.starts_with("node.kubernetes.io/")).cloned().collect(),
        is_ready: true,
        is_cordoned: observed.is_some_and(|host| host.is_cordoned),
        allocatable: observed.and_then(|host| host.allocatable.clone()),
    }
}

/// Schedules the stacks' pods as on a cluster whose nodes all work.
fn declare(applications: &mut Applications, cluster: &Cluster, desired: &Desired) {
    let applied: BTreeSet<_> = cluster.stacks.inventories.values().flat_map(|inventory| &inventory.objects).collect();
    let objects =
        || desired.stacks.values().flat_map(|stack| &stack.objects).filter(|object| applied.contains(&object.id));
    let mut grouper = Grouper::default();
    let pods = objects().flat_map(|object| pods_of(object, &applications.nodes));
    pods.filter_map(|pod| serde_json::from_value(pod).ok()).for_each(|pod| grouper.add(&pod));
    applications.workloads = grouper.finish();
    for workload in applications.workloads.iter_mut().filter(|workload| workload.controller == Controller::DaemonSet) {
        let Workload { pods, constraints, .. } = workload;
        let suits = |name| {
            applications
                .nodes
                .iter()
                .any(|node| node.name == name && constraints.selects(node) && constraints.tolerates(node))
        };
        pods.retain(|pod| pod.node.clone().is_some_and(suits));
    }
    for pod in applications.workloads.iter_mut().flat_map(|workload| &mut workload.pods) {
        (pod.is_ready, pod.is_pending) = (pod.node.is_some(), pod.node.is_none());
    }
    forecast::schedule(applications);

    // The model has no storage classes, so a claim is taken to be on the disk of the node that first uses it.
    for pod in applications.workloads.iter().flat_map(|workload| &workload.pods) {
        for (claim, node) in pod.claims.iter().filter_map(|claim| Some((claim, pod.node.as_ref()?))) {
            let selectors = vec![Selector(vec![Requirement::equals(NAME_FIELD, node.as_str())])];
            applications.volumes.entry(claim.clone()).or_insert(Volume { selectors, node: Some(node.clone()) });
        }
    }
    let index = PodIndex::of(&applications.workloads);
    let budgets = objects().filter(|object| object.id.is("policy", "PodDisruptionBudget"));
    applications.budgets = budgets.filter_map(|object| budget_of(object, &index)).collect();
}

/// As their controllers would make them. The scheduler has yet to see them, unless they name a node.
fn pods_of(object: &Object, nodes: &[PodHost]) -> Vec<Value> {
    let (id, spec) = (&object.id, &object.body["spec"]);
    let pod = |suffix: &str| {
        let mut pod = spec.get("template").filter(|template| template["spec"].is_object())?.clone();
        let owner = json!({ "apiVersion": "apps/v1", "kind": id.kind, "name": id.name, "uid": "", "controller": true });
        let labels = pod["metadata"]["labels"].clone();
        pod["metadata"] = json!({ "name": format!("{}-{suffix}", id.name), "namespace": id.namespace, "labels": labels, "ownerReferences": [owner] });
        Some(pod)
    };
    let replicas = (0..spec["replicas"].as_u64().unwrap_or(1).min(MAX_REPLICAS))
        .filter_map(|number| Some((number, pod(&number.to_string())?)));
    match (id.group.as_str(), id.kind.as_str()) {
        ("apps", "Deployment") => {
            let in_set = replicas.filter_map(|(_, mut pod)| {
                pod["metadata"]["labels"].as_object_mut()?.insert("pod-template-hash".into(), "0".into());
                let owner = &mut pod["metadata"]["ownerReferences"][0];
                (owner["kind"], owner["name"]) = (json!("ReplicaSet"), json!(format!("{}-0", id.name)));
                Some(pod)
            });
            in_set.collect()
        }
        ("apps", "ReplicaSet" | "StatefulSet") => {
            let with_claims = replicas.map(|(number, mut pod)| {
                let templates = spec["volumeClaimTemplates"].as_array().into_iter().flatten();
                let claims = templates.filter_map(|template| template["metadata"]["name"].as_str()).map(|name| {
                    json!({ "name": name, "persistentVolumeClaim": { "claimName": format!("{name}-{}-{number}", id.name) } })
                });
                pod["spec"]["volumes"] = pod["spec"]["volumes"].as_array().into_iter().flatten().cloned().chain(claims).collect();
                pod
            });
            with_claims.collect()
        }
        ("apps", "DaemonSet") => {
            let on_each = nodes.iter().filter_map(|node| {
                let mut pod = pod(node.name.as_str())?;
                pod["spec"]["nodeName"] = node.name.as_str().into();
                Some(pod)
            });
            on_each.collect()
        }
        ("", "Pod") => {
            let mut pod = Value::clone(&object.body);
            pod["metadata"]["namespace"] = json!(id.namespace);
            vec![pod]
        }
        _ => Vec::new(),
    }
}

/// With the numbers that Kubernetes would put in its status.
fn budget_of(object: &Object, index: &PodIndex<'_>) -> Option<Budget> {
    let mut body = Value::clone(&object.body);
    body["metadata"]["namespace"] = json!(object.id.namespace);
    let mut budget = budget(&serde_json::from_value(body).ok()?)?;
    let pods = index.select(Some(std::slice::from_ref(&budget.namespace)), &budget.selector);
    let amount = |key: &str| match &object.body["spec"][key] {
        Value::String(share) => {
            Some(share.strip_suffix('%')?.parse::<usize>().ok()?.saturating_mul(pods.len()).div_ceil(100))
        }
        number => number.as_u64()?.try_into().ok(),
    };
    let by_unavailable = amount("maxUnavailable").map(|most| pods.len().saturating_sub(most));
    budget.least_healthy = amount("minAvailable").or(by_unavailable).unwrap_or(0);
    budget.is_spent = pods.iter().filter(|&&pod| index.pods[pod].1.is_ready).count() <= budget.least_healthy;
    Some(budget)
}
