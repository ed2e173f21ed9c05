//! Upgrades, reboots, replacements, restores and the views of them, on simulated machines.

use serde_json::json;

use crate::support::{Project, VERSION, cluster, node};

const NEXT: &str = "v1.35.0+k3s1";

fn with_rollout(servers: usize, agents: usize, rollout: &str) -> Project {
    Project::applied(&cluster(servers, agents).replace("[defaults]", &format!("[rollout]\n{rollout}\n[defaults]")))
}

fn vms(servers: usize, more: &str) -> Project {
    Project::applied(&format!(
        "[cluster]\nname = \"shop\"\nversion = \"{VERSION}\"\n{more}\n[defaults]\nprovider = \"lima\"\nlima.image = \"old\"\n\
         [pools.cp]\nrole = \"server\"\ncount = {servers}\n[pools.w]\nrole = \"agent\"\ncount = 2\n"
    ))
}

#[test]
fn an_upgrade_stages_everywhere_then_snapshots_then_rolls() {
    let project = Project::applied(&cluster(3, 2));
    project.edit(VERSION, NEXT);
    let plan = project.plan();
    assert!(plan.orders("stage-binary/w-2", "snapshot/etcd") && plan.orders("snapshot/etcd", "drain/cp-2"));
    assert!(
        plan.orders("uncordon/cp-3", "restart/cp-1") && plan.orders("restart/cp-1", "drain/w-1"),
        "the leader goes last"
    );
    project.ok("sim fail stage-binary/w-2");
    project.run("apply --yes").exits(1).never_says("start  drain");
}

#[test]
fn a_snapshot_precedes_each_change_of_members_and_nothing_else() {
    let project = Project::applied(&cluster(3, 1));
    project.append(&node("w-2", "w-2.example.com", ""));
    assert!(!project.plan().ids().contains(&"snapshot/etcd"));
    project.append(&node("cp-4", "cp-4.example.com", ""));
    assert!(project.plan().orders("snapshot/etcd", "join-server/cp-4"));
    project.set(&cluster(1, 1));
    assert!(project.plan().orders("snapshot/etcd", "remove-member/cp-2"));
}

#[test]
fn the_drain_policy_and_the_check_decide_what_precedes_a_restart() {
    for (policy, version, drains) in
        [("Minor", "v1.34.4+k3s1", false), ("always", "v1.34.4+k3s1", true), ("never", NEXT, false)]
    {
        let project = with_rollout(1, 1, &format!("drain = \"{policy}\""));
        project.edit(VERSION, version);
        assert_eq!(project.plan().ids().contains(&"drain/w-1"), drains, "{policy}");
    }

    let project = with_rollout(3, 2, "check = [\"true\"]\nmax_unavailable = 2");
    project.remove("w-2");
    let plan = project.plan_with("--reboot");
    assert!(plan.orders("uncordon/cp-2", "check/cp-3") && plan.orders("check/cp-3", "drain/cp-3"));
    assert!(plan.orders("check/w-2", "drain/w-2"));
    project.ok("sim fail check/cp-2");
    project.run("apply --yes --allow-destroy --reboot --parallelism 1").exits(1).never_says("start  drain");
}

#[test]
fn nodes_are_held_back_within_the_skew_policy() {
    let project = Project::applied(&cluster(3, 2));
    project.edit(VERSION, NEXT);
    project.edit("[defaults]", &format!("[defaults]\nversion = \"{VERSION}\""));
    project.edit("cp-2.example.com\"", &format!("cp-2.example.com\", version = \"{NEXT}\""));
    assert_eq!(project.plan().disruptive(), ["drain/cp-2", "restart/cp-2"]);
    project.apply();

    let canary = project.read("cluster.toml");
    project.edit(&format!(", version = \"{NEXT}\""), "");
    project.run("plan").exits(1).says("downgrade from v1.35.0+k3s1 for cp-2");
    project.set(&canary.replace("[defaults]\nversion", "[defaults]\nserver.version"));
    project.run("validate").exits(1).says("agents would be newer than the server cp-1");
    project.set(&canary.replace("[defaults]", "[defaults]\nagent.version = \"v1.31.0+k3s1\""));
    project.run("validate").exits(1).says("at most 3 minor versions");

    project.set(&canary.replace("[defaults]\nversion", "[defaults]\nagent.version"));
    project.append(&node("w-3", "w-3.example.com", ""));
    project.apply();
    let nodes = &project.ok("sim show --json").json()["nodes"];
    assert_eq!([&nodes["cp-1"]["version"], &nodes["w-3"]["version"]], [NEXT, VERSION]);
}

