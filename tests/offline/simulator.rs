//! Plans and applies through the command line, on simulated machines.

use serde_json::{Value, json};

use crate::support::{Project, VERSION, cluster, node};

pub fn show(project: &Project) -> Value {
    project.ok("sim show --json").json()
}

pub fn restarts(project: &Project) -> Vec<u64> {
    show(project)["nodes"].as_object().unwrap().values().map(|node| node["restarts"].as_u64().unwrap()).collect()
}

fn forget_state(project: &Project) {
    project.shell("rm .clusterplan/simulator.sqlite*").exits(0);
}

#[test]
fn the_starter_applies_as_it_is() {
    let project = Project::new("");
    project.run("init").exits(1).says("already exists");
    project.ok("init -f new/cluster.toml");
    project
        .ok("--simulate -f new/cluster.toml apply --yes")
        .says("simulated")
        .says("Plan: 5 to add, 0 to change, 0 to remove.");
    let shown = project.ok("sim show --json -f new/cluster.toml").json();
    assert_eq!(shown["etcd_members"], json!(["cp-1", "cp-2", "cp-3"]));
    assert_eq!(
        shown["nodes"]["workers-192-0-2-21"],
        json!({ "installed": true, "running": true, "version": "v1.37.1+k3s1", "restarts": 0 })
    );
    assert_eq!(project.read("new/.clusterplan/.gitignore"), "*\n");
    assert!(!project.path("new/.clusterplan/homelab.db").exists(), "real state is kept apart");
    project.ok("sim reset -f new/cluster.toml");
    project.run("plan --simulate --detailed-exitcode -f new/cluster.toml").exits(2).says("5 to add");
}

#[test]
fn exit_codes_and_consent() {
    let project = Project::simulated(&cluster(1, 1));
    project.run("plan --no-such-flag").exits(1);
    project.run("apply --parallelism 0").exits(1);
    project.run("plan --no-refresh").exits(1).says("no observation");
    project.run("apply").exits(1).says("--yes");
    project.run("plan --detailed-exitcode").exits(2);
    let at_terminal =
        |answer| project.shell(&format!("echo {answer} | script -qec \"'$CLUSTERPLAN' apply --simulate\" /dev/null"));
    at_terminal("no").exits(1).says("nothing was done");
    at_terminal("yes").exits(0);
    project.ok("apply");

    project.remove("w-1");
    project.run("apply --yes").exits(1).says("--allow-destroy");
    project.run("destroy --yes").exits(1).says("--allow-destroy");
    assert_eq!(show(&project)["nodes"]["w-1"]["running"], true);
    at_terminal("yes").exits(0).says("wipes or abandons 1 machine");
    project.shell("\"$CLUSTERPLAN\" completions bash | head -1").exits(0).never_says("panicked");
}

#[test]
fn a_setting_restarts_only_the_nodes_that_it_affects() {
    let project = Project::applied(&cluster(3, 2));
    project.edit("[defaults]", "tls_sans = [\"k8s.example.com\"]\n[defaults]");
    let plan = project.plan();
    assert!(
        plan.orders("restart/cp-2", "restart/cp-3") && plan.orders("restart/cp-3", "restart/cp-1"),
        "the leader is last"
    );
    project.apply();
    assert_eq!(restarts(&project), [1, 1, 1, 0, 0]);

    project.edit("w-2.example.com\"", "w-2.example.com\", k3s.debug = true");
    project
        .edit("w-1.example.com\"", "w-1.example.com\", zone = \"a\", taints = [\"a=b:NoExecute\"], ssh.user = \"ops\"");
    project.append(&node("w-3", "w-3", ""));
    project.apply().says("evicts every pod");
    assert_eq!(restarts(&project), [1, 1, 1, 0, 1, 0]);
}

#[test]
fn a_new_version_rolls_servers_and_then_agents_zone_by_zone() {
    let file = cluster(3, 0)
        + &(1..=8)
            .map(|n| node(&format!("w-{n}"), &format!("w{n}"), &format!("zone = \"z{}\"", n / 5)))
            .collect::<String>();
    let project = Project::applied(&format!("rollout.max_unavailable = \"25%\"\n{file}"));
    project.edit(VERSION, "v1.34.3+k3s10");
    let plan = project.plan();
    assert!(
        plan.orders("restart/cp-1", "restart/w-1")
            && plan.orders("restart/w-1", "restart/w-3")
            && plan.orders("restart/w-4", "restart/w-5")
    );
    assert!(!plan.orders("restart/w-1", "restart/w-2") && !plan.ids().contains(&"drain/w-1"));
    project.apply();

    for (version, words) in [("v1.34.3+k3s2", "downgrade"), ("v1.36.0+k3s1", "a v1.35 release")] {
        project.edit("v1.34.3+k3s10", version);
        project.run("apply --yes").exits(1).says(words).says("0 to change");
        project.edit(version, "v1.34.3+k3s10");
    }
}

