//! Talos's own virtual address, through the real `talosctl`.

use serde_json::json;

use crate::lab::eventually;
use crate::support::Project;
use crate::talos_lab::TalosLab;

fn holders(project: &Project) -> serde_json::Value {
    project.run("status --format json").json()["vip"]["holders"].clone()
}

/// No server left with the address, restarted its API under it, or could take it for its own.
#[track_caller]
fn assert_handed_over(lab: &TalosLab, since: usize) {
    for what in ["vip-abandoned", "vip-held-without-api", "vip-taken-for-own"] {
        assert_eq!(lab.hosts_that(what, since), [""; 0], "{what}");
    }
}

#[test]
fn on_metal3_it_is_the_endpoint_and_outlives_a_restart_a_power_cut_and_a_removal() {
    let lab = TalosLab::up(3, 0);
    let project = lab.on_metal3(3, 0);
    project.edit("endpoint = \"10.88.0.11\"", "vip = \"10.88.0.1\"");
    project.run("plan").exits(1).says("`vip` 10.88.0.1 is in use");
    project.edit("10.88.0.1\"", "10.88.0.10\"");
    project.apply();
    assert!(lab.hosts_that("rebooting", 0).is_empty());
    project.ok("status").says("10.88.0.10 is held by cp-1");
    project.ok("talosconfig").says("10.88.0.11").never_says("10.88.0.10");
    project.write("kubeconfig", project.ok("kubeconfig").says("https://10.88.0.10:6443").stdout);
    let answers = || project.shell("kubectl --kubeconfig kubeconfig get --raw /readyz").code == 0;
    assert!(answers());

    project.edit("[defaults]\n", "[defaults]\nserver.args.apiserver.event-ttl = \"2h\"\n");
    project.apply();
    assert_handed_over(&lab, 0);
    let holder = || lab.hosts_that("vip-taken", 0).pop().unwrap();
    let lost = holder();
    lab.run(&["stop", &lost]).exits(0);
    eventually("another server has the address", || holder() != lost && answers());
    lab.run(&["start", &lost]).exits(0);
    eventually("the cluster is whole", || project.run("status").code == 0);

    let (since, leaving) = (lab.events().len(), holder().replace("bm", "cp"));
    assert_eq!(holders(&project), json!([leaving]));
    project.remove(&leaving);
    project.apply();
    assert_handed_over(&lab, since);
    assert!(answers());

    let file = project.read("cluster.toml");
    project.edit("10.88.0.10", "10.88.0.9");
    project.run("plan").exits(1).says("`endpoint` cannot change");
    project.set(&file.replace("vip =", "endpoint ="));
    project.run("plan").exits(1).says("`vip` cannot leave 10.88.0.10");
    project.set(&file);
    lab.run(&["stop", &holder()]).exits(0);
    project.run("status").exits(1).says("no server in reach holds 10.88.0.10");
}

#[test]
fn beside_another_endpoint_it_is_checked_added_changed_and_removed() {
    let lab = TalosLab::up(0, 2);
    let project = lab.project(
        "secrets.file = \"secrets.yaml\"\n[defaults]\ntalos.disk = \"/dev/sda\"\n[nodes]\n\
         cp-1 = { role = \"server\", host = \"10.88.0.51\" }\n",
    );
    project.shell("talosctl gen secrets").exits(0);
    let file = project.read("cluster.toml").replace("10.88.0.11", "10.88.0.51");
    let set = |vip: &str| project.set(&file.replace("[talos]", &format!("vip = \"{vip}\"\n[talos]")));
    // First in maintenance mode, and then on the running server.
    for _ in 0..2 {
        set("10.88.1.10");
        project.run("plan").exits(1).says("`vip` 10.88.1.10 is outside the networks of its links");
        set("10.88.0.52");
        project.run("plan").exits(1).says("`vip` 10.88.0.52 is in use");
        project.set(&file);
        project.apply();
    }
    let since = lab.events().len();
    for vip in ["10.88.0.10", "10.88.0.9"] {
        set(vip);
        project.apply().says("link: enx525400880033").says(&format!("- {vip}"));
        assert_eq!(holders(&project), json!(["cp-1"]));
    }
    // A lone server keeps it, since no other could take it.
    project.edit("[defaults]\n", "[defaults]\nkubelet.maxPods = 200\n");
    project.apply();
    assert_eq!(lab.hosts_that("vip-resigned", since).len(), 1);
    project.set(&file);
    project.apply();
    assert_eq!(lab.hosts_that("vip-resigned", since).len(), 2);
    assert!(lab.hosts_that("rebooting", since).is_empty());
    assert_handed_over(&lab, since);
}