#[test]
fn only_narrows_a_plan_and_the_checker_still_rules() {
    let project = Project::applied(&cluster(3, 2));
    project.edit(VERSION, NEXT);
    let wanted = ["stage-binary/cp-3", "snapshot/etcd", "drain/cp-3", "restart/cp-3", "uncordon/cp-3"];
    assert_eq!(project.plan_with("--only CP-3").ids(), wanted);
    project.run("apply --yes --only w-1").exits(1).says("would be newer than the server");
    project.run("plan --only w-9").exits(1).says("--only names w-9");
    assert!(project.plan_with("--only cp-2,cp-1").orders("uncordon/cp-2", "drain/cp-1"));
    assert_eq!(
        vms(1, "").plan_with("--only w --reboot").disruptive(),
        ["drain/w-1", "drain/w-2", "reboot/w-1", "reboot/w-2"]
    );
}

#[test]
fn a_saved_plan_runs_only_with_the_flags_and_the_script_that_were_reviewed() {
    let project = Project::applied(&cluster(1, 1));
    project.write("patch.sh", "true");
    project.ok("plan --reboot=needed --run patch.sh --out saved").says("drain, run the script, reboot if needed");
    project.run("apply saved").exits(1).says("planned with --reboot=needed --run");
    project.write("patch.sh", "false");
    project.run("apply saved --reboot=needed --run patch.sh").exits(1).says("stale");
    project.write("patch.sh", "true");
    project.ok("apply saved --reboot=needed --run patch.sh");
    project.run("plan --run patch.sh").exits(1).says("--reboot");
}

#[test]
fn an_interrupted_reboot_goes_on_where_it_stopped_and_only_once() {
    let project = Project::applied(&cluster(3, 1));
    project.ok("sim fail drain/cp-1");
    project.run("apply --yes --reboot").exits(1).says("reboot/cp-3");
    project.ok("sim set cp-1 healthy");
    std::fs::remove_file(project.path(".clusterplan/simulator.sqlite")).unwrap();
    assert!(project.plan_with("--rotate-certs").ids().contains(&"restart/cp-2"), "other flags take nothing up");
    assert!(project.plan_with("--reboot --only cp-2").ids().contains(&"reboot/cp-2"));
    assert_eq!(project.plan_with("--reboot").disruptive(), ["drain/cp-1", "reboot/cp-1"]);
    project.ok("apply --yes --reboot").says("which has done cp-2, cp-3, w-1");
    assert_eq!(project.plan_with("--reboot").disruptive().len(), 8);

    project.ok("sim fail drain/cp-1");
    project.run("apply --yes --allow-destroy --reboot --replace w-1").exits(1).says("done   join-agent/w-1");
    project.ok("sim set cp-1 healthy");
    assert_eq!(project.plan_with("--reboot --replace w-1").disruptive(), ["drain/cp-1", "reboot/cp-1"]);
}

#[test]
fn a_run_that_the_lock_cannot_cover_says_what_it_relies_on() {
    const RELIES: &str = "relies on nobody else changing the cluster";
    Project::applied(&cluster(2, 0)).ok("plan --reboot").says(RELIES).says("drops the lock");
    let project = Project::applied(&cluster(3, 1));
    project.ok("plan --reboot").never_says(RELIES);
    project.ok("sim set cp-1 stopped");
    project.ok("sim set cp-2 unreachable");
    project.run("plan").never_says(RELIES);
    project.ok("sim set cp-3 unreachable");
    project.run("plan").says(RELIES).says("only 1 of its 3 servers");
}

#[test]
fn an_upgrade_warns_of_an_etcd_that_is_not_ready_for_the_next() {
    for (from, warns) in [("v1.36.1+k3s1", true), ("v1.36.2+k3s1", false)] {
        let project = Project::applied(&cluster(1, 0).replace(VERSION, from));
        project.edit(from, "v1.37.1+k3s1");
        assert_eq!(project.ok("plan").all().contains("3.6.11"), warns, "{from}");
    }
}

