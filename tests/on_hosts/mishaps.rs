//! A host that hangs or has no room gives a clear error, and is left as it was.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::kills::run_until;
use crate::lab::{Lab, address, eventually};
use crate::support::node;

#[test]
fn a_host_that_hangs_after_the_login_is_unknown() {
    let lab = Lab::up(2);
    lab.on(1, "chsh -s /bin/bash lab; echo 'sleep 999' >~lab/.bashrc");
    lab.on(2, "printf '#!/bin/sh\\nsleep 999\\n' >/usr/local/bin/sha256sum; chmod +x /usr/local/bin/sha256sum");
    let project = lab.project(&(node("cp-1", &address(1), "") + &node("w-1", &address(2), "")));
    let ran = project.run("plan").exits(1).says("0 to add");
    ran.says("cp-1: the shell of lab does not start").says("w-1: the host did not finish within 60 s");
}

#[test]
fn an_upload_to_a_full_disk_leaves_no_part_of_a_release() {
    let lab = Lab::up(1);
    lab.on(1, "mkdir /var/lib/clusterplan; mount -t tmpfs -o size=16k small /var/lib/clusterplan");
    let project = lab.project(&node("cp-1", &address(1), ""));
    project.run("apply --yes").exits(1).says("cannot store k3s; is the host's disk full?");
    assert_eq!(lab.on(1, "ls /var/lib/clusterplan/releases /usr/local/bin | grep -e k3s -e partial || true"), "");
    assert_eq!(project.plan().ids(), ["stage-binary/cp-1", "init-server/cp-1"]);
}

#[test]
fn a_snapshot_that_k3s_did_not_save_or_upload_is_an_error() {
    let lab = Lab::up(1);
    let s3 = "[snapshots]\ns3 = { endpoint = \"http://10.77.0.1:8000\", bucket = \"snapshots\", folder = \"read-only\", \
              access_key = { env = \"ID\" }, secret_key = { env = \"KEY\" } }\n";
    let mut project = lab.project(&(node("cp-1", &address(1), "k3s.etcd-snapshot-dir = \"/srv/backups/etcd\"") + s3));
    project.environment.extend([("ID".into(), "lab".into()), ("KEY".into(), "lab-secret".into())]);
    project.apply();
    assert_eq!(lab.on(1, "ls /srv/backups/etcd"), "");

    let ran = project.run("snapshot save").exits(1);
    let local = lab.on(1, "ls /srv/backups/etcd");
    assert!(local.starts_with("on-demand-") && ran.stderr.contains(&local) && ran.stdout.is_empty(), "{ran:?}");

    lab.on(1, "mount -t tmpfs -o size=16k small /srv/backups/etcd; touch /srv/backups/etcd/on-demand-cp-1-1");
    project.run("snapshot save").exits(1).says("/srv/backups/etcd").never_says("on-demand-cp-1-1");
}

#[test]
fn a_nodes_log_is_shown_and_followed_without_secrets() {
    let lab = Lab::up(1);
    let project = lab.project(&node("cp-1", &address(1), ""));
    project.run("logs cp-2").exits(1).says("did you mean cp-1?");
    let write = |text: &str| lab.on(1, &format!("systemd-run --wait --unit k3s-agent printf '{text}\\n'"));
    write("first password=MARKER-1234 \\033[2J");
    eventually("the line is shown", || {
        project.ok("logs CP-1").never_says("MARKER").never_says("\x1b").stdout.contains("first")
    });

    let mut follower = project.command("logs cp-1 --follow").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("first")));
    write("second");
    assert!(lines.any(|line| line.ends_with(": second")));
    follower.kill().and(follower.wait()).unwrap();
    eventually("nothing is left on the host", || lab.on(1, "pgrep -x journalctl || true").is_empty());
}

#[test]
fn an_install_waits_for_each_of_apts_locks_and_names_its_holder() {
    let lab = Lab::up(1);
    // A host that has just booted has no lists yet, and updates them.
    lab.on(1, "rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin");
    let hold = "import fcntl, sys, time; fcntl.lockf(lock := open(sys.argv[1], \"w\"), fcntl.LOCK_EX); time.sleep(999)";
    for (lock, package) in [
        ("/var/lib/apt/lists/lock", "socat"),
        ("/var/cache/apt/archives/lock", "conntrack"),
        ("/var/lib/dpkg/lock-frontend", "ufw"),
    ] {
        lab.on(1, &format!("systemd-run --unit holder python3 -c '{hold}' {lock}"));
        let holder = lab.on(1, "systemctl show holder -p MainPID --value");
        eventually("the lock is held", || lab.on(1, "lslocks -o PID -n").split_whitespace().any(|pid| pid == holder));
        let project = lab.project(&node("cp-1", &address(1), &format!("packages = [\"{package}\"]")));
        let (mut apply, log) = run_until(&project, "apply --yes", &format!("{lock}. It is held by process {holder}"));
        lab.on(1, "systemctl stop holder");
        let log: Vec<_> = log.collect();
        assert!(apply.wait().unwrap().success(), "{log:#?}");
        lab.on(1, &format!("dpkg -s {package}"));
    }
}
