//! Settings that contradict the rest of the file or its release of Talos, or weaken the cluster.

use clusterplan_engine::config::talos::{Schematic, Talos};
use clusterplan_engine::config::{Cluster, Finding, Node, kubelet};
use clusterplan_engine::types::problem::Evidence;
use clusterplan_engine::types::sops::scalars;
use clusterplan_engine::types::stacks::Stacks;
use serde_json::{Value, json};

use super::{factory, installer, patch, releases, schema};

const KEYS: [&str; 2] = ["talos", "patches"];

fn of_release(talos: &Talos, node: &Node) -> Vec<Finding> {
    let mut findings = Vec::new();
    if talos.version.minor() > releases::NEWEST_KNOWN_MINOR {
        let known = releases::NEWEST_KNOWN_MINOR;
        let message = format!("Talos {} is newer than this clusterplan, which treats it as v1.{known}", talos.version);
        findings
            .push(Finding::warning(&[], message, "upgrade clusterplan, or rehearse first").under("talos", "version"));
    }
    for path in releases::deprecated_fields(talos.version) {
        if patch::of_user(node).any(|document| document.pointer(path).is_some()) {
            let message = format!("`{}` is deprecated since Talos v1.14", path[1..].replace('/', "."));
            let hint = "once every node runs v1.14, use a document in its place, such as EtcFileConfig";
            findings.push(Finding::warning(&KEYS, message, hint));
        }
    }
    let built_in = installer::disk_image(node).and_then(installer::schematic_in);
    if !installer::is_chosen(node) && built_in.is_some_and(|id| id != factory::id(&Schematic::default())) {
        let message = "the image has a schematic that the file does not describe, so Talos could not be upgraded";
        findings.push(Finding::warning(
            &[],
            message,
            "set `talos.extensions` and `talos.kernel_args`, or `talos.installer`",
        ));
    }
    findings
}

pub fn findings(cluster: &Cluster, node: &Node, stacks: &Stacks) -> Vec<Finding> {
    // The last patch that sets a field wins.
    let patched = |pointer: &str| {
        patch::of_user(node).rev().find_map(|document| schema::field(document, pointer)).unwrap_or(&Value::Null)
    };
    let is_off = |component| schema::is_off(component, patched);
    let network = &cluster.network;
    let mut findings = cluster.talos.as_ref().map(|talos| of_release(talos, node)).unwrap_or_default();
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
    findings.extend(is_off("coreDNS").then(|| Finding::no_dns(&KEYS)));
    if is_off("proxy") {
        findings.extend(Finding::of_cilium_alone(&KEYS, cluster, stacks));
    }
    let disabled = patched("/cluster/apiServer/extraArgs/disable-admission-plugins").as_str();
    findings.extend(
        disabled.filter(|plugins| plugins.contains("NodeRestriction")).map(|_| Finding::no_node_restriction(&KEYS)),
    );
    findings.extend((*patched("/machine/sysctls/net.ipv4.ip_forward") == "0").then(|| Finding::no_forwarding(&KEYS)));
    findings
}
