//! Node settings, on the real kubelet and API server.

use crate::lab::{Lab, address, eventually};
use crate::support::node;

#[test]
fn settings_reach_the_kubelet_and_the_api_and_some_take_no_restart() {
    let lab = Lab::up(2);
    // A second network, on which a virtual address has landed, and a host named as people name them.
    lab.on(2, "link=$(ip -o route show default | cut -d' ' -f5); ip addr add 10.77.0.99/32 dev $link; ip addr add 10.77.0.98/24 dev $link");
    lab.on(2, "hostname Worker-A.example.com; echo mine >/etc/motd");
    let agent = "name_from = \"hostname\", address = [\"10.77.0.0/24\", \"!10.77.0.12\"], kubelet.maxPods = 77, labels.tier = \"a\"";
    let api = "[api]\naudit_policy = \"audit.yaml\"\npod_security.enforce = \"baseline\"\nsecrets_encryption = true\n";
    let project =
        lab.project(&(node("cp-1", &address(1), "args.scheduler.v = 1") + &node("w-1", &address(2), agent) + api));
    project.write(
        "audit.yaml",
        "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{ level: Metadata, resources: [{ resources: [pods] }] }]\n",
    );
    project.run("plan").exits(1).says("w-1: it has no lasting IPv4 address");
    project.edit("\"!10.77.0.12\"", "\"!10.77.0.50\"");
    project.apply();

    let kubectl = lab.kubectl(&project);
    assert_eq!(kubectl.ready_nodes(), ["cp-1", "worker-a"]);
    lab.on(2, "grep -A1 node-ip /etc/rancher/k3s/config.yaml | grep 10.77.0.12");
    assert!(kubectl.ok("get --raw /api/v1/nodes/worker-a/proxy/configz").contains("\"maxPods\":77"));
    eventually("Pod Security rejects it", || {
        kubectl.run("run bad --image=x --privileged").stderr.contains("violates PodSecurity")
    });
    eventually("it is in the audit log", || {
        lab.on(1, "cat /var/lib/rancher/k3s/server/logs/audit.log").contains("violates")
    });

    let before = [lab.invocation(1), lab.invocation(2)];
    let plain = project.read("cluster.toml");
    kubectl.ok("label node worker-a foreign=stays");
    let pod = "{ spec = { hostNetwork = true, terminationGracePeriodSeconds = 0, containers = [{ name = \"a\", image = \"lab.invalid/busybox:1\", command = [\"sleep\", \"999\"] }] } }";
    let live = format!(
        "labels.\"node-role.kubernetes.io/web\" = true, annotations.note = \"a b\", static_pods.nap = {pod}, files.\"/etc/motd\" = {{ content = \"it's $HOME\", mode = \"0640\" }}"
    );
    project.edit("labels.tier = \"a\"", &live);
    project.apply();
    let metadata = kubectl.ok("get node worker-a -o jsonpath={.metadata}");
    assert!(
        ["foreign", "kubernetes.io/web", "\"note\":\"a b\""].iter().all(|text| metadata.contains(text))
            && !metadata.contains("\"tier\""),
        "{metadata}"
    );
    assert_eq!(lab.on(2, "stat -c %a /etc/motd; cat /etc/motd"), "640\nit's $HOME");
    eventually("status shows the pod", || {
        project.run("status --format json").json()["nodes"][1]["static_pods"]["nap"] == "Ready"
    });
    project.run("status").says("10.77.0.11:6443");
    lab.on(2, "echo MARKER >/etc/motd");
    project.apply().says("/etc/motd was edited").never_says("MARKER");

    // A static pod that worked, and does not with its new manifest, gets the former one back.
    project.edit("[\"sleep\", \"999\"]", "[\"false\"]");
    project.run("apply --yes").exits(1).says("the static pod nap does not come up").says("its former files are back");
    eventually("the former pod runs", || {
        project.run("status --format json").json()["nodes"][1]["static_pods"]["nap"] == "Ready"
    });

    project.set(&plain);
    project.apply();
    eventually("the pod is gone", || !kubectl.ok("get pods -A").contains("nap"));
    assert_eq!(lab.on(2, "cat /etc/motd"), "mine");
    assert_eq!([lab.invocation(1), lab.invocation(2)], before);

    // A policy that the API server cannot read is taken back.
    project.write("audit.yaml", "rules: [{ level: Nonsense }]");
    assert_eq!(project.plan().ids(), ["restart/cp-1"]);
    project.run("apply --yes").exits(1).says("former configuration again");
}
