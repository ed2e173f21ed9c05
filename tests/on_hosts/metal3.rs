//! Metal3's hosts: their disks and their failures, surge and remediation, and what the management cluster keeps.

use serde_json::Value;

use crate::lab::eventually;
use crate::support::{Project, repository};
use crate::talos_lab::TalosLab;

fn get(lab: &TalosLab, object: &str) -> Value {
    serde_json::from_str(&lab.manage(&format!("get {object} -o json"))).unwrap()
}

fn status_of(project: &Project, node: &str) -> Value {
    let status = project.run("status --format json").json();
    status["nodes"].as_array().unwrap().iter().find(|entry| entry["node"] == node).unwrap().clone()
}

#[test]
fn a_hosts_disk_is_named_its_failures_are_retried_and_its_secrets_are_labelled() {
    let lab = TalosLab::up(2, 0);
    let mut project = lab.on_metal3(1, 0);
    let file = project.read("cluster.toml");
    project.set(&file.replace("amd64.raw", "amd64.raw.zst"));
    project.run("plan").exits(1).says("`metal3.image` is compressed");
    project.set(&file);
    project.ok("plan --out saved").says("over /dev/sda of bm-1 (cleaning also erases /dev/nvme0n1)");
    lab.manage(r#"patch bmh bm-1 --type=merge -p {"spec":{"rootDeviceHints":{"rotational":false},"online":true,"disablePowerOff":true}}"#);
    project.run("apply saved").exits(1).says("could overwrite /dev/nvme0n1 of bm-1");
    project.edit("[defaults]\n", "[defaults]\ntalos.disk = \"/dev/sda\"\n");
    project.run("plan").exits(1).says("Metal3 writes to /dev/nvme0n1 of bm-1");
    project.edit("/dev/sda", "/dev/nvme0n1");

    lab.run(&["fail", "bm-1", "the image is gone"]).exits(0);
    project.run("apply --yes").exits(1).says("the image is gone");
    lab.manage(r#"patch bmh bm-1 --subresource=status --type=merge -p {"status":{"provisioningFailCount":4}}"#);
    eventually("the operator gives up", || !lab.hosts_that("given-up", 0).is_empty());
    project.run("status").exits(1).says("MachineHealthy: Metal3 has given up on the host bm-1");
    lab.run(&["mend", "bm-1"]).exits(0);

    // The other host is a plugin's.
    let kubeconfig = file.split('"').find(|text| text.ends_with("management.kubeconfig")).unwrap();
    project.write("management.kubeconfig", std::fs::read(kubeconfig).unwrap());
    let path =
        format!("{}:{}:/usr/local/bin", project.environment["PATH"], repository().join("tests/lab/talos").display());
    project.environment.insert("PATH".into(), path);
    project.append("[nodes.box]\nrole = \"agent\"\nprovider = \"lab\"\nlab.host = \"bm-2\"\n");
    project.edit("namespace = ", "keep_credentials = true\nnamespace = ");
    project.apply().says("credentials in the Secret metal3/lab-kubeconfig");
    let written = lab.events().into_iter().find(|event| event["what"] == "provisioned" && event["host"] == "bm-1");
    assert_eq!(written.unwrap()["disk"], "/dev/nvme0n1");
    for (name, key) in [("kubeconfig", "value"), ("talosconfig", "talosconfig")] {
        let manage = "kubectl --kubeconfig management.kubeconfig -n metal3";
        project
            .shell(&format!("{manage} get secret lab-{name} -o jsonpath={{.data.{key}}} | base64 -d >{name}"))
            .exits(0);
    }
    project.shell("kubectl --kubeconfig kubeconfig get nodes").exits(0).says("box");
    project.shell("talosctl --talosconfig talosconfig -n 10.88.0.11 etcd members").exits(0).says("cp-1");

    project.ok("status").says("bm-1").says("provisioned");
    let server = status_of(&project, "cp-1");
    assert_eq!(
        (&server["machine"]["powered_on"], &server["control_plane_pods"]["kube-scheduler"]),
        (&true.into(), &"Ready".into())
    );
    let crashes = r#"{"status":{"conditions":[{"type":"Ready","status":"False"}],"containerStatuses":[{"name":"kube-scheduler","state":{"waiting":{"reason":"CrashLoopBackOff"}}}]}}"#;
    let patch = "kubectl --kubeconfig kubeconfig -n kube-system patch pod kube-scheduler-cp-1 --subresource status";
    project.shell(&format!("{patch} -p '{crashes}'")).exits(0);
    project.run("status").exits(1).says("ControlPlanePodsReady: not ready: kube-scheduler (CrashLoopBackOff)");

    // As an earlier release left them, and with hints that have changed since the host was written.
    for secret in ["lab-cp-1-user-data", "lab-talos-secrets"] {
        lab.manage(&format!(
            r#"patch secret {secret} --type=merge -p {{"metadata":{{"labels":null,"ownerReferences":null}}}}"#
        ));
    }
    lab.manage(r#"patch bmh bm-1 --type=merge -p {"metadata":{"labels":null},"spec":{"rootDeviceHints":null}}"#);
    let issued = get(&lab, "secret/lab-kubeconfig");
    project.apply().says("No changes").says("Metal3 writes to /dev/sda of bm-1");
    assert_eq!(get(&lab, "secret/lab-kubeconfig"), issued);
    let ours = lab.manage("get bmh,secrets,leases -l clusterplan/cluster=lab -o name");
    assert_eq!(ours.lines().count(), 6, "{ours}");
    let user_data = get(&lab, "secret/lab-cp-1-user-data")["metadata"].take();
    assert_eq!(user_data["labels"]["clusterplan/node"], "cp-1");
    assert_eq!(user_data["ownerReferences"][0]["uid"], get(&lab, "bmh/bm-1")["metadata"]["uid"]);
    assert!(get(&lab, "secret/lab-talos-secrets")["metadata"]["ownerReferences"].is_null());

    project.ok("destroy --yes --allow-destroy").says("keys and data can still be read from the disks of bm-1");
    assert_eq!((lab.claims().len(), &get(&lab, "bmh/bm-1")["status"]["poweredOn"]), (0, &true.into()));
    assert_eq!(lab.manage("get secrets -o name"), "secret/lab-talos-secrets\n");
}

#[test]
fn a_spare_host_covers_for_a_server_and_takes_over_from_a_dead_one() {
    let lab = TalosLab::up(4, 0);
    let project = lab.on_metal3(1, 0);
    project.append("[nodes.cp-2]\nrole = \"server\"\nmetal3.selector.rack = \"a\"\n[remediation]\nafter = \"1s\"\n");
    project.apply();

    let file = project.read("cluster.toml");
    project.edit("metal3.host = \"bm-1\"", "metal3.selector.rack = \"a\"");
    project.run("plan --replace cp-1").exits(1).says("its address is the cluster's `endpoint`");
    project.set(&file);

    // The workers need both free hosts.
    project.edit("count = 0", "count = 2");
    project.ok("plan --replace cp-2").says("delete the machine").never_says("surge-server");
    project.edit("count = 2", "count = 0");
    let since = lab.events().len();
    project.ok("apply --yes --allow-destroy --replace cp-2").says("done   delete-machine/surge-server");
    let changes = lab
        .events()
        .into_iter()
        .skip(since)
        .filter(|event| event["what"] == "etcd-joined" || event["what"] == "etcd-left");
    let changes: Vec<_> =
        changes.map(|event| format!("{} {}", event["host"], event["what"]).replace('"', "")).collect();
    assert_eq!(changes, ["bm-3 etcd-joined", "bm-2 etcd-left", "bm-2 etcd-joined", "bm-3 etcd-left"]);

    project.edit("count = 0", "count = 1");
    project.apply();
    lab.run(&["stop", "bm-3"]).exits(0);
    eventually("remediation is due", || project.run("plan").all().contains("forced by `[remediation]`"));
    project.apply().says("if Metal3 fails to wipe bm-3");
    assert_eq!(status_of(&project, "w-1")["machine"]["hardware"], "bm-4");

    // Once it is back and wiped, it is still the last choice.
    lab.run(&["start", "bm-3"]).exits(0);
    eventually("it is wiped", || get(&lab, "bmh/bm-3")["status"]["provisioning"]["state"] == "available");
    project.ok("apply --yes --allow-destroy --replace w-1");
    assert_eq!(status_of(&project, "w-1")["machine"]["hardware"], "bm-4");
}
