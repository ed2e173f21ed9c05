//! What a distribution finds wrong, or unwise, in a node's settings.

use super::cluster::{Cluster, Cni};
use crate::types::problem::Evidence;
use crate::types::stacks::{Stacks, manifest};

pub struct Finding {
    /// The keys that lead to it from the node's table.
    pub keys: Vec<&'static str>,
    /// Set if it is to be shown at this key of a cluster-wide table instead.
    pub elsewhere: Option<(&'static str, String)>,
    pub message: String,
    pub hint: &'static str,
    /// Empty for a warning. Otherwise it is a fault, by which a cluster shows that it has that already.
    pub evidence: Vec<Evidence>,
}

impl Finding {
    pub fn warning(keys: &[&'static str], message: impl Into<String>, hint: &'static str) -> Self {
        Finding { keys: keys.into(), elsewhere: None, message: message.into(), hint, evidence: Vec::new() }
    }

    pub fn fault(
        keys: &[&'static str],
        message: impl Into<String>,
        hint: &'static str,
        evidence: Vec<Evidence>,
    ) -> Self {
        Finding { evidence, ..Finding::warning(keys, message, hint) }
    }

    pub fn under(self, table: &'static str, key: &str) -> Self {
        Finding { elsewhere: Some((table, key.into())), ..self }
    }

    pub fn no_dns(keys: &[&'static str]) -> Self {
        Finding::warning(
            keys,
            "without CoreDNS, pods cannot look up Services",
            "keep it, unless a stack brings another DNS",
        )
    }

    pub fn no_forwarding(keys: &[&'static str]) -> Self {
        Finding::warning(keys, "with `ip_forward = 0`, pods reach nothing beyond their node", "remove it")
    }

    pub fn no_node_restriction(keys: &[&'static str]) -> Self {
        let message = "without the admission plugin NodeRestriction, a kubelet may change any node and any pod";
        Finding::warning(keys, message, "keep it among the plugins")
    }

    /// For a cluster that runs no kube-proxy. Absent unless Cilium runs, and does not take its place.
    pub fn of_cilium_alone(keys: &[&'static str], cluster: &Cluster, stacks: &Stacks) -> Option<Self> {
        let charts = stacks.values().filter_map(|stack| stack.chart.as_deref());
        let has_cilium =
            matches!(cluster.network.cni, Cni::Cilium { .. }) || charts.clone().any(|chart| chart.is_called("cilium"));
        let replaces = |values: &serde_json::Value| {
            values["kubeProxyReplacement"] == true || values["kubeProxyReplacement"] == "true"
        };
        let objects = stacks.values().flat_map(|stack| &stack.objects).filter(|object| object.id.name == "cilium");
        let texts = objects.filter_map(|object| object.body["spec"]["valuesContent"].as_str());
        let is_replaced = charts.clone().any(|chart| replaces(&chart.values))
            || texts.flat_map(manifest::documents).flatten().any(|values| replaces(&values));
        (has_cilium && !is_replaced).then(|| {
            let message = "kube-proxy is off and Cilium does not replace it, so no Service will answer";
            Finding::warning(
                keys,
                message,
                "keep kube-proxy, or give Cilium `kubeProxyReplacement`, `k8sServiceHost` and `k8sServicePort`",
            )
        })
    }
}
