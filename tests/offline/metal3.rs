//! Talos's machines, from Metal3 and from plugins, where no management cluster is asked.

use clusterplan_engine::report::NodeChange;

use crate::plugins::plugin;
use crate::support::{Project, repository};
use crate::talos::example;

#[test]
fn a_dead_machine_is_remedied() {
    let project = Project::applied(&(example() + "[remediation]\nafter = \"10m\"\n"));
    project.ok("sim set workers-1 unreachable");
    project.apply().says("forced by `[remediation]`").says("delete-machine/workers-1");
}

#[test]
fn a_plan_that_saw_no_spare_host_counts_on_none() {
    let project = Project::applied(&example().replace("metal3.host = \"rack-a-1\"", "metal3.selector.rack = \"a\""));
    project.ok("plan --replace cp-1").says("delete the machine").never_says("surge-server");
}

#[test]
fn a_plugin_that_takes_no_boot_data_is_refused_once_it_is_asked() {
    let project = plugin("echo '{\"machines\": []}'");
    project.set(&(example() + "[nodes.box]\nrole = \"agent\"\nprovider = \"acme\"\n"));
    project.ok("validate");
    project.run("plan").exits(1).says("clusterplan-provider-acme takes no boot data");
}

#[test]
fn the_disks_of_a_saved_plan_open_whole() {
    let text = std::fs::read_to_string(repository().join("fixtures/formats/metal3/node-change.json")).unwrap();
    let stored: serde_json::Value = serde_json::from_str(&text).unwrap();
    let change: NodeChange = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(serde_json::json!(change)["overwrites"], stored["overwrites"]);
}
