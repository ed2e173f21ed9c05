//! Changes that roll through a running cluster.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::lab::{Lab, address, eventually};
use crate::support::{VERSION, node};
use crate::watchers::during;

#[test]
fn a_minor_upgrade_rolls_and_a_bad_setting_stops_at_one_server() {
    let lab = Lab::up(6);
    let web = "labels.tier = \"web\"";
    let nodes = [("cp-1", ""), ("cp-2", ""), ("cp-3", ""), ("w-1", web), ("w-2", web), ("w-3", web)];
    let project = lab.project(
        &nodes.iter().zip(1..).map(|((name, more), host)| node(name, &address(host), more)).collect::<String>(),
    );
    project.edit(VERSION, "v1.33.4+k3s1");
    project.apply();
    let kubectl = lab.kubectl(&project);
    kubectl.deploy(3, 2);
    eventually("the packaged components are up", || project.run("status").code == 0);
    kubectl.ok("cordon cp-2");

    project.edit("v1.33.4+k3s1", VERSION);
    project.ok("plan").says("default/web-").says("the packaged components must be healthy");
    let mut log = String::new();
    let seen = during(&kubectl, &[1, 2, 3], "upgrade", || log = project.ok("apply --yes --parallelism 100").stderr);
    assert!(seen.outages == 0 && seen.fewest_pods >= Some(2), "{seen:?}");
    project.ok("snapshot list").says("pre-change-v1-33-4-k3s1");
    let restarts: Vec<_> = log
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|words| words.len() > 2 && words[2].starts_with("restart/"))
        .collect();
    let sequence: Vec<_> = restarts.iter().map(|words| format!("{} {}", words[1], &words[2][8..9])).collect();
    assert_eq!(
        sequence.join(" "),
        "start c done c start c done c start c done c start w done w start w done w start w done w",
        "{log}"
    );
    assert_eq!(kubectl.ok("get nodes").matches(VERSION).count(), 6);
    assert_eq!(kubectl.ready_nodes(), ["cp-1", "cp-3", "w-1", "w-2", "w-3"], "only the user's cordon stays");
    project.ok("plan --detailed-exitcode");
    project.edit(VERSION, "v1.33.4+k3s1");
    project.run("apply --yes").exits(1).says("downgrade");
    project.edit("v1.33.4+k3s1", VERSION);

    let invocations = || [1, 2, 3].map(|host| lab.invocation(host));
    let before = invocations();
    let bad = "server.k3s.kube-apiserver-arg = [\"no-such-flag=1\"]\n";
    project.edit("[nodes]", &format!("{bad}[nodes]"));
    project
        .run("apply --yes")
        .exits(1)
        .says("keeps exiting")
        .says("unknown flag: --no-such-flag")
        .says("it runs with its former configuration again")
        .says("left to do: restart/cp-");
    project.edit(bad, "");
    project.ok("plan --detailed-exitcode");
    assert_eq!(invocations().iter().zip(before).filter(|(now, before)| *now != before).count(), 1);
    assert_eq!(lab.etcd_members(1), ["cp-1", "cp-2", "cp-3"]);
}

