//! What users stored with an earlier release still opens. The host marker and the cluster's record are
//! opened by the providers' own tests.

use clusterplan_engine::observed::{Applications, Foreign, Machine};
use clusterplan_engine::types::machine::MachineStatus;
use clusterplan_engine::types::names::ServerPart;

use crate::support::{Project, repository};

fn sample(version: u32) -> Project {
    let project = Project::new("");
    project.shell(&format!("cp -R '{}/fixtures/formats/{version}/.' .", repository().display())).exits(0);
    project
}

#[test]
fn a_state_database_plans_no_change() {
    let project = sample(1);
    project.ok("plan --state state.db --no-refresh --detailed-exitcode").says("1 server, 1 agent");
    project.remove("keep_awake");
    project.ok("plan --state state.db --no-refresh").says("undo `keep-awake`");
    for (file, version) in [("state.db", 2), ("state.db.v1.backup", 1)] {
        let database = rusqlite::Connection::open(project.path(file)).unwrap();
        let number = |query| database.query_one(query, [], |row| row.get::<_, u32>(0)).unwrap();
        assert_eq!((number("PRAGMA user_version"), number("SELECT count(*) FROM journal")), (version, 9));
    }
}

#[test]
fn a_state_database_with_a_row_for_each_host_plans_no_change() {
    let project = sample(8);
    project.ok("plan --state state.db --no-refresh --detailed-exitcode").says("1 server, 1 agent");
    project.remove("keep_awake");
    project.ok("plan --state state.db --no-refresh").says("undo `keep-awake`");
}

#[test]
fn a_saved_plan_shows_and_runs() {
    let project = sample(1);
    project.ok("show saved-plan.json").says("2 to add");
    project.ok("apply saved-plan.json --simulate");
}

#[test]
fn a_saved_plan_runs_on_a_simulator_whose_objects_were_masked_otherwise() {
    let project = sample(1);
    project.shell("cp diffs/after/* .; cp -R diffs/state .clusterplan").exits(0);
    project.ok("apply saved-plan.json --simulate").says("replicas").never_says("key: after").never_says("key: before");
}

#[test]
fn a_saved_plan_runs_although_its_diffs_were_masked_otherwise() {
    let project = sample(1);
    project.shell("cp diffs/before/* .").exits(0);
    project.ok("apply --yes --simulate");
    project.shell("cp diffs/after/* .").exits(0);
    project.ok("show saved-plan.json").says("replicas: (hidden)").says("key: after");
    project.ok("apply saved-plan.json --simulate").says("replicas: 2").never_says("key: after");
}

#[test]
fn the_pods_of_an_observation_open_whole() {
    let stored: serde_json::Value = serde_json::from_str(&sample(4).read("applications.json")).unwrap();
    let applications: Applications = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(serde_json::json!(applications), stored);
}

#[test]
fn a_machines_disks_and_a_strangers_half_of_a_server_open_whole() {
    let project = sample(6);
    let stored = |name| serde_json::from_str::<serde_json::Value>(&project.read(name)).unwrap();
    let status: MachineStatus = serde_json::from_value(stored("machine-status.json")).unwrap();
    assert_eq!((status.disks.len(), serde_json::json!(status)), (2, stored("machine-status.json")));
    let foreign: Foreign = serde_json::from_value(stored("foreign.json")).unwrap();
    assert_eq!((foreign.only, serde_json::json!(foreign)), (Some(ServerPart::Etcd), stored("foreign.json")));
}

#[test]
fn a_saved_plan_with_a_rename_and_an_estimate_shows_and_runs() {
    let project = sample(5);
    project.ok("show saved-plan.json").says("rename from w-1").says("about 3 seconds");
    project.ok("apply --yes --simulate -f before.toml");
    project.ok("apply saved-plan.json --simulate").says("rename/web");
}

#[test]
fn a_machines_volumes_open_whole() {
    let stored: serde_json::Value = serde_json::from_str(&sample(7).read("machine.json")).unwrap();
    let machine: Machine = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!((machine.volumes.len(), serde_json::json!(machine)), (1, stored));
}
