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
    let mut model: serde_json::Value = serde_json::from_str(&project.read(".clusterplan/simulator.json")).unwrap();
    let config = &mut model["hosts"]["w-2.example.com"]["machine"]["occupant"]["node"]["on_disk"]["/etc/rancher/k3s/config.yaml"];
    config.as_array_mut().unwrap().push(serde_json::json!({ "shown": "debug: true" }));
    project.write(".clusterplan/simulator.json", model.to_string());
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
