//! What only a real cluster tells of an upgrade: Helm's records, the API server's metric, and the hosts.

use crate::lab::{Lab, address};
use crate::support::{VERSION, node};

#[test]
fn releases_clients_and_hosts_stand_in_the_way() {
    let lab = Lab::up(1);
    let project =
        lab.project(&node("cp-1", &address(1), "args.apiserver.runtime-config = 'networking.k8s.io/v1beta1=true'"));
    let chart = "[charts.old]\npath = 'old'\n";
    project.append(chart);
    project.write("old/Chart.yaml", "apiVersion: v2\nname: old\nversion: 1.0.0\nkubeVersion: '< 1.35.0-0'\n");
    project.write(
        "old/templates/range.yaml",
        "apiVersion: networking.k8s.io/v1beta1\nkind: ServiceCIDR\nmetadata:\n  name: more\nspec:\n  cidrs: [10.99.0.0/24]\n",
    );
    project.apply();
    // From here on only Helm's record knows the chart.
    project.edit(chart, "");
    lab.kubectl(&project).ok("get --raw /apis/networking.k8s.io/v1beta1/ipaddresses");

    project.edit(VERSION, "v1.35.0+k3s1");
    project.edit("[nodes]", "kubelet.failCgroupV1 = false\n[nodes]");
    project
        .ok("plan")
        .says("the Helm release default/old has the `kubeVersion` `< 1.35.0-0`")
        .never_says("not checked");
    project.edit("kubelet.failCgroupV1 = false\n", "");

    lab.on(1, "[ ! -e /sys/fs/cgroup/cgroup.controllers ] || mount -t tmpfs none /sys/fs/cgroup");
    let answer = project.run("upgrade --to v1.37.1+k3s1 --format json").exits(1).never_says("not checked").json();
    let has = |step: usize, words: &str| answer["steps"][step]["findings"].to_string().contains(words);
    assert!(has(0, "the Helm release default/old has the `kubeVersion`") && !has(1, "kubeVersion"), "{answer:#}");
    assert!(has(0, "on cp-1: its host has cgroup v1, on which the kubelet of v1.35 "), "{answer:#}");
    assert!(!has(1, "cgroup") && !has(1, "v1beta1"), "{answer:#}");
    assert!(has(2, "default/old holds ServiceCIDR more at networking.k8s.io/v1beta1"), "{answer:#}");
    assert!(has(2, "a client has asked for ipaddresses at networking.k8s.io/v1beta1"), "{answer:#}");
}
