//! Snapshots that are known to restore.

use crate::kubeadm_lab::{KubeadmLab, NEW};
use crate::lab::{Lab, address, eventually};
use crate::support::{Project, node, repository};

fn save(project: &Project) -> String {
    project.ok("snapshot save").stdout.trim().to_owned()
}

/// A copy of the file, changed, fails with this cause.
#[track_caller]
fn assert_refused(project: &Project, snapshot: &str, change: impl Fn(&mut Vec<u8>), cause: &str) {
    let mut bytes = std::fs::read(project.path(snapshot)).unwrap();
    change(&mut bytes);
    project.write("damaged", bytes);
    project.run("snapshot verify damaged").exits(1).says(cause);
}

pub fn assert_damage_is_found(project: &Project, snapshot: &str) {
    for length in
        [|length| length - 1, |length| length / 2, |length| length / 8192 * 4096, |_| 0] as [fn(usize) -> usize; 4]
    {
        assert_refused(project, snapshot, |bytes| bytes.truncate(length(bytes.len())), "cut short");
    }
    let flip = |bytes: &mut Vec<u8>| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
    };
    assert_refused(project, snapshot, flip, "has been damaged");
}

fn in_s3(project: &Project, base: &str) -> Vec<String> {
    let listed = project.ok("snapshot list --format json").json();
    let stored = listed["snapshots"].as_array().unwrap().iter().filter(|entry| entry["node"].is_null());
    stored.map(|entry| entry["name"].as_str().unwrap().to_owned()).filter(|name| name.starts_with(base)).collect()
}

#[test]
fn on_k3s_a_snapshot_that_passes_restores_onto_a_bare_host_and_others_fail_with_their_cause() {
    let lab = Lab::up(2);
    let settings = "k3s.etcd-snapshot-compress = true";
    let (mut project, other) =
        (lab.project(&node("cp-1", &address(1), "")), lab.project(&node("cp-1", &address(2), settings)));
    project.edit("[defaults]", "[api]\nsecrets_encryption = true\n\n[defaults]");
    project.apply();
    other.apply();
    project.run("snapshot verify").exits(1).says("there is no snapshot");
    project.run("status").says("no good snapshot is known; no copy is known off the servers");
    let kubectl = lab.kubectl(&project);
    ["kept", "gone"]
        .iter()
        .for_each(|name| _ = kubectl.ok(&format!("create secret generic {name} --from-literal a=b")));
    kubectl.ok("delete secret gone");
    let secrets = kubectl.ok("get secrets -A -o name").lines().count();

    let (good, running) = (save(&project), lab.invocation(1));
    let verdict = project.ok("snapshot verify --format json").json();
    assert_eq!((&verdict["snapshot"], &verdict["objects"]["secrets"]), (&good.as_str().into(), &secrets.into()));
    assert!(verdict["checks"].as_array().unwrap().iter().all(|check| check["passed"] == true), "{verdict}");
    project.ok(&format!("snapshot download {good}"));
    project.ok(&format!("snapshot verify {good} --format markdown")).says("| ok | secrets |");
    assert_damage_is_found(&project, &good);

    let zipped = save(&other);
    other.ok("snapshot verify").says(".zip");
    other.run("status").says("the newest good one is");
    other.ok(&format!("snapshot download {zipped}"));
    project.shell(&format!("cp '{}'* .", other.path(&zipped).display())).exits(0);
    project.run(&format!("snapshot verify {zipped}")).exits(1).says("it is of another cluster");
    assert_refused(&project, &zipped, |bytes| bytes.truncate(9999), "cut short");

    let token = project.read(&format!("{good}.token"));
    project.write(&format!("{good}.token"), "wrong");
    project.run(&format!("snapshot verify {good}")).exits(1).says("is another, and does not open it");
    project.shell(&format!("rm {good}.*token")).exits(0);
    project.run(&format!("snapshot verify {good}")).exits(1).says("its token is not at hand");

    let newest = save(&project);
    lab.on(1, &format!("truncate -s -4096 /var/lib/rancher/k3s/server/db/snapshots/{newest}"));
    project.run("snapshot verify").exits(1).says("(from cp-1): failed").never_says(token.trim());
    let backups = &project.run("status --format json").json()["backups"];
    assert_eq!((&backups["newest_good"]["name"], &backups["damaged"][0]), (&good.as_str().into(), &newest.into()));

    // The stand-in does not speak S3, so the test uploads for it.
    let bucket = lab.bucket();
    bucket.upload(&project, &good);
    lab.on(1, "rm /var/lib/rancher/k3s/server/db/snapshots/*");
    project.shell(&format!("rm {good}")).exits(0);
    bucket.add_to(&mut project, "");
    lab.on(1, "systemctl stop k3s");
    project.run("snapshot verify").exits(1).says("(from S3)").says("its token is not at hand");
    project.ok(&format!("snapshot download {good} --to backups"));
    assert_eq!(project.read(&format!("backups/{good}.token")), token);
    assert_eq!(lab.invocation(1), running);

    lab.power("wipe", 1);
    project.ok(&format!("snapshot verify backups/{good}")).says("no cluster was at hand");
    project.set(project.read("cluster.toml").split("[snapshots]").next().unwrap());
    project.ok(&format!("snapshot restore backups/{good} --yes --allow-destroy"));
    kubectl.ok("get secret kept");
}