#[test]
fn settings_that_are_tied_down() {
    for (edit, key) in [
        ("[network]\npod_cidr = \"10.50.0.0/16\"\n[defaults]", "pod_cidr"),
        ("[network]\ncni = \"none\"\n[defaults]", "cni"),
        ("[defaults]\nserver.k3s.cluster-domain = \"corp\"", "cluster-domain"),
        ("[defaults]\nk3s.flannel-iface = \"eth1\"", "flannel-iface"),
    ] {
        let project = Project::applied(&cluster(1, 1));
        project.edit("[defaults]", edit);
        project.run("apply --yes").exits(1).says(&format!("`{key}` cannot change")).says("0 to change");
    }
    let project = Project::applied(&cluster(1, 0));
    project.set(&cluster(3, 0).replace("[defaults]", "disable = [\"servicelb\"]\n[defaults]"));
    assert!(project.plan().orders("restart/cp-1", "join-server/cp-2"));
    project.apply().says("outage");
}

#[test]
fn a_node_keeps_its_name_and_role() {
    for (from, to, words) in [
        ("w-1 = ", "w-9 = ", "cannot be renamed"),
        ("w-1 = { role = \"agent\"", "w-1 = { role = \"server\"", "neither its role"),
        ("w-1 = { ", "w-1 = { node_name = \"other\", ", "`node_name`"),
        ("\"shop\"", "\"other\"", "another cluster, shop"),
    ] {
        let project = Project::applied(&cluster(1, 1));
        project.edit(from, to);
        assert_eq!(project.plan().ids(), [""; 0]);
        project.run("apply --yes --allow-destroy").exits(1).says(words);
    }
}

#[test]
fn unknown_is_not_absent() {
    let project = Project::simulated(&cluster(3, 1));
    project.ok("sim set cp-3 unreachable");
    assert_eq!(project.plan().ids(), [""; 0]);
    project.ok("sim set cp-3 healthy");
    project.apply();

    project.ok("sim set cp-1 unreachable");
    forget_state(&project);
    project.edit("[defaults]", "[defaults]\nk3s.debug = true");
    project.append(&(node("cp-4", "cp-4", "") + &node("w-2", "w-2", "")));
    let plan = project.plan();
    assert_eq!(
        (plan.disruptive(), plan.blocked()),
        (vec!["join-agent/w-2", "restart/w-1"], vec!["cp-1", "cp-2", "cp-3", "cp-4"])
    );
    project.run("apply --yes").exits(1).says("no quorum");
    assert_eq!(show(&project)["nodes"]["w-2"]["running"], true);
}

#[test]
fn agents_that_outlive_their_servers_prevent_a_second_cluster() {
    let project = Project::applied(&cluster(1, 1));
    project.ok("sim set cp-1 wiped");
    project.run("apply --yes").exits(1).says("clusterplan destroy").says("0 to add");
    project.ok("destroy --yes --allow-destroy");
    project.apply().says("2 to add");
}

#[test]
fn a_skipped_node_is_left_alone() {
    let project = Project::applied(&cluster(1, 2));
    project.ok("sim set w-1 unreachable");
    project.edit("[defaults]", "[defaults]\nagent.k3s.debug = true");
    project.edit("w-1 = { ", "w-1 = { skip = true, ");
    project.apply().says("w-1 is skipped");
    assert_eq!(restarts(&project), [0, 0, 1]);
}

#[test]
fn a_dead_node_is_abandoned_only_with_consent() {
    let project = Project::applied(&cluster(3, 1));
    project.ok("sim set cp-1 unreachable");
    project.edit("cp-1.example.com", "spare");
    forget_state(&project);
    assert!(project.plan().orders("remove-member/cp-1", "join-server/cp-1"));
    project
        .run("apply --yes")
        .exits(1)
        .says("stay on the machine that was at cp-1.example.com")
        .says("--allow-destroy");
    project.apply();

    project.ok("sim set w-1 wiped");
    project.ok("apply --yes").says("its machine was wiped");
}

#[test]
fn nothing_is_removed_before_its_successor_is_added() {
    let project = Project::applied(&cluster(1, 1));
    project.set(&(cluster(1, 0) + &node("w-2", "w-2", "")));
    project.ok("sim set w-2 unreachable");
    project.run("apply --yes --allow-destroy").exits(1).says("not removed before w-2");

    project.set(&cluster(1, 1).replace("cp-1.example.com", "spare"));
    project.run("apply --yes --allow-destroy").exits(1).says("last server");
    project.set(&cluster(1, 1).replace("cp-1", "cp-2"));
    assert!(project.plan().orders("join-server/cp-2", "remove-member/cp-1"));
    project.apply();
    assert_eq!(show(&project)["etcd_members"], json!(["cp-2"]));
}

