//! A blocked plan has a way out, and following it converges.

use serde_json::Value;

use crate::support::{Project, cluster, node};

const APPLY: &str = "apply --yes --allow-destroy";

fn nodes(project: &Project) -> Value {
    project.ok("sim show --json").json()["nodes"].take()
}

#[test]
fn a_node_leaves_or_moves_after_another_has_taken_its_host() {
    let heir = cluster(1, 0) + &node("w-2", "w-1.example.com", "");
    let moved = heir.clone() + &node("w-1", "spare", "");
    for (file, failing, is_kept) in [(heir, "delete-record/w-1", false), (moved, "join-agent/w-1", true)] {
        let project = Project::applied(&cluster(1, 1));
        project.ok("sim set w-1 wiped");
        project.set(&file);
        project.ok(&format!("sim fail {failing}"));
        project.run(APPLY).exits(1);
        assert_eq!(nodes(&project)["w-2"]["running"], true);
        project.ok("sim set w-1 healthy");
        project.apply();
        let nodes = nodes(&project);
        assert_eq!((nodes["w-1"]["running"] == true, &nodes["w-2"]["running"]), (is_kept, &Value::Bool(true)));
    }
}

#[test]
fn protection_can_be_lifted_from_nodes_whose_cluster_is_lost() {
    for (servers, lost, protected) in [(1, "cp-1", "w-1"), (2, "cp-2", "cp-1")] {
        let plain = cluster(servers, 1);
        let key = format!("{protected} = {{ ");
        let project = Project::applied(&plain.replace(&key, &format!("{key}protect = true, ")));
        project.ok(&format!("sim set {lost} wiped"));
        project.set(&plain);
        project.commit();
        project.run("destroy --yes --allow-destroy").exits(1);
        assert_eq!(project.plan().ids(), [format!("update-node/{protected}")]);
        project.run("apply --yes").exits(1).never_says("failed");
        project.ok("destroy --yes --allow-destroy");
        project.apply();
    }
}

#[test]
fn a_stopped_server_that_left_the_file_or_its_host_is_asked_back_before_a_restore() {
    let mut causes = Vec::new();
    for (servers, edited) in [(2, cluster(1, 1)), (1, cluster(1, 1).replace("cp-1.example.com", "spare"))] {
        let project = Project::applied(&cluster(servers, 1));
        project.ok(&format!("sim set cp-{servers} stopped"));
        project.set(&edited);
        // The second plan is a fresh clone's.
        for _ in 0..2 {
            causes.push(project.plan().0["blocked"][0]["cause"].as_str().unwrap().to_owned());
            project.shell("rm .clusterplan/simulator.sqlite*").exits(0);
        }
        project.set(&cluster(servers, 1));
        project.apply();
    }
    insta::assert_snapshot!(causes.join("\n"));
}
