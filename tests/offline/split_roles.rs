//! Servers that run only etcd, or only the control plane, with no host.

use clusterplan_engine::check::check;
use clusterplan_engine::observed::Seen;
use clusterplan_engine::plan::{Kind, Plan};

use crate::harness::Harness;
use crate::support::{Project, cluster, node, on_kubeadm, on_talos};

/// `cp-e1`… run only etcd, and `cp-a1`… only the control plane.
pub fn split(members: usize, api_servers: usize) -> String {
    let of_kind = |prefix, count, part| {
        let server = move |number| {
            node(&format!("cp-{prefix}{number}"), &format!("{prefix}{number}.example.com"), &format!("only = '{part}'"))
        };
        (1..=count).map(server)
    };
    let servers: String = of_kind("e", members, "etcd").chain(of_kind("a", api_servers, "control-plane")).collect();
    cluster(0, 1) + &servers
}

fn restart_servers(project: &Project) {
    project.edit("[cluster]", "[cluster]\ntls_sans = ['api']");
}

#[test]
fn etcd_is_founded_first_and_only_its_servers_are_members() {
    let project = Project::simulated(&split(3, 2));
    let plan = project.plan();
    let order = ["init-server/cp-e1", "join-server/cp-a1", "update-node/cp-e1", "join-server/cp-e2"];
    assert!(order.windows(2).all(|pair| plan.orders(pair[0], pair[1])), "{:?}", plan.ids());
    assert!(plan.orders("update-node/cp-e1", "join-agent/w-1"));
    project.apply().says("register once there is an API").never_says("odd number");
    let status = project.ok("status --format json").json();
    assert_eq!((&status["quorum"]["servers"], &status["healthy"]), (&3.into(), &true.into()));
}

#[test]
fn a_whole_server_founds_the_cluster_if_there_is_one() {
    let plan = Project::simulated(&(split(2, 1) + &node("cp-z", "z.example.com", ""))).plan();
    assert!(plan.ids().contains(&"init-server/cp-z") && !plan.ids().contains(&"update-node/cp-z"));
}

#[test]
fn an_upgrade_takes_api_servers_first_and_agents_last() {
    let project = Project::applied(&split(3, 2));
    project.edit("v1.34.3", "v1.34.4");
    let plan = project.plan();
    assert!(plan.orders("restart/cp-a2", "restart/cp-e2") && plan.orders("restart/cp-e1", "restart/w-1"));
    assert_eq!(plan.0["impact"]["api_outage"], false);
    project.apply();

    project.edit("v1.34.4", "v1.34.5");
    project.edit("\"a2.example.com\"", "\"a2.example.com\", skip = true");
    assert_eq!(project.plan().blocked(), ["cp-e1", "cp-e2", "cp-e3", "w-1"]);
}

#[test]
fn no_etcd_server_is_upgraded_past_an_api_server_that_is_held_back_or_left_out() {
    let project = Project::applied(&split(3, 2));
    project.edit("v1.34.3", "v1.34.4");
    project.run("plan --only cp-e1").exits(1).says("newer than the API server cp-a1").never_says("bug");
    project.edit("\"a2.example.com\"", "\"a2.example.com\", version = 'v1.34.3+k3s1'");
    project.edit("\"w-1.example.com\"", "\"w-1.example.com\", version = 'v1.34.3+k3s1'");
    assert_eq!(project.plan().blocked(), ["cp-e1", "cp-e2", "cp-e3"]);
}

#[test]
fn a_new_token_reaches_the_members_first() {
    let project = Project::applied(&split(3, 2));
    project.edit("[cluster]", "[cluster]\ntoken.env = 'T'");
    assert!(project.plan().orders("restart/cp-e1", "restart/cp-a1"));
}

#[test]
fn the_only_api_server_gives_way_to_another_in_one_apply() {
    let project = Project::applied(&split(1, 1));
    project.edit("a1", "a2");
    assert!(project.plan().orders("join-server/cp-a2", "delete-node/cp-a1"));
    project.apply();
}

#[test]
fn an_api_server_whose_kubelet_is_down_is_not_removed_as_dead_while_it_is_the_only_one() {
    let file = split(1, 1);
    let mut harness = Harness::applied(&file);
    harness.options.replace.insert("cp-a1".parse().unwrap());
    let mut observed = harness.plan().1;
    let Seen::Known(view) = &mut observed.cluster else { panic!("no cluster") };
    view.nodes.get_mut(&"cp-a1".parse().unwrap()).unwrap().ready = false;
    let plan = clusterplan_engine::planner::plan(&harness.desired(&observed), &observed);
    assert!(
        plan.operations.is_empty() && plan.blocked[0].cause.contains("last server whose API"),
        "{:?}",
        plan.blocked
    );
}

