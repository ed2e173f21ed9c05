//! One list of scenarios gives the same disruptive operations in the lab and in the simulator.

use crate::lab::{Lab, address, eventually};
use crate::support::{Project, node};

#[derive(Clone, Copy)]
enum Event {
    Add(&'static str, usize),
    Remove(&'static str),
    Edit(&'static str, &'static str),
    Stop(&'static str, usize),
    Wipe(&'static str, usize),
    PowerOff(&'static str, usize),
}

use Event::{Add, Edit, PowerOff, Remove, Stop, Wipe};

const SCENARIOS: &[(&[Event], &str)] = &[
    (&[Add("cp-1", 1), Add("w-1", 4)], "init-server/cp-1 join-agent/w-1"),
    (&[Edit("[artifacts]", "tls_sans = [\"a.example.com\"]\n[artifacts]")], "restart/cp-1"),
    (&[Add("cp-2", 2), Add("cp-3", 3)], "join-server/cp-2 join-server/cp-3"),
    (&[Edit("[nodes]", "agent.k3s.debug = true\n[nodes]")], "restart/w-1"),
    (
        &[Stop("cp-1", 1), Stop("cp-2", 2), Stop("cp-3", 3), Stop("w-1", 4)],
        "start/cp-1 start/cp-2 start/cp-3 start/w-1",
    ),
    (
        &[Wipe("cp-1", 1), Wipe("w-1", 4)],
        "delete-node/cp-1 delete-node/w-1 join-agent/w-1 join-server/cp-1 remove-member/cp-1",
    ),
    (&[PowerOff("cp-1", 1), Edit("10.77.0.11", "10.77.0.15")], "delete-node/cp-1 join-server/cp-1 remove-member/cp-1"),
    (&[Edit("10.77.0.14", "10.77.0.16")], "delete-node/w-1 drain/w-1 join-agent/w-1 uninstall/w-1"),
    (
        &[Remove("cp-2"), Remove("cp-3")],
        "delete-node/cp-2 delete-node/cp-3 drain/cp-2 drain/cp-3 remove-member/cp-2 remove-member/cp-3 uninstall/cp-2 uninstall/cp-3",
    ),
];

#[test]
fn the_lab_and_the_simulator_agree() {
    let lab = Lab::up(6);
    let real = lab.project("");
    let simulated = Project::simulated(&real.read("cluster.toml"));
    for (events, expected) in SCENARIOS {
        for &event in *events {
            let simulate = |name, condition| drop(simulated.ok(&format!("sim set {name} {condition}")));
            match event {
                Add(name, host) => real.append(&node(name, &address(host), "")),
                Remove(name) => real.remove(name),
                Edit(from, to) => real.edit(from, to),
                Stop(name, host) => {
                    lab.on(host, "systemctl stop 'k3s*'");
                    simulate(name, "stopped");
                }
                Wipe(name, host) => {
                    lab.power("wipe", host);
                    simulate(name, "wiped");
                }
                PowerOff(name, host) => {
                    lab.power("stop", host);
                    simulate(name, "unreachable");
                }
            }
            simulated.set(&real.read("cluster.toml"));
        }
        // Kubernetes takes most of a minute to notice that a node is gone.
        eventually("nothing is blocked", || real.plan().blocked().is_empty());
        for project in [&simulated, &real] {
            assert_eq!(project.plan().disruptive().join(" "), *expected);
            project.ok("apply --yes --allow-destroy --parallelism 1");
            project.ok("plan --detailed-exitcode");
        }
    }
    assert_eq!(lab.etcd_members(5), ["cp-1"]);
    assert_eq!(simulated.ok("sim show --json").json()["etcd_members"], serde_json::json!(["cp-1"]));
    assert_eq!(lab.kubectl(&real).ready_nodes(), ["cp-1", "w-1"]);
}