#[test]
fn a_token_reaches_every_server_before_any_restarts() {
    let project = Project::applied(&cluster(3, 1));
    project.edit("[defaults]", "token = { env = \"NEW\" }\n[defaults]");
    let plan = project.plan();
    assert_eq!(plan.disruptive(), ["restart/cp-1", "restart/cp-2", "restart/cp-3"]);
    assert!(plan.orders("snapshot/etcd", "rotate-token/cp-1") && plan.orders("rotate-token/cp-3", "restart/cp-2"));
    project.ok("sim set cp-3 unreachable");
    project.run("apply --yes").exits(1).says("cp-3 would miss it").never_says("rotate-token");
    project.ok("sim set cp-3 healthy");
    project.ok("sim fail restart/cp-3");
    project.run("apply --yes").exits(1);
    project.ok("sim set cp-3 healthy");
    assert_eq!(project.plan().ids(), ["restart/cp-3", "restart/cp-1"]);
}

#[test]
fn a_host_is_rebuilt_in_place_unless_it_is_protected_or_the_last_server() {
    let project = Project::applied(&(cluster(3, 0) + &node("w-1", "w-1.example.com", "protect = true")));
    project.run("apply --yes --replace cp-2").exits(1).says("--allow-destroy");
    assert!(project.plan_with("--replace cp-2").orders("uninstall/cp-2", "stage-binary/cp-2"));
    project.ok("apply --yes --allow-destroy --replace cp-2,cp-3");
    project.ok("plan --detailed-exitcode");
    project.run("plan --replace w-1").exits(1).says("protected");
    Project::applied(&cluster(1, 0)).run("plan --replace cp-1").exits(1).says("last server");
}

#[test]
fn servers_on_made_machines_are_replaced_behind_a_surge_server() {
    for servers in [1, 3] {
        let project = vms(servers, "");
        project.edit("\"old\"", "\"new\"");
        assert!(project.plan().orders("join-server/surge-server", "drain/cp-1"));
        project.ok("sim fail create-machine/cp-1");
        project.run("apply --yes --allow-destroy").exits(1);
        project.ok("sim set cp-1 healthy");
        project.apply().says("delete-machine/surge-server");
        assert_eq!(project.ok("sim show --json").json()["etcd_members"].as_array().unwrap().len(), servers);
        project.ok("apply --yes --allow-destroy --replace cp-1").says("delete-machine/surge-server");
        project.ok("plan --detailed-exitcode");
    }
}

#[test]
fn remediation_replaces_one_machine_at_a_time_and_gives_up() {
    let project = vms(5, "[remediation]\nafter = \"10m\"\nmax_retries = 1");
    let fall = |nodes: &[&str]| nodes.iter().for_each(|node| _ = project.ok(&format!("sim set {node} unreachable")));
    fall(&["w-1", "w-2"]);
    assert_eq!(project.plan().ids().iter().filter(|id| id.starts_with("delete-machine")).count(), 1);
    project.run("apply --yes --allow-destroy").exits(1).says("forced by `[remediation]`");
    project.apply();
    fall(&["w-1"]);
    project.apply();
    fall(&["w-1"]);
    project.run("plan").exits(1).says("2 new machines in a row have failed").never_says("delete the machine");
    project.ok("apply --yes --allow-destroy --replace w-1");

    fall(&["cp-1", "cp-2"]);
    project.run("plan").exits(1).says("another server is down too").never_says("delete the machine");
    project.ok("sim set cp-2 healthy");
    project.edit("[remediation]\nafter = \"10m\"\nmax_retries = 1", "");
    project.run("plan").exits(1).never_says("delete the machine");
}

#[test]
fn a_restore_can_be_stopped_anywhere_and_then_only_resumed() {
    let base = Project::applied(&cluster(3, 1));
    let snapshot = base.ok("snapshot save").stdout.trim().to_owned();
    base.run("snapshot restore nothing --yes").exits(1).says("no server has a snapshot nothing");
    let restore = format!("snapshot restore {snapshot} --yes --allow-destroy");
    for step in ["mark-restore/cp-3", "stop/cp-2", "reset-server/cp-1", "rejoin/cp-3", "rejoin/w-1", "end-restore/cp-2"]
    {
        base.ok(&format!("sim fail {step}"));
        base.run(&restore).exits(1).says("is lost");
        base.run("apply --yes").exits(1).says(&format!("resume it with `clusterplan snapshot restore {snapshot}`"));
        base.run("status").exits(1).says("NoRestorePending");
        base.clear_failures();
        base.ok(&restore);
        base.ok("plan --detailed-exitcode");
    }
}

