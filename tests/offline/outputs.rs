//! Text, Markdown and JSON, for each kind of plan.

use crate::support::{Project, VERSION, cluster, node};

fn snapshot(name: &str, project: &Project) {
    let schema = jsonschema::validator_for(&project.ok("schema plan").json()).unwrap();
    let outputs = ["text", "markdown", "json"].map(|format| project.run(&format!("plan --format {format}")));
    schema.validate(&outputs[2].json()).unwrap();
    insta::assert_snapshot!(name, outputs.map(|ran| ran.stdout).join("\n════════\n\n"));
}

fn edited(edit: impl Fn(&Project)) -> Project {
    let project =
        Project::applied(&cluster(3, 2).replace("[defaults]", "tls_sans = [\"k8s.example.com\"]\n[defaults]"));
    edit(&project);
    project
}

#[test]
fn a_new_cluster() {
    snapshot("new_cluster", &Project::simulated(&cluster(3, 2)));
}

#[test]
fn adding() {
    snapshot("adding", &edited(|project| project.append(&node("w-3", "192.0.2.23", ""))));
}

#[test]
fn removing() {
    snapshot("removing", &edited(|project| ["cp-3", "w-2"].into_iter().for_each(|name| project.remove(name))));
}

#[test]
fn a_server_setting() {
    snapshot(
        "server_setting",
        &edited(|project| project.edit("\"k8s.example.com\"", "\"k8s.example.com\", \"kube.example.com\"")),
    );
}

#[test]
fn a_version_change() {
    snapshot("version_change", &edited(|project| project.edit(VERSION, "v1.34.4+k3s1")));
}

#[test]
fn drift() {
    let project = edited(|project| drop(project.ok("sim set w-1 stopped")));
    // The simulator has no command that edits a file by hand, so its model is edited instead.
    project.edit_model(|model| {
        let on_disk = &mut model["hosts"]["w-2.example.com"]["machine"]["occupant"]["node"]["on_disk"];
        let config = on_disk["/etc/rancher/k3s/config.yaml"].as_array_mut().unwrap();
        config.push(serde_json::json!({ "shown": "debug: true" }));
    });
    snapshot("drift", &project);
    project.run("plan --detailed-exitcode").exits(2);
}

#[test]
fn a_blocked_node() {
    snapshot("blocked", &edited(|project| drop(project.ok("sim set w-1 unreachable"))));
}

#[test]
fn no_change() {
    snapshot("no_change", &edited(|_| ()));
}

#[test]
fn graphs() {
    let project = edited(|project| project.set(&(cluster(3, 1) + &node("w-3", "a", "") + &node("w-4", "b", ""))));
    insta::assert_snapshot!(project.ok("graph").stdout + &project.ok("graph --format mermaid").stdout);
}

#[test]
fn no_secret_is_in_any_output_or_file() {
    let secrets = |mark: &str| {
        cluster(1, 1).replace(
            "[defaults]",
            &format!(
                r#"[artifacts]
mirror = "https://me:{mark}@mirror.example.com"
[defaults]
ssh = {{ sudo_password = {{ env = "SECRET" }}, passphrase = {{ command = ["echo", "{mark}"] }} }}
k3s = {{ vpn-auth = "name=tailscale,joinKey={mark}", resolv-conf = {{ file = "secret" }}, kubelet-arg = ["x-token={mark}", {{ env = "SECRET" }}] }}
server.k3s = {{ etcd-s3-secret-key = "{mark}", etcd-s3-proxy = "http://me:{mark}@proxy", etcd-arg = ["discovery=https://{mark}@example.com"] }}"#
            ),
        )
    };
    let mut project = Project::simulated(&secrets("MARKER1"));
    project.environment.insert("SECRET".into(), "MARKER".into());
    project.write("secret", "MARKER");
    project.commit();
    project.ok("apply --yes -vvv").never_says("MARKER");
    project.set(&secrets("MARKER2"));
    for format in ["text", "json", "markdown"] {
        for command in ["plan --out out/saved", "plan --against HEAD", "plan --no-refresh", "show out/saved"] {
            project
                .ok(&format!("{command} --format {format} -vvv"))
                .says("etcd-s3-proxy: (hidden)")
                .never_says("MARKER");
        }
    }
    project.ok("apply out/saved -vvv").never_says("MARKER");
    assert!(!(project.all_files(".clusterplan") + &project.all_files("out")).contains("MARKER"));
}

#[test]
fn a_rename_and_stages_that_overlap() {
    let project = edited(|project| {
        project.edit("w-1 = { ", "web = { was = \"w-1\", labels.tier = \"web\", ");
        project.edit("w-2 = { ", "w-2 = { k3s.debug = true, ");
        project.append(&node("w-3", "192.0.2.23", ""));
    });
    snapshot("rename", &project);
}

#[test]
fn the_time_is_the_longest_path_through_what_real_runs_took() {
    let mut project = Project::applied(&cluster(3, 2));
    project.edit("[defaults]", "[defaults]\nk3s.debug = true\n[rollout]\nmax_unavailable = 2");
    project.apply();
    project.edit("debug = true", "debug = false");
    project.ok("plan").never_says("should take");

    // From here on, the simulator's observation stands in for a real one, and its runs are forgotten.
    project.flags = ["--no-refresh", "--state", ".clusterplan/simulator.sqlite"].map(String::from).into();
    let database = rusqlite::Connection::open(project.path(".clusterplan/simulator.sqlite")).unwrap();
    database.execute("DELETE FROM journal", []).unwrap();
    let note = |cluster: &str, id: &str, end: Option<&str>, failure: Option<&str>| {
        let (start, end) = ("2026-01-01T01:00:00Z", end.map(|time| format!("2026-01-01T{time}Z")));
        let run = "INSERT INTO runs (cluster, command, operator, started_at) VALUES (?, 'apply', 'me', ?)";
        database.execute(run, (cluster, start)).unwrap();
        let entry = "INSERT INTO journal VALUES (last_insert_rowid(), ?, ?, ?, ?)";
        database.execute(entry, (id, start, end, failure)).unwrap();
    };
    let seconds = || project.plan().0["estimated_seconds"].as_u64();
    note("shop", "restart/cp-1", Some("01:09:00"), Some("it failed"));
    note("shop", "restart/cp-1", None, None);
    note("shop", "restart/cp-1", Some("00:59:00"), None);
    note("other", "restart/cp-1", Some("01:09:00"), None);
    note("shop", "reboot/cp-1", Some("01:09:00"), None);
    assert_eq!(seconds(), None);
    project.ok("plan").never_says("should take");

    // Three servers in turn, beside two agents at once.
    note("shop", "restart/gone", Some("01:00:40"), None);
    assert_eq!(seconds(), Some(120));
    project.ok("plan").says("Time     It should take about 2 minutes, going by earlier runs.");
    project.ok("plan --format markdown").says("It should take about 2 minutes");
    project.ok("plan --out saved");
    for (server, end) in [("cp-1", 10), ("cp-1", 10), ("cp-1", 50), ("cp-2", 40), ("cp-2", 40)] {
        note("shop", &format!("restart/{server}"), Some(&format!("01:00:{end}")), None);
    }
    assert_eq!(seconds(), Some(10 + 40 + 40));
    note("shop", "restart/w-1", Some("01:05:00"), None);
    assert_eq!(seconds(), Some(300));
    project.edit("w-2 = { ", "w-2 = { labels.a = 'b', ");
    assert_eq!(seconds(), None, "no update of a node has been timed");

    project.flags.clear();
    project.ok("show saved").says("about 2 minutes");
}
