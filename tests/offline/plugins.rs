//! Plugins, good and bad. None of these has a running machine, so no connection is made.

use crate::support::{Project, VERSION, repository};

const DESCRIPTION: &str =
    r#"{"protocol": 1, "schema": {"type": "object", "properties": {"size": {"type": "integer"}}}, "replace": []}"#;

pub fn with_programs(provider: &str, programs: &[(&str, &str)]) -> Project {
    let mut project = Project::new(&format!(
        "[cluster]\nname = \"shop\"\nversion = \"{VERSION}\"\n[nodes.cp-1]\nrole = \"server\"\nprovider = \"{provider}\"\n"
    ));
    for (name, text) in programs {
        // Written by another process, so that no thread of this one holds it open when it runs.
        project.write("draft", text);
        project.shell(&format!("mkdir -p bin; install draft bin/{name}")).exits(0);
    }
    project
        .environment
        .insert("PATH".into(), format!("{}:/usr/local/bin:/usr/bin:/bin", project.path("bin").display()));
    project
}

/// A plugin that describes itself well, and otherwise runs `script`.
pub fn plugin(script: &str) -> Project {
    let text = format!(
        "#!/bin/sh\ntouch \"$HOME/ran\"\nread -r request\ncase $request in *describe*) echo '{DESCRIPTION}' ;; *) {script} ;; esac\n"
    );
    with_programs("acme", &[("clusterplan-provider-acme", &text)])
}

#[test]
fn a_broken_plugins_machines_are_unknown_and_never_absent() {
    let raw = |text: &str| with_programs("acme", &[("clusterplan-provider-acme", &format!("#!/bin/sh\n{text}\n"))]);
    for (project, words) in [
        (with_programs("acme", &[]), "clusterplan-provider-acme is not on PATH"),
        (plugin("kill -KILL $$"), "failed to observe"),
        (plugin("echo '{\"machines\": []}'; exit 3"), "with status 3"),
        (plugin("yes"), "printed more than 16 MiB"),
        (plugin("yes >&2"), "printed more than 16 MiB"),
        (plugin("echo rubbish"), "did not answer `observe` with one JSON object"),
        (plugin("echo {}"), "missing field `machines`"),
        (plugin("echo '{\"error\": \"the quota is spent\"}'"), "could not observe: the quota is spent"),
        (raw("echo '{\"protocol\": 2}'"), "speaks protocol 2"),
        (raw("exec sleep 600"), "did not answer within 10 s"),
    ] {
        project.run("apply --yes").exits(1).says(words).says("0 to add");
    }
}

#[test]
fn a_plugins_settings_are_checked_by_its_schema_and_it_never_runs_offline() {
    let project = plugin("echo '{\"machines\": []}'");
    project.commit();
    project.append("acme = { sise = 1 }\n");
    for command in ["validate", "apply --simulate --yes", "plan --against HEAD"] {
        project.ok(command);
    }
    assert!(!project.path("ran").exists());
    project.run("plan").exits(1).says("cluster.toml:7: unknown key `acme.sise`").says("did you mean `size`?");
    project.edit("sise", "size");
    project.ok("plan").says("create the machine").says("+ size: 1");
}

#[test]
fn the_example_plugin_drives_multipass() {
    let multipass = r#"#!/bin/sh
        cd "$HOME"; echo "$*" >>calls
        case $1 in
        list) echo "{\"list\": [$(cat vm 2>/dev/null)]}" ;;
        launch) grep -q ed25519_private && echo '{"name": "shop-cp-1", "state": "Stopped", "ipv4": []}' >vm; echo 'no boot' >&2; exit 2 ;;
        start) echo 'no boot' >&2; exit 2 ;;
        delete) rm vm ;;
        esac"#;
    let example =
        std::fs::read_to_string(repository().join("examples/plugins/clusterplan-provider-multipass")).unwrap();
    let project = with_programs("multipass", &[("clusterplan-provider-multipass", &example), ("multipass", multipass)]);
    project.write("vm", r#"{"name": "shop-cp-1", "state": "Stopped", "ipv4": []}"#);
    project.run("apply --yes").exits(1).says("without this cluster's mark");
    project.write("vm", "");
    project.run("apply --yes").exits(1).says("multipass launch: no boot");
    project.append("multipass.cpus = 4\n");
    project.run("apply --yes").exits(1).says("start-machine/cp-1");
    project.shell(r#"echo '{"method": "delete", "cluster": "shop", "host": null, "name": "shop-cp-1"}' | clusterplan-provider-multipass"#).exits(0);
    let calls = project.read("calls").replace("list --format json\n", "");
    let launch = "launch --name=shop-cp-1 --cpus=2 --memory=4G --disk=30G --cloud-init=- -- 24.04";
    assert_eq!(
        calls,
        format!("{launch}\nstop shop-cp-1\nset local.shop-cp-1.cpus=4\nstart shop-cp-1\ndelete --purge shop-cp-1\n")
    );
}

#[test]
fn a_plugins_secret_reaches_it_on_standard_input_and_nothing_else() {
    let script = r#"#!/bin/sh
        read -r request
        case $request in
        *describe*) echo '{"protocol": 1, "secrets": ["login"]}' ;;
        *observe*) echo "$request" >"$HOME/observed"; echo '{"machines": []}' ;;
        *) echo "$request" >"$HOME/created"; echo '{"error": "s3same-0pen-5678 has expired"}' ;;
        esac"#;
    let mut project = with_programs("acme", &[("clusterplan-provider-acme", script)]);
    project.append("acme.size = 1\n[defaults]\nacme.login = { env = \"ACME\" }\n");
    project.run("plan").exits(1).says("the environment variable ACME is not set").says("0 to add");
    project.environment.insert("ACME".into(), "s3same-0pen-5678".into());
    project.ok("plan --out saved").says("+ size: 1").never_says("login");
    project.run("apply --yes").exits(1).says("has expired").never_says("s3same");
    for request in ["observed", "created"] {
        let request: serde_json::Value = serde_json::from_str(&project.read(request)).unwrap();
        assert_eq!(request["secrets"], serde_json::json!({ "login": "s3same-0pen-5678" }));
        assert!(request["settings"]["login"].is_null());
    }
    assert!(!(project.read("saved") + &project.all_files(".clusterplan")).contains("s3same"));

    project.append("[nodes.w-1]\nrole = \"agent\"\nprovider = \"acme\"\nacme.login = { env = \"OTHER\" }\n");
    project.run("plan").exits(1).says("w-1 reaches acme in another way");
    project.edit("{ env = \"OTHER\" }", "\"in the clear\"");
    project.run("plan").exits(1).says("where a secret is kept").never_says("in the clear").never_says("another way");
    // The last of its machines is deleted with the secret that the defaults still hold.
    project.set(&crate::support::cluster(1, 0).replace("[defaults]", "[defaults]\nacme.login = { env = \"ACME\" }"));
    project.ok("validate");
}