#[test]
fn a_lost_quorum_points_to_a_restore_which_needs_every_server() {
    let project = Project::applied(&cluster(3, 1));
    project.ok("sim set cp-2 unreachable");
    project.ok("sim set cp-3 wiped");
    project.run("apply --yes").exits(1).says("clusterplan snapshot restore");
    let reset = "snapshot restore --from-server cp-1 --yes --allow-destroy";
    project.run(reset).exits(1).says("a restore needs every server");
    project.edit("cp-2.example.com", "new.example.com");
    project.ok(reset).says("did not reach cp-1 is lost");
    project.ok("plan --detailed-exitcode");
}

#[test]
fn status_and_history_tell_what_is_and_what_was() {
    let project = Project::simulated(&cluster(3, 1));
    project.ok("history").says("No run");
    project.commit();
    project.ok("sim fail join-agent/w-1");
    project.run("apply --yes").exits(1);
    project.run("status").exits(1).says("w-1: ServiceRunning: it is not installed");
    project.ok("sim set w-1 healthy");
    project.apply();
    project.ok("status").says("3 of 3 servers are up, 1 to spare").says("leader");

    let runs = project.ok("history --format json").json()["runs"].clone();
    assert_eq!([&runs[0]["result"], &runs[1]["result"]], ["failed", "done"]);
    assert_eq!(runs[1]["git_commit"], project.shell("git rev-parse HEAD").stdout.trim());
    project.ok("history --limit 2").says("by tester@").says("simulated failure");

    project.ok("sim set cp-1 stopped");
    assert_eq!(
        project.run("status --format json").exits(1).json()["quorum"],
        json!({ "servers_up": 2, "servers": 3, "spare": 0 })
    );
    project.ok("sim set cp-2 stopped");
    let status = project.run("status --format json").exits(1).json();
    assert_eq!([&status["nodes"][0]["service"], &status["nodes"][0]["ready"]], [&json!("stopped"), &json!(null)]);
}

#[test]
fn a_released_cluster_is_no_longer_touched() {
    let project = Project::applied(&cluster(1, 1));
    project.ok("sim set w-1 unreachable");
    project.run("release --yes").exits(1).never_says("start  ");
    project.ok("sim set w-1 healthy");
    project.ok("release --yes");
    project.run("apply --yes").exits(1).never_says("start  ");
}

#[test]
fn a_schedule_that_k3s_would_ignore_is_refused() {
    for (schedule, code) in
        [("*/15 1-5,22 * JAN mon-fri", 0), ("Off", 0), ("0 24 * * *", 1), ("0 0 * * 7", 1), ("0 0 * *", 1)]
    {
        Project::new(&format!("{}[snapshots]\nschedule = \"{schedule}\"", cluster(1, 0))).run("validate").exits(code);
    }
}

#[test]
fn a_restore_keeps_to_the_refusals_and_starts_afresh_after_another() {
    let project = Project::applied(&cluster(3, 0));
    let [first, second] =
        [(); 2].map(|()| format!("snapshot restore {} --yes --allow-destroy", project.ok("snapshot save").stdout));
    let whole = project.read("cluster.toml");
    project.edit(VERSION, "v1.33.0+k3s1");
    project.run("snapshot restore --from-server cp-1 --yes --allow-destroy").exits(1).says("downgrade");
    project.set(&format!("{whole}[network]\npod_cidr = \"10.50.0.0/16\""));
    project.run(&first).exits(1).says("`pod_cidr` cannot change");
    project.set(&whole);

    for (restore, step) in [(&first, "rejoin/cp-2"), (&second, "mark-restore/cp-1")] {
        project.ok(&format!("sim fail {step}"));
        project.run(restore).exits(1);
    }
    project.run("release --yes").exits(1).says("a restore is unfinished");
    project.clear_failures();
    project.ok(&first).says("reset-server/cp-1").says("rejoin/cp-3");
    project.ok("plan --detailed-exitcode");
}