#[test]
fn a_drain_that_a_budget_blocks_times_out_and_is_resumed() {
    let lab = Lab::up(2);
    let project =
        lab.project(&[node("cp-1", &address(1), ""), node("w-1", &address(2), "labels.tier = \"web\"")].concat());
    project.edit("[artifacts]", "[rollout]\ndrain_timeout = \"3s\"\n[artifacts]");
    project.apply();
    let kubectl = lab.kubectl(&project);
    kubectl.deploy(1, 1);
    kubectl.apply(&serde_json::json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": "data" }, "spec": {
        "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteOnce"], "local": { "path": "/srv" },
        "claimRef": { "namespace": "shop", "name": "data-db-0" },
        "nodeAffinity": { "required": { "nodeSelectorTerms": [
            { "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": ["w-1"] }] }] } } } }));

    let files = "cat /etc/rancher/k3s/config.yaml /etc/rancher/k3s/token /etc/systemd/system/k3s-agent.service";
    let written = lab.on(2, files);
    lab.on(2, &files.replace("cat", "echo '# MARKER' | tee -a"));
    project.apply().says("token was edited").says("k3s-agent.service was edited").never_says("MARKER");
    assert_eq!(lab.on(2, files), written);

    let whole = project.read("cluster.toml");
    kubectl.apply(&serde_json::json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "lone" }, "spec": {
        "nodeName": "w-1", "terminationGracePeriodSeconds": 0, "volumes": [{ "name": "scratch", "emptyDir": {} }],
        "containers": [{ "name": "lone", "image": "lab.invalid/busybox:1", "command": ["sleep", "9999"] }] } }));
    project.ok("plan --reboot").says("pods with no controller stay on w-1: default/lone");
    project.remove("w-1");
    project.ok("plan").says("deletes the emptyDir data of default/lone");
    project.edit("[rollout]", "[rollout]\nempty_dirs = \"block\"");
    project.run("apply --yes --allow-destroy").exits(1).says("these pods have an emptyDir: default/lone");
    assert_eq!(kubectl.ready_nodes(), ["cp-1", "w-1"]);
    project.edit("\"block\"", "\"evict\"");
    project.ok("plan").says("default/web-budget allows no eviction").says("shop/data-db-0");
    project
        .run("apply --yes --allow-destroy")
        .exits(1)
        .says("timed out")
        .says("pod default/web-")
        .says("budget web-budget");
    assert_eq!((kubectl.ready_pods(), kubectl.ready_nodes()), (Some(1), vec!["cp-1".into()]));

    // A change of mind gives the node back.
    project.set(&whole);
    assert_eq!(project.plan().ids(), ["uncordon/w-1"]);
    project.apply();

    project.remove("w-1");
    project.edit("\"3s\"", "\"5m\"");
    let mut apply =
        project.command("apply --yes --allow-destroy").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(apply.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("waiting for pod")));
    project.run("apply --yes").exits(1).says(&format!("locked by `apply` (pid {})", apply.id()));
    project.shell(&format!("kill -INT {}", apply.id())).exits(0);
    let log: String = log.collect();
    assert!(log.contains("interrupted while waiting") && log.ends_with("Error code: interrupted"), "{log}");
    assert_eq!(apply.wait().unwrap().code(), Some(1));

    // A volume that is mounted inside K3s's folder is not K3s's to delete.
    lab.on(
        2,
        "mkdir -p /srv/disk /var/lib/rancher/k3s/storage; mount -t tmpfs disk /srv/disk; touch /srv/disk/precious",
    );
    lab.on(2, "mount --bind /srv/disk /var/lib/rancher/k3s/storage");
    lab.on(2, "mkdir /srv/shared '/var/lib/kubelet/disk 1'; touch /srv/shared/precious; mount --bind /srv/shared /var/lib/kubelet/disk?1");
    kubectl.ok("delete pdb web-budget");
    project.apply();
    lab.on(2, "test -e /srv/disk/precious; test -e /srv/shared/precious");
}

