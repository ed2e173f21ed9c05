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
