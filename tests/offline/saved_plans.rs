//! `apply FILE` runs what was reviewed, or nothing.

use serde_json::{Value, json};

use crate::support::{Project, cluster, node};

/// A saved plan that restarts three servers, adds an agent and removes another.
fn reviewed() -> Project {
    let project = Project::applied(&cluster(3, 2));
    project
        .set(&(cluster(3, 1).replace("[defaults]", "disable = [\"traefik\"]\n[defaults]") + &node("w-3", "w-3", "")));
    project.ok("plan --out saved");
    project
}

#[track_caller]
fn refuses(project: &Project, words: &str) {
    let before = project.read(".clusterplan/simulator.json");
    project.run("apply saved --allow-destroy").exits(1).says(words);
    assert_eq!(project.read(".clusterplan/simulator.json"), before);
}

fn tamper(project: &Project, change: impl FnOnce(&mut Vec<Value>)) {
    let mut saved: Value = serde_json::from_str(&project.read("saved")).unwrap();
    change(saved["plan"]["operations"].as_array_mut().unwrap());
    project.write("saved", saved.to_string());
}

#[test]
fn it_shows_as_it_was_planned_and_runs_once() {
    let project = reviewed();
    for format in ["text", "json", "markdown"] {
        assert_eq!(
            project.ok(&format!("show saved --format {format}")).stdout,
            project.ok(&format!("plan --format {format}")).stdout
        );
    }
    project.run("apply saved").exits(1).says("--allow-destroy");
    project.shell("rm .clusterplan/simulator.sqlite*").exits(0);
    project.edit("[defaults]", "# A comment changes nothing.\n[defaults]\nssh.key = \"another/operators/key\"");
    project.ok("apply saved --allow-destroy");
    project.ok("plan --detailed-exitcode");
    refuses(&project, "already been applied");
}

#[test]
fn the_very_first_plan_runs_once_too() {
    let project = Project::simulated(&cluster(3, 1));
    project.ok("plan --out saved");
    project.ok("apply saved");
    refuses(&project, "already been applied");
}

#[test]
fn it_resumes_after_a_failure_of_any_operation() {
    for id in reviewed().plan().ids() {
        let project = reviewed();
        project.ok(&format!("sim fail {id}"));
        project.run("apply saved --allow-destroy").exits(1).says(&format!("failed: {id}"));
        project.ok(&format!("sim set {} healthy", id.split_once('/').unwrap().1));
        project.ok("apply saved --allow-destroy");
        project.ok("plan --detailed-exitcode");
    }
}

#[test]
fn a_new_leader_does_not_make_it_stale() {
    let project = reviewed();
    project.edit_model(|model| {
        model["clusters"]
            .as_object_mut()
            .unwrap()
            .values_mut()
            .for_each(|cluster| cluster["members"].as_array_mut().unwrap().rotate_left(1));
    });
    assert!(project.plan().orders("restart/cp-1", "restart/cp-2"));
    project.ok("apply saved --allow-destroy").says("cp-2, cp-3, cp-1 restart");
}

#[test]
fn it_says_what_differs() {
    for (command, words) in [
        ("sim set w-1 stopped", "w-1: its service is stopped"),
        ("sim set cp-2 stopped", "cp-2: its service is stopped"),
        ("sim set w-1 unreachable", "w-1: w-1.example.com is unreachable"),
        ("sim set w-2 unreachable", "w-2: delete-node/w-2 would"),
        ("sim set w-3 wiped", "w-3: stage-binary/w-3 would run on another machine"),
        ("destroy --yes --allow-destroy", "another cluster"),
    ] {
        let project = reviewed();
        project.ok(command);
        refuses(&project, words);
    }
    for (from, to, words) in [
        ("traefik", "servicelb", "cluster file has changed"),
        ("[defaults]", "[artifacts]\nmirror = \"http://example.com\"\n[defaults]", "cluster file has changed"),
        ("w-3\" }", "w-3\", zone = \"a\" }", "changed, for w-3"),
        ("\"shop\"", "\"other\"", "another cluster"),
    ] {
        let project = reviewed();
        project.edit(from, to);
        refuses(&project, words);
    }
}

#[test]
fn an_altered_file_is_refused() {
    let project = reviewed();
    tamper(&project, |operations| operations.iter_mut().for_each(|operation| operation["after"] = json!([])));
    refuses(&project, "breaks a safety rule");
    tamper(&project, |operations| operations.retain(|operation| operation["id"] != "uninstall/w-2"));
    refuses(&project, "uninstall/w-2 is needed now, and was not reviewed");
    project.write("saved", "{\"saved_plan_version\": 2}");
    refuses(&project, "a newer clusterplan");
    project.write("saved", project.ok("plan --format json").stdout);
    refuses(&project, "not a saved plan");
}

#[test]
fn a_simulated_plan_never_runs_on_real_machines() {
    let mut project = reviewed();
    project.flags.clear();
    refuses(&project, "only with --simulate");
}

#[test]
fn a_plan_that_only_starts_the_cluster_does_not_pass_for_the_whole_edit() {
    let project = Project::applied(&cluster(1, 1));
    project.remove("w-1");
    project.ok("sim set cp-1 stopped");
    project.ok("plan --out saved --format markdown").says("**incomplete**");
    project.run("apply saved").exits(1).says("plan and review again");
    project.ok("sim set cp-1 stopped");
    project.run("apply --yes").exits(1).says("done   start/cp-1").says("--allow-destroy");
}

#[test]
fn saving_overwrites_only_a_saved_plan() {
    let project = reviewed();
    project.ok("plan --out saved");
    project.run("plan --out cluster.toml").exits(1).says("not a saved plan");
    project.ok("validate");
}
