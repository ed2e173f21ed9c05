//! Kubernetes's quantities, and what a pod requests in all.

use std::collections::BTreeMap;

use clusterplan_engine::observed::Resources;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

fn thousandths(Quantity(text): &Quantity) -> Option<i64> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = |units: &[&str]| units.iter().position(|unit| *unit == &text[digits.len()..]).map(|place| place as i32);
    let decimal = power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).map(|place| 1000f64.powi(place - 2));
    let binary = power(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|place| 1000.0 * 1024f64.powi(place + 1));
    Some((digits.parse::<f64>().ok()? * decimal.or(binary)?).round() as i64)
}

pub fn resources(quantities: Option<&BTreeMap<String, Quantity>>) -> Resources {
    quantities
        .into_iter()
        .flatten()
        .filter_map(|(name, quantity)| Some((name.clone(), thousandths(quantity)?)))
        .collect()
}

fn merge(total: &mut Resources, more: Resources, combine: fn(i64, i64) -> i64) {
    for (name, amount) in more {
        total.entry(name).and_modify(|sum| *sum = combine(*sum, amount)).or_insert(amount);
    }
}

/// Init containers run one at a time, each beside the sidecars that were started before it.
pub fn requests(spec: &PodSpec) -> Resources {
    let of = |container: &Container| resources(container.resources.as_ref().and_then(|all| all.requests.as_ref()));
    let (mut running, mut peak) = (Resources::new(), Resources::new());
    for container in spec.init_containers.iter().flatten() {
        let mut meanwhile = running.clone();
        merge(&mut meanwhile, of(container), i64::saturating_add);
        if container.restart_policy.as_deref() == Some("Always") {
            running.clone_from(&meanwhile);
        }
        merge(&mut peak, meanwhile, i64::max);
    }
    spec.containers.iter().for_each(|container| merge(&mut running, of(container), i64::saturating_add));
    merge(&mut running, peak, i64::max);
    running.extend(resources(spec.resources.as_ref().and_then(|all| all.requests.as_ref())));
    merge(&mut running, resources(spec.overhead.as_ref()), i64::saturating_add);
    running.insert("pods".into(), 1000);
    running
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_are_read_in_each_notation() {
        let texts = ["250m", "2", "1.5Ki", "1M", "12e2", "500000u", "x", "1Qi"];
        let read = texts.map(|text| thousandths(&Quantity(text.into())));
        let expected =
            [Some(250), Some(2000), Some(1_536_000), Some(1_000_000_000), Some(1_200_000), Some(500), None, None];
        assert_eq!(read, expected);
    }

    #[test]
    fn a_pod_requests_the_most_that_runs_at_once() {
        let container = |cpu: &str, policy: Option<&str>| json!({ "name": "a", "restartPolicy": policy, "resources": { "requests": { "cpu": cpu } } });
        for (init, expected) in [("100m", 360), ("1", 1060)] {
            let spec = json!({
                "initContainers": [container("50m", Some("Always")), container(init, None)],
                "containers": [container("100m", None), container("200m", None)],
                "overhead": { "cpu": "10m" },
            });
            assert_eq!(requests(&serde_json::from_value(spec).unwrap())["cpu"], expected);
        }
    }
}
