//! Running `apply` again always picks up.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::lab::{Lab, address};
use crate::support::{Project, node};

/// Starts an apply, and returns once it has logged `words`, with the rest of its log.
fn apply_until(project: &Project, words: &str) -> (Child, impl Iterator<Item = String> + use<>) {
    let mut apply =
        project.command("apply --yes --allow-destroy").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(apply.stderr.take().unwrap()).lines().map(Result::unwrap);
    let before: Vec<String> = log.by_ref().take_while(|line| !line.contains(words)).collect();
    assert!(apply.try_wait().unwrap().is_none() && !before.concat().contains("Error"), "no {words:?} in {before:#?}");
    (apply, log)
}

pub fn kill_at(project: &Project, words: &str, milliseconds: u64) {
    let (mut apply, _log) = apply_until(project, words);
    std::thread::sleep(std::time::Duration::from_millis(milliseconds));
    apply.kill().unwrap();
    apply.wait().unwrap();
}

#[test]
fn killed_applies_converge() {
    let lab = Lab::up(4);
    let names = ["cp-1", "cp-2", "cp-3", "w-1"];
    let project =
        lab.project(&names.iter().zip(1..).map(|(name, host)| node(name, &address(host), "")).collect::<String>());
    kill_at(&project, "init-server/cp-1: starting", 1500);
    // An unfinished init resumes on its own host, although another now sorts first.
    let reordered = project.fresh_clone();
    reordered.edit("cp-3 =", "cp-0 =");
    assert!(reordered.plan().ids().contains(&"init-server/cp-1"));
    kill_at(&project, "join-server/cp-3: starting", 1500);
    project.fresh_clone().apply();
    assert_eq!(lab.etcd_members(1), ["cp-1", "cp-2", "cp-3"]);

    project.remove("cp-2");
    kill_at(&project, "start  delete-node/cp-2", 0);
    project.append(&node("cp-2", &address(2), ""));
    project.fresh_clone().apply();
    assert_eq!(lab.etcd_members(1), ["cp-1", "cp-2", "cp-3"]);
    assert_eq!(lab.kubectl(&project).ready_nodes(), names);

    // A link that dies in mid-operation is noticed.
    project.edit("[nodes]", "agent.k3s.debug = true\n[nodes]");
    let (mut apply, log) = apply_until(&project, "start  restart/w-1");
    lab.power("cut", 4);
    let log: String = log.collect();
    assert_eq!(apply.wait().unwrap().code(), Some(1), "{log}");
    lab.power("mend", 4);
    project.apply();

    // A member whose node is gone for good leaves before a new server joins.
    lab.power("wipe", 3);
    let kubectl = lab.kubectl(&project);
    crate::lab::eventually("the record is gone", || {
        kubectl.run("-n kube-system delete configmap clusterplan-node-cp-3").code == 0
    });
    kubectl.ok("annotate node cp-3 etcd.k3s.cattle.io/node-name- etcd.k3s.cattle.io/node-address-");
    kubectl.ok("label node cp-3 node-role.kubernetes.io/etcd-");
    kubectl.ok("delete node cp-3");
    project.edit("cp-3 =", "cp-4 =");
    project.apply();
    assert_eq!(lab.etcd_members(1), ["cp-1", "cp-2", "cp-4"]);
}
