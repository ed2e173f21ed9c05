//! Patches that contradict the rest of the file, or weaken the cluster.

use clusterplan_engine::config::{Cluster, Finding, Node, kubelet};
use clusterplan_engine::types::problem::Evidence;
use clusterplan_engine::types::sops::scalars;
use clusterplan_engine::types::stacks::Stacks;
use serde_json::{Value, json};

const KEYS: [&str; 2] = ["talos", "patches"];

pub fn findings(cluster: &Cluster, node: &Node, stacks: &Stacks) -> Vec<Finding> {
    let documents = || node.talos.patches.iter().flat_map(|patch| &patch.documents);
    // The last patch that sets a field wins.
    let patched =
        |pointer: &str| documents().rev().find_map(|document| document.pointer(pointer)).unwrap_or(&Value::Null);
    let network = &cluster.network;
    let mut findings = Vec::new();
    for (key, field, declared) in
        [("pod_cidr", "podSubnets", &network.pod_cidrs), ("service_cidr", "serviceSubnets", &network.service_cidrs)]
    {
        let subnets = patched(&format!("/cluster/network/{field}"));
        if subnets.as_array().is_some_and(|subnets| !subnets.is_empty()) && *subnets != json!(declared) {
            let message = format!("a patch sets `{field}` to another network than `network.{key}`");
            let evidence =
                scalars(subnets).into_iter().map(|subnet| Evidence::Line(vec![format!("- {subnet}")])).collect();
            findings.push(Finding::fault(
                &KEYS,
                message,
                "set it under [network] alone; it cannot change once the cluster exists",
                evidence,
            ));
        }
    }
    let entries = |pointer| patched(pointer).as_object().into_iter().flatten();
    let fields = entries("/machine/kubelet/extraConfig");
    findings.extend(fields.filter_map(|(field, value)| kubelet::mistyped_field(&KEYS, field, value)));
    let flags = entries("/machine/kubelet/extraArgs");
    findings.extend(flags.filter_map(|(flag, value)| kubelet::mistyped_flag(&KEYS, flag, value.as_str()?)));
    findings.extend((*patched("/cluster/coreDNS/disabled") == true).then(|| Finding::no_dns(&KEYS)));
    if *patched("/cluster/proxy/disabled") == true {
        findings.extend(Finding::of_cilium_alone(&KEYS, cluster, stacks));
    }
    let disabled = patched("/cluster/apiServer/extraArgs/disable-admission-plugins").as_str();
    findings.extend(
        disabled.filter(|plugins| plugins.contains("NodeRestriction")).map(|_| Finding::no_node_restriction(&KEYS)),
    );
    findings.extend((*patched("/machine/sysctls/net.ipv4.ip_forward") == "0").then(|| Finding::no_forwarding(&KEYS)));
    findings
}
