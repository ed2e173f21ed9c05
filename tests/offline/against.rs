//! `plan --against`, in a real repository, with no network interface and an empty environment.

use crate::support::{BINARY, Plan, Project, Ran, VERSION, cluster, node};

fn against(project: &Project, arguments: &str) -> Ran {
    project.shell(&format!("exec unshare --net --map-root-user env -i '{BINARY}' plan --against {arguments}"))
}

fn committed(cluster_file: &str) -> Project {
    let project = Project::new(cluster_file);
    project.commit();
    project
}

#[test]
fn each_edit_gives_the_plan_that_the_simulator_gives() {
    let before = cluster(3, 2);
    for (after, expected) in [
        (before.clone(), ""),
        (before.clone() + &node("w-3", "new", ""), "join-agent/w-3"),
        (cluster(3, 1), "delete-node/w-2 drain/w-2 uninstall/w-2"),
        (before.replace("[defaults]", "disable = [\"traefik\"]"), "restart/cp-1 restart/cp-2 restart/cp-3"),
        (before.replace(VERSION, "v1.34.4+k3s1"), "restart/cp-1 restart/cp-2 restart/cp-3 restart/w-1 restart/w-2"),
        (before.replace("w-1.example.com", "new"), "delete-node/w-1 drain/w-1 join-agent/w-1 uninstall/w-1"),
    ] {
        let (project, simulated) = (committed(&before), Project::applied(&before));
        project.set(&after);
        simulated.set(&after);
        let plan = Plan(against(&project, "HEAD --format json").exits(0).json());
        assert_eq!(plan.disruptive().join(" "), expected);
        assert_eq!(plan.0["summary"], simulated.plan().0["summary"]);
        assert_eq!(plan.disruptive(), simulated.plan().disruptive());
        against(&project, "HEAD --detailed-exitcode")
            .exits(if expected.is_empty() { 0 } else { 2 })
            .says("files, not machines");
        assert!(!project.path(".clusterplan").exists());
    }
}

#[test]
fn unsafe_edits_are_refused() {
    let before = cluster(1, 1).replace("w-1 = { ", "w-1 = { protect = true, ");
    for (after, words) in [
        (cluster(1, 0), "protected"),
        (before.replace(VERSION, "v1.33.0+k3s1"), "downgrade"),
        (before.replace("w-1 =", "w-2 ="), "renamed"),
    ] {
        let project = committed(&before);
        project.set(&after);
        against(&project, "HEAD --format markdown").exits(1).says(words).says("blocked");
    }
}

#[test]
fn rewriting_the_file_is_no_change() {
    let project = committed(&cluster(1, 0).replace("cp-1 = { ", "cp-1 = { k3s.debug = true, "));
    project.set(&format!("include = [\"more.toml\"]\r\n[nodes.cp-1]\r\nhost = 'cp-1.example.com'\r\n[cluster]\r\nversion = '{VERSION}'\r\nname = 'shop'"));
    project.write("more.toml", "network.pod_cidr = '10.42.0.0/16'\ndefaults = { role = 'server', k3s.debug = true }");
    against(&project, "HEAD --detailed-exitcode").exits(0);
}

#[test]
fn included_files_are_followed_at_both_revisions() {
    let project = Project::new("");
    project.write("shared/agents.toml", format!("[nodes]\n{}", node("w-1", "w-1", "")));
    project.shell("ln -s agents.toml shared/link.toml").exits(0);
    project.commit();
    project.write("prod/cluster.toml", format!("include = [\"../shared/link.toml\"]\n{}", cluster(1, 0)));
    against(&project, "HEAD -f prod/cluster.toml").exits(0).says("found the cluster").says("2 to add");
    project.commit();
    project.write("shared/agents.toml", "");
    against(&project, "HEAD -f prod/cluster.toml").exits(0).says("- w-1").says("0 to add, 0 to change, 1 to remove");
}

#[test]
fn a_strangers_file_runs_nothing_and_reads_nothing_outside() {
    let outside = Project::new("MARKER = 1");
    let target = outside.path("cluster.toml").display().to_string();
    let project = committed(&cluster(1, 0));
    project.write("config", "Match exec \"touch ran\"");
    project
        .edit("[defaults]", "[defaults]\nssh.config = \"config\"\nk3s.vpn-auth = { command = [\"touch\", \"ran\"] }");
    against(&project, "HEAD").exits(0).says("vpn-auth: (hidden)");
    assert!(!project.path("ran").exists());

    project.shell(&format!("ln -s '{target}' link.toml; ln -s '{}' folder", outside.path("").display())).exits(0);
    for include in [target.as_str(), "link.toml", "folder/cluster.toml", "../x.toml", ".git/config"] {
        project.set(&format!("include = [{include:?}]\n{}", cluster(1, 0)));
        against(&project, "HEAD").exits(1).says("outside the git repository").never_says("MARKER");
    }
    against(&project, "HEAD -f link.toml").exits(1).says("outside the git repository");
    outside.commit();
    against(&project, "HEAD -f folder/cluster.toml").exits(1).says("outside the git repository");

    project.set(&format!("include = [\"link.toml\"]\n{}", cluster(1, 0)));
    project.commit();
    project.set(&cluster(1, 0));
    against(&project, "HEAD").exits(1).says("HEAD:cluster.toml:1").says("outside the git repository");
}

#[test]
fn a_missing_revision_gets_a_hint() {
    let project = Project::new(&cluster(1, 0));
    against(&project, "HEAD").exits(1).says("needs a git repository");
    project.commit();
    project.commit();
    against(&project, "nonesuch").exits(1).says("knows no revision nonesuch");
    project.shell("git clone -q --depth 1 \"file://$PWD\" shallow").exits(0);
    against(&project, "HEAD~1 -f shallow/cluster.toml").exits(1).says("fetch-depth: 0");
}

#[test]
fn a_parent_folder_is_found_through_a_link() {
    let project = Project::new("");
    project.write("envs/prod/cluster.toml", format!("include = [\"../shared.toml\"]\n{}", cluster(1, 0)));
    project.shell("ln -s envs/prod prod; touch shared.toml envs/shared.toml").exits(0);
    project.commit();
    project.write("envs/shared.toml", "defaults.k3s.kubelet-arg = ['a=1', 'b=2']");
    against(&project, "HEAD -f prod/cluster.toml").exits(0).says("1 to change");
    project.commit();
    project.write("envs/shared.toml", "defaults.k3s.kubelet-arg = ['b=2', 'a=1']");
    against(&project, "HEAD -f prod/cluster.toml --detailed-exitcode").exits(0);
}

#[test]
fn what_files_cannot_show_is_named() {
    let project = committed(&cluster(1, 0));
    project.edit(
        "[defaults]",
        "[network]\napi_sources = ['0.0.0.0/0']\n[artifacts]\nfolder = 'x'\n[defaults]\nssh.port = 2222",
    );
    against(&project, "HEAD").exits(0).says("`api_sources`").says("`artifacts`").says("1 to change, 0 to remove");
}
