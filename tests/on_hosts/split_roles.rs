//! Servers that run only etcd, or only the control plane.

use crate::lab::{Lab, address};
use crate::support::node;

fn server(name: &str, host: usize, part: &str) -> String {
    node(name, &address(host), &format!("only = \"{part}\""))
}

#[test]
fn a_cluster_of_split_servers_is_founded_restarted_restored_and_given_another_api_server() {
    let lab = Lab::up(4);
    let nodes = server("cp-etcd", 1, "etcd") + &server("cp-api-1", 2, "control-plane") + &node("w-1", &address(4), "");
    let project = lab.project(&nodes);

    // The founding stops where there is etcd and no API, and a fresh clone takes it up.
    project.edit("\"control-plane\"", "\"control-plane\", args.apiserver.no-such-flag = 1");
    project.run("apply --yes").exits(1).says("no-such-flag");
    project.edit(", args.apiserver.no-such-flag = 1", "");
    let project = project.fresh_clone();
    project.apply();
    assert_eq!(lab.etcd_members(1), ["cp-etcd"]);
    assert_eq!(lab.kubectl(&project).ready_nodes(), ["cp-api-1", "cp-etcd", "w-1"]);
    lab.on(2, "test ! -e /var/lib/rancher/k3s/server/db/etcd/member");
    project.ok("status");

    let snapshot = project.ok("snapshot save").stdout;
    lab.kubectl(&project).ok("create configmap later");
    project.ok(&format!("snapshot restore {snapshot} --yes --allow-destroy"));
    lab.kubectl(&project).run("get configmap later").exits(1).says("not found");
    project.ok("plan --detailed-exitcode");

    project.append(&server("cp-api-2", 3, "control-plane"));
    project.edit("[cluster]", "[cluster]\ntls_sans = [\"api.example.com\"]");
    project.apply();
    project.remove("cp-api-1");
    project.apply();
    assert_eq!(lab.kubectl(&project).ready_nodes(), ["cp-api-2", "cp-etcd", "w-1"]);

    project.edit("[cluster]", "[cluster]\ntoken = { command = [\"echo\", \"a-new-token-of-some-length\"] }");
    project.apply();

    for host in [3, 1] {
        lab.on(host, "systemctl stop k3s");
    }
    project.run("status").exits(1);
    project.apply();
}
