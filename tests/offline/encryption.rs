//! Turning on the encryption of Secrets, and rotating their key.

use crate::kubeadm::kubeadm;
use crate::support::{Project, cluster, node};

pub const ON: &str = "api.secrets_encryption = true\n";

fn with_key(key: u32, servers: usize) -> String {
    format!("{ON}api.secrets_key = {key}\n{}", kubeadm(servers, 1))
}

fn rounds(kinds: &[&str]) -> Vec<String> {
    let round = |kind: &&str| match *kind {
        "snapshot" | "rewrite-secrets" => vec![format!("{kind}/etcd")],
        _ => (1..=3).map(|server| format!("{kind}/cp-{server}")).collect(),
    };
    kinds.iter().flat_map(round).collect()
}

fn rotating() -> Project {
    let project = Project::applied(&with_key(1, 3));
    project.set(&with_key(2, 3));
    project
}

#[test]
fn it_is_turned_on_after_a_snapshot_and_never_off() {
    let project = Project::applied(&kubeadm(3, 1));
    project.set(&format!("{ON}{}", kubeadm(3, 1)));
    let plan = project.plan();
    let mut ids = plan.ids();
    assert!(ids.windows(2).all(|pair| plan.orders(pair[0], pair[1])));
    ids[1..4].sort();
    assert_eq!(ids, rounds(&["snapshot", "restart", "add-key", "use-key", "rewrite-secrets", "retire-keys"]));
    project.apply();
    project.set(&kubeadm(3, 1));
    project.run("plan").exits(1).says("`secrets_encryption` cannot change from true");
}

#[test]
fn a_rotation_that_fails_at_any_step_goes_on_or_back() {
    let all = rounds(&["snapshot", "add-key", "use-key", "rewrite-secrets", "retire-keys"]);
    assert_eq!(rotating().plan().ids(), all);
    for (failing, then) in all.iter().zip([2, 1, 3].into_iter().cycle()) {
        let project = rotating();
        project.ok(&format!("sim fail {failing}"));
        project.run("apply --yes").exits(1);
        project.ok(&format!("sim set {} healthy", failing.split_once('/').unwrap().1));
        let done: Vec<_> = all.iter().take_while(|id| *id != failing).filter(|id| !id.ends_with("etcd")).collect();
        assert!(project.plan().ids().iter().all(|id| !done.iter().any(|done| *done == id)), "{failing}");
        project.set(&with_key(then, 3));
        project.apply();
    }
}

#[test]
fn a_file_without_a_number_keeps_the_key_and_a_new_server_gets_it() {
    let project = Project::applied(&with_key(4, 1));
    project.edit("api.secrets_key = 4", "");
    project.ok("plan --detailed-exitcode");
    project.append(&node("cp-2", "cp-2.example.com", ""));
    assert!(!project.plan().ids().iter().any(|id| id.contains("-key")));
    project.apply();
    project.set(&with_key(4, 2));
    project.ok("plan --detailed-exitcode");
}

#[test]
fn a_rotation_waits_for_every_server() {
    let changes_keys = |project: &Project| project.plan().ids().iter().any(|id| id.contains("-key"));
    let project = rotating();
    project.ok("plan --only cp-1").says("only by an apply without --only").never_says("API server");
    project.ok("sim set cp-2 unreachable");
    project.run("plan").exits(1).says("once every server is up and in reach, and cp-2 is not");
    assert!(!changes_keys(&project));

    project.ok("sim set cp-2 healthy");
    project.append(&node("cp-4", "cp-4.example.com", ""));
    assert!(!changes_keys(&project));
    project.apply().says("use-key/cp-4");
}

#[test]
fn what_cannot_be_is_refused_with_a_way_out() {
    for (file, words) in [
        (with_key(0, 1), "counts from 1"),
        (with_key(2, 1).replace(ON, ""), "set `secrets_encryption = true`"),
        (format!("{ON}api.secrets_key = 2\n{}", cluster(1, 0)), "docs.k3s.io/cli/secrets-encrypt"),
    ] {
        Project::new(&file).run("validate").exits(1).says(words);
    }
    let project = Project::applied(&cluster(1, 0));
    project.set(&format!("{ON}{}", cluster(1, 0)));
    project.run("plan").exits(1).says("cannot change").says("docs.k3s.io/cli/secrets-encrypt");
}