#[test]
fn an_air_gapped_server_with_secrets_is_reached_through_a_tunnel() {
    let lab = Lab::up(1);
    lab.enable_ufw(1);
    let awkward = "*MARKER: \"$1\" ] #'é";
    let settings = "k3s = { etcd-s3-secret-key = { env = \"KEY\" }, etcd-s3-endpoint = \"me:MARKER@proxy\", write-kubeconfig-mode = \"0640\" }";
    let mut project = lab.project(&node("cp-1", &address(1), settings));
    project.environment.insert("KEY".into(), awkward.into());
    project.edit("mirror = \"http://10.77.0.1:8000\"", "folder = \"releases\"");
    project.run("apply --yes").exits(1).says("sha256sum-amd64.txt is missing");
    lab.fetch_release(&project, "releases", "k3s sha256sum-amd64.txt k3s-airgap-images-amd64.tar");
    project.shell("truncate -s -1 releases/*/k3s").exits(0);
    project.run("apply --yes").exits(1).says("does not match its SHA-256");
    lab.fetch_release(&project, "releases", "k3s");
    project.apply().never_says("MARKER");
    assert!(lab.on(1, "k3s crictl images").contains("lab.invalid/airgap"));
    assert_eq!(lab.on(1, "stat -c %a /etc/rancher/k3s/k3s.yaml /etc/rancher/k3s/config.yaml"), "640\n600");
    let read_back = "PYTHONPATH=/opt/lab/debs/usr/lib/python3/dist-packages python3 -c 'import yaml; print(yaml.safe_load(open(\"/etc/rancher/k3s/config.yaml\"))[\"etcd-s3-secret-key\"])'";
    assert_eq!(lab.on(1, read_back), awkward);

    project.environment.insert("KEY".into(), "another MARKER".into());
    for format in ["text", "json", "markdown"] {
        project
            .ok(&format!("plan -vv --out saved --format {format}"))
            .says("etcd-s3-secret-key: (hidden)")
            .never_says("MARKER");
    }
    project.ok("apply saved -vv").says("outage").never_says("MARKER");
    assert!(!(project.all_files(".clusterplan") + &project.read("saved")).contains("MARKER"));

    // The same machine under another name is only noted.
    let before = lab.invocation(1);
    project.edit(&address(1), "h1");
    assert_eq!(project.plan().ids(), ["update-node/cp-1"]);
    project.apply();
    assert_eq!(lab.invocation(1), before);

    project.ok("kubeconfig").says("firewall admits only nodes");
    lab.check_tunnel(&project, "cp-1");

    // The simulator rehearses on what was last seen.
    project.append(&node("w-1", "192.0.2.1", ""));
    project.edit(settings, "k3s.debug = true");
    project.ok("apply --yes --simulate").says("restart/cp-1").says("join-agent/w-1").never_says("init-server");
}

#[test]
fn a_node_is_renamed_with_no_restart_and_history_times_the_next_plan() {
    let lab = Lab::up(1);
    let project = lab.project(&node("cp-1", &address(1), "protect = true, labels.old = \"yes\""));
    project.apply().never_says("should take");
    let (kubectl, started) = (lab.kubectl(&project), lab.invocation(1));
    let records = || kubectl.ok("-n kube-system get configmaps -l clusterplan/record=node -o name");
    let mut record: serde_json::Value =
        serde_json::from_str(&kubectl.ok("-n kube-system get configmap clusterplan-node-cp-1 -o json")).unwrap();

    project.edit("cp-1 = { ", "main = { was = \"cp-1\", ");
    project.edit("labels.old", "labels.new");
    assert_eq!(project.plan().ids(), ["rename/main", "update-node/main"]);
    project.apply();
    assert_eq!(records().trim(), "configmap/clusterplan-node-main");
    assert_eq!(kubectl.ok("get nodes -l new,!old -o name").trim(), "node/cp-1");
    lab.on(1, r#"grep -q '"name":"main"' /var/lib/clusterplan/marker.json"#);

    // As if the run had been killed once the marker was written.
    let (name, labels) = (record["metadata"]["name"].take(), record["metadata"]["labels"].take());
    record["metadata"] = serde_json::json!({ "name": name, "namespace": "kube-system", "labels": labels });
    kubectl.apply(&record);
    kubectl.ok("-n kube-system delete configmap clusterplan-node-main");
    project.edit("was = ", "node_name = ");
    project.fresh_clone().ok("plan").says("rename from cp-1").never_says("should take");
    project.ok("plan --out saved").says("It should take about");
    project.ok("apply saved").says("It should take about");
    project.ok("plan --detailed-exitcode");
    assert_eq!(records().trim(), "configmap/clusterplan-node-main");
    assert_eq!(lab.invocation(1), started);
}
