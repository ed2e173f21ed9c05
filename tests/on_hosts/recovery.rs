//! Running `apply` again always picks up.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::kills::{APPLY, kill_at, run_until};
use crate::lab::{Lab, address, eventually, nodes_in_order};
use crate::support::{Project, VERSION, node};

#[test]
fn killed_applies_converge() {
    let lab = Lab::up(4);
    let names = ["cp-1", "cp-2", "cp-3", "w-1"];
    let project = lab.project(&nodes_in_order(&names));
    let (mut apply, _log) = run_until(&project, APPLY, "init-server/cp-1: starting");
    eventually("the init has begun", || lab.on(1, "cat /var/lib/clusterplan/marker.json || true").contains("founding"));
    apply.kill().and(apply.wait()).unwrap();
    // An unfinished init resumes on its own host, although another now sorts first.
    let reordered = project.fresh_clone();
    reordered.edit("cp-3 =", "cp-0 =");
    assert!(reordered.plan().ids().contains(&"init-server/cp-1"));
    kill_at(&project, APPLY, "join-server/cp-3: starting", 1500);
    project.fresh_clone().apply();
    assert_eq!(lab.etcd_members(1), ["cp-1", "cp-2", "cp-3"]);

    project.remove("cp-2");
    kill_at(&project, APPLY, "start  delete-node/cp-2", 0);
    project.append(&node("cp-2", &address(2), ""));
    project.fresh_clone().apply();
    assert_eq!(lab.etcd_members(1), ["cp-1", "cp-2", "cp-3"]);
    assert_eq!(lab.kubectl(&project).ready_nodes(), names);

    // A link that dies in mid-operation is noticed.
    project.edit("[nodes]", "agent.k3s.debug = true\n[nodes]");
    let (mut apply, log) = run_until(&project, APPLY, "start  restart/w-1");
    lab.power("cut", 4);
    let log: String = log.collect();
    assert_eq!(apply.wait().unwrap().code(), Some(1), "{log}");
    lab.power("mend", 4);
    project.apply();

    // A member whose node is gone for good leaves before a new server joins.
    lab.power("wipe", 3);
    let kubectl = lab.kubectl(&project);
    eventually("the record is gone", || kubectl.run("-n kube-system delete configmap clusterplan-node-cp-3").code == 0);
    kubectl.ok("annotate node cp-3 etcd.k3s.cattle.io/node-name- etcd.k3s.cattle.io/node-address-");
    kubectl.ok("label node cp-3 node-role.kubernetes.io/etcd-");
    kubectl.ok("delete node cp-3");
    project.edit("cp-3 =", "cp-4 =");
    project.apply();
    assert_eq!(lab.etcd_members(1), ["cp-1", "cp-2", "cp-4"]);
}

/// Kills three applies, each from a fresh clone and a moment after one of its next few operations has begun.
fn kill_at_random(project: &Project, random: &mut TestRng) {
    for _ in 0..3 {
        let steps = project.plan().ids().into_iter().filter(|id| !id.starts_with("barrier")).count();
        if steps == 0 {
            return;
        }
        let clone = project.fresh_clone();
        let mut apply = clone.command(APPLY).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(apply.stderr.take().unwrap()).lines().map(Result::unwrap);
        // By number, since the apply plans again and may no longer have a given operation.
        let mut starts = log.filter(|line| line.contains("start  ") && !line.contains("barrier"));
        println!("killing at {:?}", starts.nth(random.random_range(0..steps.div_ceil(2))));
        std::thread::sleep(std::time::Duration::from_millis(random.random_range(0..1500)));
        apply.kill().unwrap();
        apply.wait().unwrap();
    }
}

