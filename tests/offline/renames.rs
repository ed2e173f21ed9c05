//! Renaming a node with `was`, in the simulator.

use serde_json::{Value, json};

use crate::simulator::{restarts, show};
use crate::support::{Project, cluster, node, on_kubeadm, on_talos};

const RENAMED: &str = "web = { was = \"w-1\", ";

#[test]
fn was_renames_a_node_and_moves_it_between_pools_with_no_restart() {
    let file = cluster(1, 0).replace("cp-1 = { ", "cp-1 = { protect = true, ")
        + "[pools.small]\nrole = 'agent'\nlabels.size = 's'\nhosts = ['192.0.2.21']\n";
    for file in [on_kubeadm(&file), on_talos(&file), file] {
        let project = Project::applied(&file);
        project.commit();
        project.edit("cp-1 = { ", "main = { was = 'cp-1', ");
        project.edit("[pools.small]", "[pools.big]");
        project.edit("labels.size = 's'", "");
        project.edit("hosts = ['192.0.2.21']", "hosts.web = { host = '192.0.2.21', was = 'small-192-0-2-21' }");
        let expected = ["rename/main", "rename/web", "update-node/web"];
        assert_eq!(project.plan().ids(), expected);
        let review = project.review("--format json").exits(0).json();
        assert_eq!(review["settings"], json!([]));
        assert_eq!(crate::support::Plan(review).ids(), expected);
        project.ok("plan --out saved").says("rename from cp-1 (it stays cp-1 in Kubernetes)").says("- label size=s");
        project.ok("apply saved");
        project.ok("plan --detailed-exitcode");
        assert_eq!((restarts(&project), &show(&project)["etcd_members"]), (vec![0, 0], &json!(["cp-1"])));

        project.edit("was = 'cp-1', ", "");
        project.run("apply --yes --allow-destroy").exits(1).says("write `node_name = \"cp-1\"`");
        project.edit("main = { ", "main = { node_name = 'cp-1', ");
        project.ok("plan --detailed-exitcode");
        project.edit("protect = true, ", "");
        project.run("destroy --yes --allow-destroy").exits(1).says("main: it is protected");
    }
}

#[test]
fn a_rename_that_cannot_be_made_changes_nothing() {
    let project = Project::applied(&cluster(1, 2));
    let renamed = cluster(1, 2).replace("w-1 = { ", RENAMED);
    let without_w2 = renamed.replace(&node("w-2", "w-2.example.com", ""), "");
    for (file, words) in [
        (renamed.replace("w-1.example.com", "new.example.com"), "rename it at w-1.example.com first"),
        (renamed.replace("w-1.example.com\"", "new\", node_name = 'new'"), "rename it at w-1.example.com first"),
        (renamed.replace("\"w-1\", role = \"agent", "\"w-1\", role = \"server"), "neither its role"),
        (renamed.replace("web = { ", "web = { node_name = 'web', "), "write `node_name = \"w-1\"`"),
        (renamed.replace("was = \"w-1", "was = \"w-9"), "give web `was = \"w-1\"`"),
        (without_w2.replace("web = ", "w-2 = "), "the cluster still has a node w-2"),
    ] {
        project.set(&file);
        assert_eq!(project.plan().ids(), [""; 0], "{file}");
        project.run("plan").exits(1).says(words);
    }
    project.set(&renamed.replace("web = { ", "web = { skip = true, "));
    project.ok("plan --detailed-exitcode");
    project.set(&(cluster(1, 2) + &node("w-3", "w-3", "was = 'w-0'")));
    project.ok("plan").says("there is no node w-0 to rename");

    // Otherwise a node that is down and out of reach would be abandoned.
    project.ok("sim set w-1 stopped");
    project.ok("sim set w-1 unreachable");
    project.set(&renamed.replace("w-1.example.com", "new.example.com"));
    assert_eq!((project.plan().ids(), project.plan().blocked()), (vec![], vec!["w-1", "web"]));
    project.ok("sim set w-1 healthy");
    project.set(&renamed);
    project.ok("sim set cp-1 unreachable");
    project.run("plan").exits(1).says("while the cluster answers");
    project.ok("sim set cp-1 healthy");
    project.ok("sim set w-1 wiped");
    project.run("plan").exits(1).says("which installs it anew");
}

#[test]
fn a_rename_that_was_cut_short_is_finished_with_or_without_was() {
    let kept = cluster(1, 1).replace("w-1 = { ", "w-1 = { protect = true, ");
    for (has_new_record, key) in [(false, "was"), (true, "was"), (false, "node_name"), (true, "node_name")] {
        let project = Project::applied(&kept);
        let records = |model: &mut Value| {
            model["clusters"].as_object_mut().unwrap().values_mut().next().unwrap()["records"].take()
        };
        let mut left = records(&mut project.model());
        project.edit("w-1 = { ", RENAMED);
        project.ok("plan --out saved");
        project.apply();
        // The marker has the new name, and the old record is still there.
        let finished = records(&mut project.model());
        if has_new_record {
            left["web"] = finished["web"].clone();
        }
        project.edit_model(|model| {
            model["clusters"].as_object_mut().unwrap().values_mut().next().unwrap()["records"] = left
        });

        project.edit("was", key);
        project.edit("web = { ", "web = { skip = true, ");
        project.ok("plan --detailed-exitcode");
        project.edit("skip = true, ", "");
        assert_eq!(project.plan().ids(), ["rename/web"]);
        project.ok(if key == "was" { "apply saved" } else { "apply --yes" });
        assert_eq!(records(&mut project.model()), finished);
    }
}

#[test]
fn a_renamed_node_survives_an_older_snapshot_and_keeps_its_kubernetes_name_on_another_host() {
    let project = Project::applied(&cluster(3, 1));
    let snapshot = project.ok("snapshot save").stdout;
    project.edit("w-1 = { ", RENAMED);
    project.edit("cp-3 = { ", "third = { was = 'cp-3', ");
    project.apply();
    project.ok("sim set third wiped");
    project.ok(&format!("snapshot restore {} --yes --allow-destroy", snapshot.trim()));
    assert_eq!(project.plan().ids(), ["rename/third", "rename/web"]);
    project.apply();

    project.edit("w-1.example.com", "new.example.com");
    assert!(project.plan().ids().contains(&"join-agent/web"));
    project.edit("was = \"w-1\", ", "");
    project.run("plan").exits(1).says("write `node_name = \"w-1\"`");
}

#[test]
fn a_rename_goes_with_other_edits_and_hides_none() {
    let project = Project::applied(&cluster(1, 2).replace("w-1 = { ", "w-1 = { protect = true, "));
    project.commit();
    project.edit("w-1 = { protect = true, ", &format!("{RENAMED}ssh.key = 'other', "));
    project.edit("[defaults]", "[defaults]\nagent.k3s.debug = true");
    project.review("").says("nodes.web.ssh.key").says("the node may be removed or wiped");
    project.run("plan --replace web").exits(1).says("it is protected");
    assert!(project.plan().orders("rename/web", "restart/web"));
    assert!(!project.ok("plan --only w-2").stdout.contains("rename"));
    project.ok("plan --out saved");
    project.edit("was = ", "node_name = ");
    project.run("apply saved").exits(1).says("the cluster file has changed, for web");
    project.edit("node_name = ", "was = ");
    project.ok("apply --yes --only web");
    assert_eq!(project.plan().disruptive(), ["restart/w-2"]);
}