#[test]
fn protection_lasts_until_it_is_lifted_by_an_apply() {
    let protected = cluster(1, 1).replace("w-1 = { ", "w-1 = { protect = true, ");
    let project = Project::applied(&protected);
    project.remove("w-1");
    forget_state(&project);
    project.run("apply --yes --allow-destroy").exits(1).says("protect = false");
    project.set(&cluster(1, 1));
    project.run("destroy --yes --allow-destroy").exits(1).says("protected").says("0 to remove");
    project.ok("sim set cp-1 stopped");
    project.run("destroy --yes --allow-destroy").exits(1).says("protected");
    project.ok("sim set cp-1 healthy");

    project.ok("sim set w-1 unreachable");
    project.run("apply --yes").exits(1).says("done   update-node/w-1");
    project.remove("w-1");
    project.apply();
}

#[test]
fn a_failure_stops_what_depends_on_it_and_all_other_disruptions() {
    let project = Project::simulated(&cluster(3, 2));
    project.run("sim fail join/cp-2").exits(1).says("KIND/NODE");
    project.ok("sim fail join-server/cp-2");
    project.run("apply --yes").exits(1).says("failed: join-server/cp-2").says("left to do: join-server/cp-3");
    assert_eq!(show(&project)["nodes"]["w-2"]["running"], true);
    project.ok("sim set cp-2 healthy");
    project.apply();

    project.edit("[defaults]", "[defaults]\nk3s.debug = true");
    project.ok("sim fail restart/cp-2");
    project.run("apply --yes --parallelism 1").exits(1);
    assert_eq!(restarts(&project), [0; 5]);
}

#[test]
fn stopped_servers_start_together() {
    let project = Project::applied(&cluster(3, 1));
    for name in ["cp-1", "cp-2", "cp-3", "w-1"] {
        project.ok(&format!("sim set {name} stopped"));
    }
    project.ok("plan --no-refresh --detailed-exitcode");
    let plan = project.plan();
    assert!(!plan.orders("start/cp-1", "start/cp-2") && plan.orders("start/cp-3", "start/w-1"));
    project.apply();
    assert_eq!(restarts(&project), [0; 4]);
}

#[test]
fn the_journal_holds_each_operation_and_its_outcome() {
    let project = Project::simulated(&cluster(1, 1));
    project.ok("sim fail join-agent/w-1");
    project.run("apply --yes --state kept/state").exits(0);
    project.run("apply --yes").exits(1);
    let database = rusqlite::Connection::open(project.path(".clusterplan/simulator.sqlite")).unwrap();
    let text = |query: &str| database.query_one(query, [], |row| row.get::<_, String>(0)).unwrap();
    assert_eq!(text("PRAGMA journal_mode"), "wal");
    assert_eq!(text("SELECT command || ' ' || complete FROM runs"), "apply 0");
    assert_eq!(
        text("SELECT count(ended_at) || ' ' || group_concat(iif(failure IS NULL, NULL, operation)) FROM journal"),
        "4 join-agent/w-1"
    );

    database.pragma_update(None, "user_version", 99).unwrap();
    project.run("plan").exits(1).says("a newer clusterplan");
    project.write("kept/state.simulator.sqlite", "rubbish, and long enough to be read as a header".repeat(9));
    project.run("plan --state kept/state").exits(1).says("only history is lost");
}

#[test]
fn servers_that_left_the_file_unseen_prevent_a_second_cluster() {
    let project = Project::applied(&cluster(1, 0));
    project.ok("sim set cp-1 unreachable");
    project.edit("cp-1", "cp-2");
    for _ in 0..2 {
        project.run("apply --yes").exits(1).says("the former server cp-1 is unknown").says("0 to add");
    }
    project.ok("sim set cp-1 healthy");
    assert!(project.plan().orders("join-server/cp-2", "remove-member/cp-1"));
}

#[test]
fn a_node_that_recovers_after_the_plan_is_not_treated_as_down() {
    use clusterplan_engine::types::names::HostKey;
    use clusterplan_providers::sim::Condition;

    let harness = crate::harness::Harness::applied(&cluster(1, 1)).edited(&cluster(1, 0));
    let set = |condition| harness.backend.model().set(&HostKey::new("w-1.example.com"), condition);
    set(Condition::Unreachable);
    let (plan, _) = harness.plan();
    set(Condition::Healthy);
    let run = harness.execute(&plan, 1, None);
    assert!(run.done.is_empty() && run.failed[0].1.cause.contains("is up now"), "{run:?}");
}
