//! One apply at a time, from any folder or machine.

use std::io::Write;
use std::process::Stdio;

use crate::kills::run_until;
use crate::lab::{Lab, address, eventually};
use crate::support::{BINARY, Project, Ran, node};

#[test]
fn of_two_applies_one_runs_and_a_silent_holder_is_shut_out() {
    let lab = Lab::up(2);
    let project = lab.project(&(node("cp-1", &address(1), "") + &node("w-1", &address(2), "")));
    let other = project.fresh_clone();
    let spawn = |project: &Project| {
        project.command("apply --yes").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let mut runs =
        [spawn(&project), spawn(&other)].map(|child| (child.id(), Ran::from(child.wait_with_output().unwrap())));
    runs.sort_by_key(|(_, ran)| ran.code);
    let [(winner, won), (_, lost)] = runs;
    won.exits(0);
    lost.exits(1).says(&format!("locked by `apply` (pid {winner}), which tester@"));

    let plain = project.read("cluster.toml");
    project.edit("[defaults]\n", "[rollout]\ncheck = \"yes\"\n[defaults]\nagent.k3s.debug = true\n");
    project.run("apply --yes").exits(1).says("`rollout.check`: printed more than 16 MiB").never_says("start  restart");
    project.set(&plain);

    // The check holds the first apply just before a restart, and then its process freezes.
    let check = "[rollout]\ncheck = \"test -e go && test $CLUSTERPLAN_NODE = w-1 && grep -q 127.0.0.1 $KUBECONFIG\"\n";
    project.edit("[defaults]\n", &format!("{check}[defaults]\nagent.k3s.debug = true\n"));
    let before = lab.invocation(2);
    let (mut frozen, log) = run_until(&project, "apply --yes", "waiting for `rollout.check`");
    project.shell(&format!("kill -STOP {}", frozen.id())).exits(0);
    other.run("apply --yes").exits(1).says("locked by");
    eventually("the lock frees itself", || other.run("apply --yes").code == 0);

    project.write("go", "");
    project.shell(&format!("kill -CONT {}", frozen.id())).exits(0);
    let log: String = log.collect();
    let status = frozen.wait().unwrap();
    assert!(status.code() == Some(1) && log.contains("lock was lost"), "{status}: {log}");
    assert_eq!(lab.invocation(2), before);

    // What a dead holder began ends before the next one looks.
    project
        .write("slow.sh", "touch /root/begun; until [ -e /root/go ]; do sleep 0.2; done; sleep 4; touch /root/ended");
    let (mut killed, _log) =
        run_until(&project, "apply --yes --reboot=needed --run slow.sh --only w-1", "start  run-script/w-1");
    eventually("the script has begun", || lab.on(2, "ls /root").contains("begun"));
    killed.kill().unwrap();
    killed.wait().unwrap();
    lab.on(2, "touch /root/go");
    project.ok("apply --yes").says("uncordon/w-1");
    assert!(lab.on(2, "ls /root").contains("ended"));
}

#[test]
fn of_two_clones_that_reach_different_servers_only_the_one_with_most_disrupts() {
    let lab = Lab::up(3);
    let project = lab.project(&(1..=3).map(|host| node(&format!("cp-{host}"), &address(host), "")).collect::<String>());
    project.apply();

    let fence = || lab.on(2, "cat /run/clusterplan/fence");
    let (ours, other_cluster) = (fence(), project.fresh_clone());
    other_cluster.edit("name = \"lab\"", "name = \"other\"");
    other_cluster.run("apply --yes").exits(1);
    assert_eq!(fence(), ours);

    let invocations = || [1, 2, 3].map(|host| lab.invocation(host));
    let before = invocations();
    project.edit("[nodes]", "k3s.debug = true\n[nodes]");
    let (minority, majority) = (lab.clone_cut_off_from(&[2, 3], &project), lab.clone_cut_off_from(&[1], &project));
    let (mut waiting, _log) = run_until(&minority, "apply --yes", "the lock on only 1 of etcd's 3 servers");
    majority.run("apply --yes").exits(1);
    waiting.kill().and(waiting.wait()).unwrap();
    let restarted: Vec<bool> = invocations().iter().zip(before).map(|(now, before)| *now != before).collect();
    assert_eq!(restarted, [false, true, true]);

    // Servers that have left the file still vote, so they are locked too.
    project.remove("cp-1");
    project.remove("cp-3");
    project.apply();
    assert_eq!(lab.etcd_members(2), ["cp-2"]);
}

#[test]
fn a_server_that_joins_by_itself_after_it_was_observed_counts_as_locked() {
    let lab = Lab::up(2);
    let project = lab.project(&node("cp-1", &address(1), ""));
    project.apply();
    lab.on(2, "mkdir /etc/systemd/system/k3s.service.d; touch /run/hold
        printf '[Service]\\nExecStartPre=/bin/sh -c \"! test -e /run/hold\"\\n' >/etc/systemd/system/k3s.service.d/hold.conf");
    project.append(&node("cp-2", &address(2), ""));
    let (mut killed, _log) = run_until(&project, "apply --yes", "join-server/cp-2: starting");
    eventually("the service is being tried", || lab.on(2, "systemctl is-active k3s || true") == "activating");
    killed.kill().and(killed.wait()).unwrap();

    // The question parts the observation from the work.
    let mut asking = project.program("script");
    asking.args(["-qefc", &format!("'{BINARY}' apply"), "terminal"]).stdin(Stdio::piped()).stdout(Stdio::null());
    project.write("terminal", "");
    let mut apply = asking.spawn().unwrap();
    eventually("it asks", || project.read("terminal").contains("Type yes"));
    lab.on(2, "rm /run/hold");
    eventually("cp-2 has joined", || lab.on(2, "systemctl is-active k3s || true") == "active");
    apply.stdin.as_mut().unwrap().write_all(b"yes\n").unwrap();
    assert!(apply.wait().unwrap().success(), "{}", project.read("terminal"));
    assert_eq!(lab.etcd_members(1), ["cp-1", "cp-2"]);
}
