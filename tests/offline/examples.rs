//! Each cluster in `examples/` is valid, and the simulator builds it with nothing left to plan.

use std::fs;

use crate::support::{Project, repository};

/// Applies a copy of the example, whose first plan must have these operations.
#[track_caller]
fn build(example: &str, operations: &[&str]) {
    let project = Project::simulated("");
    for entry in fs::read_dir(repository().join("examples").join(example)).unwrap() {
        let path = entry.unwrap().path();
        // Trying an example in place leaves a folder of state.
        if path.is_file() {
            project.write(path.file_name().unwrap().to_str().unwrap(), fs::read(&path).unwrap());
        }
    }
    project.ok("validate");
    let plan = project.plan();
    let ids = plan.ids();
    for operation in operations {
        assert!(ids.contains(operation), "no {operation} in {ids:?}");
    }
    project.apply();
}

#[test]
fn the_homelab_on_proxmox_is_built() {
    build("proxmox-homelab", &["create-machine/cp-3", "join-agent/workers-3", "apply-stack/flux-sync"]);
}

#[test]
fn kubeadm_in_an_air_gap_is_built() {
    build("kubeadm-air-gap", &["update-proxy/cp-3", "join-agent/workers-192-0-2-22", "apply-stack/cert-manager"]);
}

#[test]
fn talos_on_metal3_is_built() {
    build("talos-metal3", &["create-machine/cp-3", "join-agent/workers-4"]);
}