#[test]
fn the_quorum_counts_members_alone() {
    let project = Project::applied(&split(3, 2));
    project.ok("sim set cp-e3 unreachable");
    restart_servers(&project);
    let plan = project.plan();
    assert_eq!(plan.disruptive(), ["restart/cp-a1", "restart/cp-a2"]);
    assert_eq!(plan.blocked(), ["cp-e1", "cp-e2", "cp-e3"]);
}

#[test]
fn the_last_api_server_that_is_up_is_neither_restarted_nor_removed() {
    let project = Project::applied(&split(3, 2));
    project.ok("sim set cp-a2 unreachable");
    restart_servers(&project);
    project.run("plan").says("with cp-a2 down, a restart would leave no API");
    project.remove("cp-a1");
    project.run("plan").says("it is the last server whose API answers");
}

#[test]
fn a_restart_of_the_only_api_server_is_an_announced_outage_and_its_loss_is_foreseen() {
    let project = Project::applied(&split(3, 1));
    let loss = |node| project.ok(&format!("what-if --lose {node} --format json")).json()["scenarios"][0].clone();
    assert_eq!((&loss("cp-a1")["quorum"], &loss("cp-a1")["endpoint"]), (&true.into(), &false.into()));
    assert_eq!(loss("cp-e1")["endpoint"], true);
    restart_servers(&project);
    project.ok("plan").says("with only 1 API server, a restart is an API outage");
    assert_eq!(project.plan().0["impact"]["api_outage"], true);
}

#[test]
fn the_checker_refuses_a_plan_that_stops_the_last_api_server() {
    let file = split(3, 2);
    let harness =
        Harness::applied(&file).edited(&file.replace("\"a1.example.com\"", "\"a1.example.com\", k3s.debug = true"));
    let (plan, mut observed): (Plan, _) = harness.plan();
    assert!(plan.operations.iter().any(|operation| operation.kind() == Kind::Restart));
    let Seen::Known(view) = &mut observed.cluster else { panic!("no cluster") };
    view.nodes.get_mut(&"cp-a2".parse().unwrap()).unwrap().ready = false;
    let violations = check(&plan, &harness.desired(&observed), &observed).unwrap_err();
    assert_eq!(violations[0].message, "restart/cp-a1 would leave no API server");

    // The same, if it stops after the plan was made.
    harness
        .backend
        .model()
        .set(&harness.config.nodes[&"cp-a2".parse().unwrap()].host, clusterplan_providers::sim::Condition::Stopped);
    let run = harness.execute(&plan, 1, None);
    assert!(run.failed[0].1.cause.contains("no API would answer with cp-a2 down"), "{run:?}");
}

#[test]
fn a_restore_on_an_etcd_server_brings_an_api_server_back_first() {
    let project = Project::applied(&split(3, 2));
    let snapshot = project.ok("snapshot save").stdout;
    let ran = project.ok(&format!("snapshot restore {snapshot} --yes --allow-destroy"));
    let place = |id: &str| ran.all().rfind(id).unwrap_or_else(|| panic!("no {id} in {}", ran.all()));
    let order = ["reset-server/cp-e1", "rejoin/cp-a1", "update-node/cp-e1", "rejoin/cp-e2"].map(place);
    assert!(order.is_sorted(), "{}", ran.all());
    project.ok("plan --detailed-exitcode");
    project.run("snapshot restore --from-server cp-a1 --yes --allow-destroy").exits(1).says("holds etcd's data");
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    for (file, words) in [
        (split(0, 1), "no server runs etcd"),
        (split(1, 0), "no server runs the API"),
        (split(1, 1).replace("'etcd'", "'db'"), "write \"etcd\" or \"control-plane\""),
        (cluster(1, 0) + &node("w-1", "w", "only = 'etcd'"), "it is for servers"),
        (cluster(0, 0) + &node("cp-1", "a", "k3s.disable-etcd = true"), "only = \"control-plane\""),
        (on_kubeadm(&split(1, 1)), "only for K3s"),
        (on_talos(&split(1, 1)), "only for K3s"),
    ] {
        Project::new(&file).run("validate").exits(1).says(words);
    }
    Project::new(&split(2, 1)).ok("validate").says("2 servers with etcd survive no more");
    let project = Project::applied(&split(3, 2));
    project.edit("\"a2.example.com\", only = 'control-plane'", "\"a2.example.com\"");
    project.run("apply --yes").exits(1).says("it is the control-plane-only server cp-a2");
}
