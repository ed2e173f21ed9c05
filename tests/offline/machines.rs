//! Lima VMs, pools and host settings, in the simulator.

use crate::support::{Project, VERSION, cluster, node};

fn vms(rest: &str) -> String {
    format!(
        "[cluster]\nname = \"shop\"\nversion = \"{VERSION}\"\n[defaults]\nprovider = \"lima\"\n[pools.cp]\nrole = \"server\"\ncount = 3\n{rest}"
    )
}

fn pool(count: usize) -> String {
    vms(&format!("[pools.vm]\nrole = \"agent\"\ncount = {count}\nzones = [\"a\", \"b\"]\n"))
}

/// The pool's members, each with its zone.
fn members(project: &Project) -> String {
    let model = project.model();
    let nodes = model["clusters"].as_object().unwrap().values().next().unwrap()["nodes"].as_object().unwrap();
    let members = nodes
        .iter()
        .map(|(name, node)| (name, &node[1]["labels"]))
        .filter(|(_, labels)| labels["clusterplan/pool"] == "vm");
    members
        .map(|(name, labels)| format!("{}{}", &name[3..], labels["topology.kubernetes.io/zone"].as_str().unwrap()))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn the_lima_starter_applies_as_it_is() {
    let project = Project::simulated("");
    project.ok("init --lima -f mac/cluster.toml");
    project.set(&project.read("mac/cluster.toml"));
    assert!(project.plan().orders("create-machine/workers-2", "join-agent/workers-2"));
    project.apply().says("3 to add").never_says("Warnings");
    project.ok("destroy --yes --allow-destroy").says("delete the machine").says("3 to remove");
    project.ok("plan").says("3 to add");
}

#[test]
fn a_pool_grows_into_the_emptiest_zone_and_shrinks_by_health_first() {
    let project = Project::applied(&pool(5));
    assert_eq!(members(&project), "1a 2b 3a 4b 5a");
    project.ok("sim set vm-2 stopped");
    project.set(&pool(3));
    project.run("apply --yes").exits(1).says("--allow-destroy");
    project.apply();
    assert_eq!(members(&project), "1a 3a 4b", "the unhealthy one, and then one of the fullest zone");
    project.set(&pool(5));
    project.apply().says("2 to add, 0 to change");
    assert_eq!(members(&project), "1a 2b 3a 4b 5a");

    // A rollout that stopped short leaves one member outdated.
    project.append("lima.cpus = 3\n");
    project.ok("sim fail drain/vm-4");
    project.run("apply --yes").exits(1);
    project.ok("sim set vm-4 healthy");
    project.edit("count = 5", "count = 4");
    project.apply().says("0 to add, 0 to change, 1 to remove");
    assert_eq!(members(&project), "1a 2b 3a 5a");
}

#[test]
fn a_resize_rolls_within_the_limits() {
    let project = Project::applied(&pool(2));
    project.edit("[defaults]", "[defaults]\nlima = { memory = \"4096 MB\", disk = \"30G\" }");
    project.ok("plan --detailed-exitcode").says("this machine holds 3 of the 3 servers");
    project.edit("4096 MB", "8GiB");
    let plan = project.plan();
    assert!(
        plan.orders("uncordon/cp-2", "drain/cp-3")
            && plan.orders("drain/vm-1", "update-machine/vm-1")
            && plan.orders("uncordon/vm-1", "drain/vm-2")
    );
    project.apply().says("+ memory: 8192MiB").says("2 of 3 servers at the least");
    project.edit("30G", "20G");
    project.run("apply --yes").exits(1).says("`disk` of cp-1 is \"30720MiB\" and cannot get smaller");
}

#[test]
fn a_replacement_names_the_key_that_forces_it() {
    let project = Project::applied(&pool(2));
    project.commit();
    project.edit("[defaults]", "[defaults]\nlima.image = \"debian-13\"");
    project.ok("plan --against HEAD --format markdown").says("forced by `image`").says("destroys 5 nodes");
    assert!(
        project.plan().orders("delete-machine/vm-1", "create-machine/vm-1")
            && project.plan().orders("join-server/cp-1", "drain/cp-2")
    );
    project.run("apply --yes").exits(1).says("--allow-destroy");
    project.apply();
    assert_eq!(members(&project), "1a 2b");
}

#[test]
fn stopped_machines_are_started_and_then_brought_up_to_date() {
    let project = Project::applied(&pool(1));
    for name in ["cp-1", "cp-2", "cp-3", "vm-1"] {
        project.ok(&format!("sim set {name} stopped"));
    }
    project.set(&pool(2));
    assert_eq!(
        project.plan().ids(),
        ["start-machine/cp-1", "start-machine/cp-2", "start-machine/cp-3", "start-machine/vm-1"]
    );
    project.apply().says("join-agent/vm-2");
}

#[test]
fn a_machine_whose_node_never_joined_is_not_left_behind() {
    let project = Project::applied(&vms(""));
    project.append("[nodes.extra]\nrole = \"agent\"\n");
    project.ok("plan --out saved");
    project.ok("sim fail stage-binary/extra");
    project.run("apply saved").exits(1);
    project.set(&vms(""));
    assert_eq!(project.plan().ids(), ["delete-machine/extra"]);
    project.append("[nodes.extra]\nrole = \"agent\"\n");
    project.ok("sim set extra healthy");
    project.ok("apply saved");
    project.ok("plan --detailed-exitcode");
}

#[test]
fn machines_need_a_network_in_common() {
    let remote = vms("[nodes.far]\nrole = \"agent\"\nhost = \"studio\"\n");
    Project::simulated(&remote).run("plan").exits(1).says("shares no network with far").says("bridged");
    for cure in ["lima.network = \"Bridged\"", "tailscale = {}"] {
        Project::applied(&remote.replace("[defaults]", &format!("[defaults]\n{cure}")));
    }
    let mixed = cluster(1, 0) + "vm = { role = \"agent\", provider = \"lima\" }\n";
    Project::simulated(&mixed).ok("plan").says("network: bridged");
    Project::simulated(&mixed.replace("\"lima\"", "\"lima\", lima.network = \"shared\""))
        .run("plan")
        .exits(1)
        .says("shares no network");
}

#[test]
fn a_zone_that_holds_the_quorum_is_warned_of() {
    let zoned = |zones: [&str; 3]| {
        cluster(0, 0)
            + &zones
                .iter()
                .zip(1..)
                .map(|(zone, n)| node(&format!("cp-{n}"), &format!("h{n}"), &format!("zone = \"{zone}\"")))
                .collect::<String>()
    };
    Project::simulated(&zoned(["a", "a", "b"])).ok("plan").says("the zone a holds 2 of the 3 servers");
    Project::simulated(&zoned(["a", "c", "b"])).ok("plan").never_says("Warnings");
}

#[test]
fn host_settings_change_with_no_restart_and_the_runtime_does_not_change() {
    let project = Project::applied(&cluster(1, 1));
    let settings = "packages = [\"htop\"]\nlonghorn = true\nsysctls = { \"vm.swappiness\" = 10 }\n";
    project.edit("[nodes]", &format!("{settings}[nodes]"));
    assert_eq!(project.plan().disruptive(), [""; 0]);
    project.apply().says("install htop and iscsi and nfs").says("set `sysctl vm.swappiness 10`");
    project.edit(settings, "");
    project.apply().says("undo `sysctl vm.swappiness 10`").never_says("htop");
    project.edit("[nodes]", "agent.runtime = \"docker\"\n[nodes]");
    project.run("plan").exits(1).says("`runtime` cannot change from its default to docker while w-1");
}

#[test]
fn a_registrys_password_shows_only_as_changed() {
    let project = Project::applied(&cluster(1, 1));
    project.append("[registries.\"docker.io\"]\nmirrors = [\"https://cache.example.com\"]\nusername = \"me\"\npassword = { env = \"MARKER\" }\n");
    project
        .apply()
        .says("- https://cache.example.com")
        .says("password: (hidden)")
        .says("2 to change")
        .never_says("MARKER");
}

#[test]
fn a_stopped_machine_is_deleted_only_if_it_is_known_to_be_ours_and_unprotected() {
    let project = Project::applied(&(pool(1) + "protect = true\n"));
    for name in ["cp-1", "cp-2", "cp-3", "vm-1"] {
        project.ok(&format!("sim set {name} stopped"));
    }
    project.set(&pool(1));
    project.run("destroy --yes --allow-destroy").exits(1).says("vm-1: it is protected").never_says("delete-machine");

    project.apply();
    project.ok("sim set vm-1 stopped");
    project.edit_model(|model| model["instances"]["lima:shop-vm-1"]["id"] = "another cluster's".into());
    project.set(&pool(0));
    assert_eq!(project.plan().ids(), ["delete-node/vm-1", "delete-record/vm-1"]);
}

#[test]
fn a_machine_that_is_not_here_is_not_made_again_without_consent() {
    let project = Project::applied(&pool(1));
    project.edit_model(|model| {
        ["instances", "hosts"]
            .into_iter()
            .for_each(|key| drop(model[key].as_object_mut().unwrap().remove("lima:shop-vm-1")))
    });
    project.run("apply --yes").exits(1).says("on another computer").says("--allow-destroy");
    project.apply();
}

#[test]
fn a_new_kind_of_machine_never_changes_the_network_of_those_that_exist() {
    let project = Project::applied(&pool(1));
    project.append("[nodes.metal]\nrole = \"agent\"\nprovider = \"native\"\nhost = \"metal\"\n");
    project.run("apply --yes --allow-destroy").exits(1).says("`network` is \"user-v2\"").says("0 to remove");
}

#[test]
fn a_machine_that_will_not_start_holds_up_nothing_else() {
    let project = Project::applied(&pool(1));
    project.ok("sim set cp-3 stopped");
    project.ok("sim fail start-machine/cp-3");
    project.set(&pool(2));
    project.run("apply --yes").exits(1).says("done   join-agent/vm-2");
}

#[test]
fn a_machine_is_not_deleted_if_its_replacement_could_not_join() {
    let project = Project::applied(&vms("[nodes.a]\nrole = \"server\"\n[nodes.b]\nrole = \"server\"\n"));
    project.ok("sim set a unreachable");
    project.ok("sim set b stopped");
    project.append("lima.image = \"debian-13\"\n");
    let plan = project.plan();
    assert_eq!((plan.ids(), plan.blocked()), (vec![], vec!["a", "b"]));
}
