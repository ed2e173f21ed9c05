//! What goes on while clusterplan waits, and what ends a wait early.

use std::process::Stdio;

use crate::lab::{Lab, address, eventually};
use crate::support::node;

#[test]
fn a_slow_secret_costs_a_watcher_no_lease_and_a_refusal_ends_a_wait() {
    let lab = Lab::up(1);
    let secret = r#"{ command = ["sh", "-c", "while [ -e hold ]; do touch held; sleep 1; done; echo word"] }"#;
    let registry = format!("[registries.\"r.example.com\"]\nusername = \"me\"\npassword = {secret}\n");
    let project = lab.project(&(node("cp-1", &address(1), "") + &registry));
    project.apply();

    let kubectl = lab.kubectl(&project);
    let renewal = || kubectl.run("-n kube-system get lease clusterplan-watch -o jsonpath={.spec.renewTime}").stdout;
    let mut watcher = project.command("watch --interval 2s").stdout(Stdio::null()).spawn().unwrap();
    eventually("it leads", || !renewal().is_empty());
    project.write("hold", "");
    eventually("the command blocks", || project.path("held").exists());
    for _ in 0..2 {
        let former = renewal();
        eventually("the Lease is renewed", || ![former.as_str(), ""].contains(&renewal().as_str()));
    }
    std::fs::remove_file(project.path("hold")).unwrap();
    project.shell(&format!("kill {}", watcher.id())).exits(0);
    assert!(watcher.wait().unwrap().success());

    project.write("keys.sh", "rm /etc/ssh/ssh_host_*; ssh-keygen -A");
    project.run("apply --yes --reboot --run keys.sh").exits(1).says("has changed").never_says("timed out");
}