#[test]
fn on_kubeadm_scheduled_snapshots_go_to_s3_and_one_restores_from_there_onto_a_bare_host() {
    let kubeadm = KubeadmLab::up(1);
    let (lab, mut project) = (&kubeadm.lab, kubeadm.project(NEW, &["cp-1"]));
    let bucket = lab.bucket();
    project.apply();
    let (kubectl, running) = (lab.kubectl(&project), kubeadm.processes(1));
    kubectl.ok("create secret generic kept");
    bucket.add_to(&mut project, "schedule = \"* * * * *\"\nretention = 2");
    project.apply().never_says("MARKER");
    assert_eq!(kubeadm.processes(1), running);
    project.ok("plan --detailed-exitcode");

    let asked = save(&project);
    eventually("the timer has saved one", || !in_s3(&project, "etcd-snapshot").is_empty());
    project.edit("* * * * *", "0 3 29 feb mon");
    project.apply();
    let first = in_s3(&project, "etcd-snapshot").remove(0);
    lab.on(1, "for round in 1 2; do sleep 1; systemctl start clusterplan-snapshot; done");
    let kept = in_s3(&project, "etcd-snapshot");
    assert!(kept.len() == 2 && !kept.contains(&first), "{kept:?}");
    assert_eq!(
        lab.on(1, "ls /var/lib/clusterplan-snapshots/lab"),
        [&kept[0], &kept[1], &asked].map(String::as_str).join("\n")
    );
    project.run("status").says("the newest good one is").says("the newest in S3 is");

    // Uploads that fail cost the bucket nothing.
    lab.on(
        1,
        "sed -i '2s/.*/wrong/' /etc/kubernetes/clusterplan/s3-keys; systemctl start clusterplan-snapshot || true",
    );
    project.run("snapshot save").exits(1).says("S3 did not take it: SignatureDoesNotMatch");
    assert_eq!(in_s3(&project, "etcd-snapshot"), kept);
    assert!(!lab.on(1, "journalctl -u clusterplan-snapshot").contains("MARKER"));

    project.ok("snapshot verify --from-s3").says(&format!("{} (from S3): passed", kept[1]));
    project.ok(&format!("snapshot download {asked}"));
    project.ok(&format!("snapshot verify {asked}")).says("it is of this cluster");
    assert_damage_is_found(&project, &asked);
    let flip_key = |bytes: &mut Vec<u8>| {
        let key = bytes.windows(16).position(|window| window == b"BEGIN PUBLIC KEY").unwrap();
        bytes[key + 40] ^= 1;
    };
    project.shell(&format!("mkdir parts; tar -C parts -xf {asked}; tar -C parts -cf sorted.tar ./pki ./sums ./format ./version ./kubelet.yaml ./etcd.db")).exits(0);
    assert_refused(&project, "sorted.tar", flip_key, "pki/sa.pub does not match");
    project.run("snapshot restore ./damaged --yes --allow-destroy").exits(1).says("damaged; nothing was stopped");
    let sample = repository().join("fixtures/formats/2/kubeadm-snapshot.tar.gz");
    project.shell(&format!("gunzip <'{}' >sample.tar", sample.display())).exits(0);
    project.run("snapshot verify sample.tar").exits(1).says("it is of another cluster");

    lab.power("wipe", 1);
    project.ok("snapshot verify").says("(from S3): passed");
    project
        .run("snapshot restore typo --yes --allow-destroy")
        .exits(1)
        .says("404")
        .says("nothing was stopped")
        .never_says("MARKER");
    // Encryption cannot be turned off again, so a snapshot from before it must restore with it on.
    project.edit("[defaults]", "[api]\nsecrets_encryption = true\n\n[defaults]");
    project.ok(&format!("snapshot restore {} --yes --allow-destroy", kept[1]));
    assert_eq!(kubeadm.keys_of_secrets(1), "none");
    lab.on(1, "systemctl is-active clusterplan-snapshot.timer");

    project.set(project.read("cluster.toml").split("[snapshots]").next().unwrap());
    project.apply();
    assert_eq!(kubeadm.keys_of_secrets(1), "first");
    kubectl.ok("get secret kept");
    lab.on(1, "rm /etc/kubernetes/pki/encryption.json");
    project.ok("plan").says("encryption.json is missing");
    project.run("snapshot save").exits(1).says("encryption.json is missing");
    let traces = "systemctl list-timers --all | grep clusterplan; find /etc/systemd /etc/kubernetes -name '*-snapshot.*' -o -name 's3-*'";
    assert_eq!(lab.on(1, &traces.replace(';', " || true;")), "");
}
