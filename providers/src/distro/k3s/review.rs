//! Settings of K3s that break the rest of the file, or weaken the cluster.

use clusterplan_engine::config::tuning::Component;
use clusterplan_engine::config::{Cluster, Cni, Finding, Node, Setting, kubelet};
use clusterplan_engine::types::problem::Evidence;
use clusterplan_engine::types::requirement::{HostRequirement, Software};
use clusterplan_engine::types::stacks::{Chart, Stacks};

use super::keys;
use super::settings::texts_of;

const NETWORKS: [&str; 10] = [
    "cilium",
    "calico",
    "tigera-operator",
    "canal",
    "flannel",
    "kube-flannel",
    "kube-ovn",
    "antrea",
    "kube-router",
    "weave-net",
];
const AS_MANIFEST: &str = "put it in a stack, as a HelmChart with `spec.bootstrap: true`";

pub fn findings(cluster: &Cluster, node: &Node, stacks: &Stacks) -> Vec<Finding> {
    let is_on = |key: &str| node.settings.get(key) == Some(&Setting::Boolean(true));
    let has_flag =
        |key, flag: &str| texts_of(&node.settings, key).iter().any(|text| text.trim().trim_start_matches('-') == flag);
    let kubelet_flags = node.tuning.args.get(&Component::Kubelet);
    let awaits_cloud = is_on("disable-cloud-controller")
        && (has_flag("kubelet-arg", "cloud-provider=external")
            || kubelet_flags
                .and_then(|flags| flags.get("cloud-provider"))
                .is_some_and(|provider| provider == "external"));

    let mut findings = Vec::new();
    for chart in stacks.values().filter_map(|stack| stack.chart.as_deref()) {
        let (name, installed) = (&chart.name, Evidence::Stack(chart.name.clone()));
        if is_on("disable-helm-controller") {
            let message = format!("with `disable-helm-controller`, nothing installs the chart {name}");
            let evidence = vec![installed, Evidence::Line(vec!["disable-helm-controller".into(), "true".into()])];
            findings.push(Finding::fault(&["k3s", "disable-helm-controller"], message, "remove one of them", evidence));
        } else if cluster.network.cni == Cni::None && NETWORKS.contains(&chart.own_name()) {
            let message = format!("the chart {name} brings the pod network, and its own Job cannot run without one");
            findings.push(Finding::fault(&[], message, AS_MANIFEST, vec![installed]).under("charts", name.as_str()));
        } else if awaits_cloud && is_cloud_controller(chart) {
            let message =
                format!("nodes stay tainted until the chart {name} runs, and its own Job does not tolerate that");
            findings.push(Finding::fault(&[], message, AS_MANIFEST, vec![installed]).under("charts", name.as_str()));
        }
    }
    if is_on("disable-helm-controller") && matches!(cluster.network.cni, Cni::Cilium { .. }) {
        let evidence = vec![Evidence::Line(vec!["disable-helm-controller".into(), "true".into()])];
        let (message, hint) = ("with `disable-helm-controller`, nothing installs Cilium", "keep the controller");
        findings.push(Finding::fault(&["k3s", "disable-helm-controller"], message, hint, evidence));
    }
    findings.extend(texts_of(&node.settings, "kubelet-arg").into_iter().filter_map(|argument| {
        let (flag, text) = argument.trim().trim_start_matches('-').split_once('=')?;
        kubelet::mistyped_flag(&["k3s", "kubelet-arg"], flag, text)
    }));
    let has_ingress = !cluster.disable.contains("traefik") && !cluster.disable.contains("servicelb");
    if let Some(port @ (80 | 443)) = cluster.api_port.filter(|_| has_ingress) {
        let message = format!("Traefik takes port {port} of every node, so the API would stop answering there");
        let evidence = vec![Evidence::Line(vec!["https-listen-port".into(), port.to_string()])];
        let fault = Finding::fault(&[], message, "choose another port, or `disable` traefik or servicelb", evidence);
        findings.push(fault.under("cluster", "api_port"));
    }
    if cluster.proxy.is_some() && node.needs.contains(&HostRequirement::Software(Software::Docker)) {
        let hint =
            "set `proxies` in its /etc/docker/daemon.json, since a restart of Docker would stop all its containers";
        findings.push(Finding::warning(&["runtime"], "Docker does not pull through `[proxy]`", hint));
    }
    if is_on("disable-kube-proxy") {
        findings.extend(Finding::of_cilium_alone(&["k3s", "disable-kube-proxy"], cluster, stacks));
    }
    let drops_restriction = texts_of(&node.settings, "kube-apiserver-arg").into_iter().any(|flag| {
        match flag.trim().trim_start_matches('-').split_once('=') {
            Some(("enable-admission-plugins", plugins)) => !plugins.contains("NodeRestriction"),
            Some(("disable-admission-plugins", plugins)) => plugins.contains("NodeRestriction"),
            _ => false,
        }
    });
    findings.extend(drops_restriction.then(|| Finding::no_node_restriction(&["k3s", "kube-apiserver-arg"])));
    findings.extend(
        node.settings.keys().filter(|key| keys::known(key).is_none() && keys::may_be_new(key, node.version)).map(
            |key| {
                let message = format!(
                    "`k3s.{key}` is no key of {}, the newest release that clusterplan knows",
                    keys::NEWEST_KNOWN
                );
                Finding::warning(&["k3s"], message, "it is passed on unchecked, so look it up in `k3s server --help`")
            },
        ),
    );
    findings
}

fn is_cloud_controller(chart: &Chart) -> bool {
    let name = chart.own_name();
    ["cloud-controller", "cloud-provider"].iter().any(|part| name.contains(part))
        || ["-ccm", "-cpi"].iter().any(|end| name.ends_with(end))
}