#[test]
fn applies_that_are_killed_at_seeded_points_converge() {
    let seed = std::env::var("LAB_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    let lab = Lab::up(4);
    let names = ["cp-1", "cp-2", "cp-3", "w-1"];
    let project = lab.project(&nodes_in_order(&names));
    let converges_on = |nodes: &[&str]| {
        let clone = project.fresh_clone();
        // A server that a killed apply left restarting blocks the others until it is back.
        eventually("nothing is blocked", || clone.plan().blocked().is_empty());
        clone.ok(APPLY);
        clone.ok("plan --detailed-exitcode");
        // A host whose power was cut comes back in its own time.
        let kubectl = lab.kubectl(&clone);
        eventually("all are Ready, and none is left cordoned", || kubectl.ready_nodes() == nodes);
        assert_eq!(
            lab.etcd_members(1),
            nodes.iter().copied().filter(|name| name.starts_with("cp")).collect::<Vec<_>>()
        );
    };

    project.edit(VERSION, "v1.33.4+k3s1");
    kill_at_random(&project, &mut random);
    converges_on(&names);

    project.edit("v1.33.4+k3s1", VERSION);
    kill_at_random(&project, &mut random);
    let (mut apply, log) = run_until(&project, APPLY, "start  restart/");
    lab.power("stop", 4);
    lab.power("start", 4);
    log.for_each(drop);
    apply.wait().unwrap();
    converges_on(&names);

    project.remove("cp-2");
    project.remove("w-1");
    kill_at_random(&project, &mut random);
    converges_on(&["cp-1", "cp-3"]);
}

#[test]
fn a_server_comes_back_or_is_rolled_back_when_the_apply_is_killed_while_it_stops() {
    let lab = Lab::up(1);
    let project = lab.project(&node("cp-1", &address(1), ""));
    project.apply();
    // The service stops only once the test lets it.
    lab.on(1, "mkdir /etc/systemd/system/k3s.service.d; cd /etc/systemd/system/k3s.service.d
        printf '[Service]\\nExecStop=/bin/sh -c \"touch /run/stopping; while [ -e /run/hold ]; do sleep 0.1; done\"\\n' >slow.conf
        systemctl daemon-reload");
    let kill_while_stopping = || {
        lab.on(1, "rm -f /run/stopping; touch /run/hold");
        let mut apply = project.command(APPLY).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually("the server is stopping", || lab.on(1, "ls /run").contains("stopping"));
        apply.kill().and(apply.wait()).unwrap();
        eventually("sshd has seen the connection end", || {
            lab.on(1, "ss -Htn state connected exclude time-wait sport = :22").is_empty()
        });
        lab.on(1, "rm /run/hold");
        eventually("the server runs again", || lab.on(1, "systemctl is-active k3s || true") == "active");
    };

    let good = project.read("cluster.toml");
    let config = lab.on(1, "cat /etc/rancher/k3s/config.yaml");
    project.edit("[nodes]", "args.apiserver.no-such-flag = 1\n[nodes]");
    kill_while_stopping();
    assert_eq!(lab.on(1, "cat /etc/rancher/k3s/config.yaml"), config);

    project.set(&good.replace("[nodes]", "k3s.debug = true\n[nodes]"));
    kill_while_stopping();
    lab.on(1, "grep -x 'debug: true' /etc/rancher/k3s/config.yaml");
    project.apply();
}

#[test]
fn a_server_that_was_cut_off_in_a_restore_rejoins_the_later_one() {
    let lab = Lab::up(3);
    let names = ["cp-1", "cp-2", "cp-3"];
    let project = lab.project(&nodes_in_order(&names));
    project.apply();
    let snapshot = project.ok("snapshot save").stdout.trim().to_owned();
    project.ok(&format!("snapshot download {snapshot} --to backups"));
    let restore = format!("snapshot restore backups/{snapshot} --yes --allow-destroy");

    let (mut first, _log) = run_until(&project, &restore, "start  reset-server/cp-1");
    eventually("the reset has begun", || lab.on(1, "ls /var/lib/rancher/k3s/server/db").contains("before-restore"));
    lab.power("cut", 1);
    first.kill().and(first.wait()).unwrap();
    eventually("cp-1 runs alone", || lab.on(1, "systemctl is-active k3s || true") == "active");

    let whole = project.read("cluster.toml");
    project.remove("cp-1");
    project.ok(&restore);
    lab.on(2, "k3s kubectl create configmap later");

    lab.power("mend", 1);
    project.set(&whole);
    let two = "there are two clusters: one on cp-2, cp-3 (from restore 2, on cp-2), and one on cp-1";
    project.run("status").exits(1).says(two);
    project.ok("plan").says(two);
    project.apply();
    assert_eq!(lab.etcd_members(1), names);
    lab.on(1, "k3s kubectl get configmap later");
    project.ok("plan").never_says("two clusters");
}
