//! Settings that are valid one by one, and that break a cluster or weaken it.

use super::reader::Reader;
use crate::config::cluster::{Cluster, Cni};
use crate::config::kubelet;
use crate::config::load::tree::Item;
use crate::config::node::Node;
use crate::config::tuning::Component;
use crate::config::{Distribution, Finding};
use crate::types::problem::Evidence;
use crate::types::requirement::HostRequirement;
use crate::types::stacks::Stacks;

/// `items` are the file and the node's own table.
pub fn node(
    [root, item]: [&Item; 2],
    node: &Node,
    cluster: &Cluster,
    stacks: &Stacks,
    distribution: &dyn Distribution,
    reader: &mut Reader<'_>,
) {
    let mut findings = distribution.review(cluster, node, stacks);
    let fields = node.tuning.kubelet.iter();
    findings.extend(fields.filter_map(|(field, value)| kubelet::mistyped_field(&["kubelet"], field, value)));
    let flags = node.tuning.args.get(&Component::Kubelet).into_iter().flatten();
    findings.extend(flags.filter_map(|(flag, text)| kubelet::mistyped_flag(&["args", "kubelet"], flag, text)));
    let stops_forwarding = |need: &HostRequirement| matches!(need, HostRequirement::Sysctl { key, value } if key.replace('/', ".") == "net.ipv4.ip_forward" && value == "0");
    findings.extend(node.needs.iter().any(stops_forwarding).then(|| Finding::no_forwarding(&["sysctls"])));
    let flags = node.tuning.args.get(&Component::Apiserver);
    if flags
        .and_then(|flags| flags.get("disable-admission-plugins"))
        .is_some_and(|plugins| plugins.contains("NodeRestriction"))
    {
        findings.push(Finding::no_node_restriction(&["args", "apiserver"]));
    }
    for Finding { keys, elsewhere, message, hint, evidence } in findings {
        let table = elsewhere.map_or(item, |(table, key)| root.near(table).near(&key));
        let at = keys.iter().fold(table, |item, key| item.near(key)).at;
        match evidence.is_empty() {
            true => reader.problems.warning(at, message, hint),
            false => reader.problems.fault(at, message, hint, evidence),
        }
    }
}

pub fn cluster(
    root: &Item,
    cluster: &Cluster,
    stacks: &Stacks,
    distribution: &dyn Distribution,
    reader: &mut Reader<'_>,
) {
    if cluster.disable.contains("coredns") {
        let Finding { message, hint, .. } = Finding::no_dns(&[]);
        reader.problems.warning(root.near("cluster").near("disable").at, message, hint);
    }
    let own = distribution.network_chart(cluster).map(|chart| chart.name);
    for (name, stack) in stacks.iter().filter(|(name, _)| Some(*name) != own.as_ref()) {
        let mut ids = stack.objects.iter().map(|object| &object.id);
        let installs = stack.chart.as_ref().is_some_and(|chart| chart.is_called("cilium"))
            || ids.any(|id| id.name == "cilium" && (id.is_chart() || id.is("apps", "DaemonSet")));
        if installs && matches!(cluster.network.cni, Cni::Cilium { .. }) {
            let message = format!("both `network.cni` and {name} install Cilium, and each would undo the other");
            let hint = format!("remove {name}, or set `cni = \"none\"` in a new cluster");
            reader.problems.fault(
                root.near("network").near("cni").at,
                message,
                hint,
                vec![Evidence::Stack(name.clone())],
            );
        }
    }
}
