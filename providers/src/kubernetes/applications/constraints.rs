//! A pod's rules for the scheduler, in the engine's terms.

use clusterplan_engine::observed::{Affinity, AffinityKind, Constraints, Spread, Toleration};
use clusterplan_engine::types::selector::{Labels, Operator, Requirement, Selector};
use k8s_openapi::api::core::v1::{
    self as core, NodeSelector, NodeSelectorTerm, PodAffinityTerm, PodSpec, TopologySpreadConstraint,
    WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

/// An operator that is not known here selects nothing.
fn requirement(key: &str, operator: &str, values: &Option<Vec<String>>) -> Requirement {
    let known = serde_json::from_value(operator.into()).ok();
    let values = values.clone().filter(|_| known.is_some()).unwrap_or_default();
    Requirement { key: key.into(), operator: known.unwrap_or(Operator::In), values }
}

pub fn selector(selector: &LabelSelector) -> Selector {
    let labels = selector.match_labels.iter().flatten().map(|(key, value)| Requirement::equals(key, value));
    let expressions = selector.match_expressions.iter().flatten();
    Selector(labels.chain(expressions.map(|found| requirement(&found.key, &found.operator, &found.values))).collect())
}

/// Absent for an empty term, which selects no node.
fn node_term(term: &NodeSelectorTerm) -> Option<Selector> {
    let all = term.match_expressions.iter().chain(&term.match_fields).flatten();
    Some(Selector(all.map(|found| requirement(&found.key, &found.operator, &found.values)).collect()))
        .filter(|term| !term.0.is_empty())
}

pub fn node_selectors(selector: &NodeSelector) -> Vec<Selector> {
    selector.node_selector_terms.iter().filter_map(node_term).collect()
}

/// `keys` name the pod's own labels that the other pods must share.
fn pod_selector(written: Option<&LabelSelector>, keys: &Option<Vec<String>>, labels: &Labels) -> Selector {
    let mut all = written.map_or(Selector(vec![requirement("", "In", &None)]), selector);
    all.0.extend(keys.iter().flatten().filter_map(|key| Some(Requirement::equals(key, labels.get(key)?))));
    all
}

fn terms(spec: &PodSpec) -> Vec<(AffinityKind, &PodAffinityTerm)> {
    type Lists<'a> = (&'a Option<Vec<PodAffinityTerm>>, &'a Option<Vec<WeightedPodAffinityTerm>>);
    let near = spec.affinity.as_ref().and_then(|affinity| affinity.pod_affinity.as_ref()).map(|terms| -> Lists<'_> {
        (
            &terms.required_during_scheduling_ignored_during_execution,
            &terms.preferred_during_scheduling_ignored_during_execution,
        )
    });
    let apart =
        spec.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref()).map(|terms| -> Lists<'_> {
            (
                &terms.required_during_scheduling_ignored_during_execution,
                &terms.preferred_during_scheduling_ignored_during_execution,
            )
        });
    let mut all = Vec::new();
    for (lists, kind, sign) in [(near, AffinityKind::Required, 1), (apart, AffinityKind::Forbidden, -1)] {
        let Some((required, preferred)) = lists else { continue };
        all.extend(required.iter().flatten().map(|term| (kind, term)));
        all.extend(
            preferred
                .iter()
                .flatten()
                .map(|term| (AffinityKind::Weighted(sign * term.weight), &term.pod_affinity_term)),
        );
    }
    all
}

fn spread(spread: &TopologySpreadConstraint, labels: &Labels) -> Spread {
    Spread {
        topology_key: spread.topology_key.clone(),
        max_skew: spread.max_skew,
        is_required: spread.when_unsatisfiable == "DoNotSchedule",
        selector: pod_selector(spread.label_selector.as_ref(), &spread.match_label_keys, labels),
        min_domains: spread.min_domains.and_then(|count| count.try_into().ok()).unwrap_or(1),
        honors_selectors: spread.node_affinity_policy.as_deref() != Some("Ignore"),
        honors_taints: spread.node_taints_policy.as_deref() == Some("Honor"),
    }
}

fn toleration(toleration: &core::Toleration) -> Toleration {
    Toleration {
        key: toleration.key.clone().filter(|key| !key.is_empty()),
        value: (toleration.operator.as_deref() != Some("Exists")).then(|| toleration.value.clone().unwrap_or_default()),
        effect: toleration.effect.as_deref().and_then(|effect| serde_json::from_value(effect.into()).ok()),
        expires: toleration.toleration_seconds.is_some(),
    }
}

pub fn of(spec: &PodSpec, namespace: &str, labels: &Labels) -> Constraints {
    let nodes = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = nodes.and_then(|nodes| nodes.required_during_scheduling_ignored_during_execution.as_ref());
    let preferred =
        nodes.iter().flat_map(|nodes| nodes.preferred_during_scheduling_ignored_during_execution.iter().flatten());
    let by_labels = spec.node_selector.as_ref().map(|labels| vec![Selector::of_labels(labels)]);
    let ports = spec.containers.iter().flat_map(|container| container.ports.iter().flatten()).filter_map(|port| {
        let number = port.host_port.or((spec.host_network == Some(true)).then_some(port.container_port));
        Some(format!("{}/{}", number.filter(|number| *number > 0)?, port.protocol.as_deref().unwrap_or("TCP")))
    });
    let affinities = terms(spec).into_iter().map(|(kind, term)| Affinity {
        kind,
        namespaces: match (&term.namespace_selector, &term.namespaces) {
            (Some(_), _) => None,
            (None, Some(names)) if !names.is_empty() => Some(names.clone()),
            (None, _) => Some(vec![namespace.into()]),
        },
        selector: pod_selector(term.label_selector.as_ref(), &term.match_label_keys, labels),
        topology_key: term.topology_key.clone(),
    });
    Constraints {
        node_selectors: by_labels.into_iter().chain(required.map(node_selectors)).collect(),
        preferred_nodes: preferred.filter_map(|term| Some((term.weight, node_term(&term.preference)?))).collect(),
        tolerations: spec.tolerations.iter().flatten().map(toleration).collect(),
        host_ports: ports.collect(),
        affinities: affinities.collect(),
        spreads: spec.topology_spread_constraints.iter().flatten().map(|found| spread(found, labels)).collect(),
        priority: spec.priority.unwrap_or(0),
        may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
    }
}

/// What the pod asks of scheduling that the forecast does not model.
pub fn unjudged(spec: &PodSpec) -> Option<String> {
    let selects_namespaces = terms(spec).into_iter().any(|(kind, term)| {
        !matches!(kind, AffinityKind::Weighted(_))
            && term.namespace_selector.as_ref().is_some_and(|found| !selector(found).0.is_empty())
    });
    match spec.scheduler_name.as_deref().filter(|name| !["", "default-scheduler"].contains(name)) {
        Some(name) => Some(format!("the scheduler {name} places its pods")),
        None if spec.resource_claims.iter().flatten().next().is_some() => Some("its pods claim devices".into()),
        None => selects_namespaces.then(|| "its affinity selects namespaces by their labels".into()),
    }
}
