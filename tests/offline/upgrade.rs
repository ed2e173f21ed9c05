//! `clusterplan upgrade`, and the same checks in a plan.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Project, VERSION, cluster, on_kubeadm, on_talos, with_defaults};

/// v1.34 no longer serves it.
const POLICY: &str =
    "apiVersion: admissionregistration.k8s.io/v1beta1\nkind: ValidatingAdmissionPolicy\nmetadata:\n  name: strict\n";
const STACK: &str = "[stacks.rules]\npath = 'rules'\n";

fn versions(answer: &Value) -> Vec<&str> {
    answer["steps"].as_array().unwrap().iter().map(|step| step["version"].as_str().unwrap()).collect()
}

/// The messages of the findings that block a step.
fn obstacles(answer: &Value, step: usize) -> Vec<&str> {
    let findings = answer["steps"][step]["findings"].as_array().unwrap().iter();
    findings.filter(|finding| finding["blocks"] == true).map(|finding| finding["message"].as_str().unwrap()).collect()
}

fn offline(project: &Project, to: &str) -> Value {
    project.run(&format!("upgrade --no-refresh --format json --to {to}")).json()
}

#[test]
fn a_stack_with_an_api_that_the_next_minor_removes_blocks_the_upgrade_and_names_the_file() {
    let k3s = cluster(1, 1);
    for (file, to) in [(on_kubeadm(&k3s), "v1.34.3"), (on_talos(&k3s), "v1.34.3"), (k3s, VERSION)] {
        let old = file.replace("v1.34.3", "v1.33.9") + STACK;
        let project = Project::simulated(&old);
        project.write("rules/policy.yaml", POLICY);
        project.apply();
        project.commit();
        let cause =
            "rules/policy.yaml: ValidatingAdmissionPolicy.admissionregistration.k8s.io strict of the stack rules";
        project.run(&format!("upgrade --to {to} --write")).exits(1).says(cause);
        assert_eq!(project.read("cluster.toml"), old);

        project.edit("v1.33.9", "v1.34.3");
        project.run("apply --yes").exits(1).says(cause).never_says("start  ");
        project.review("").exits(1).says(cause).says("move it to admissionregistration.k8s.io/v1");
        project.ok("plan --only rules");
        project.write("rules/policy.yaml", POLICY.replace("v1beta1", "v1"));
        project.review("").exits(0).says("the Helm releases and the API's clients were not checked");
        project.apply();
    }
}

#[test]
fn an_upgrade_that_has_begun_is_only_warned_of_a_removed_api() {
    let project = Project::applied(&cluster(3, 0).replace("v1.34.3", "v1.33.9"));
    project.edit("v1.33.9", "v1.34.3");
    project.ok("apply --yes --only cp-1");
    project.append(STACK);
    project.write("rules/policy.yaml", POLICY);
    project.ok("plan").says("which v1.34 no longer serves");
}

#[test]
fn the_path_takes_the_newest_release_of_each_minor_from_a_mirror_or_a_folder() {
    let project = Project::new("");
    let site = project.serve("127.0.0.1", "");
    let mirror = format!("[artifacts]\nmirror = '{}/releases/'\n", site.url.replace("//", "//me:MARKER@"));
    project.set(&(cluster(1, 0) + &mirror));
    project.run("upgrade --no-refresh").exits(1).says("cannot download `channels`").never_says("MARKER");

    let latest = ["v1.33.9+k3s1", "v1.34.9+k3s1", "v1.35.7+k3s2", "v1.36.4+k3s1", "v1.37.0-rc1+k3s1"];
    let channels: Vec<_> = latest.iter().map(|latest| json!({ "type": "channel", "latest": latest })).collect();
    project.write("site/releases/channels", json!({ "data": channels }).to_string());
    let newest = || project.ok("upgrade --no-refresh --format json").json();
    assert_eq!(versions(&newest()), ["v1.35.7+k3s2", "v1.36.4+k3s1"]);
    assert_eq!(newest()["next"], "v1.35.7+k3s2");

    let log = project.read("site/log");
    assert_eq!(versions(&offline(&project, "v1.36.1+k3s1")), ["v1.35", "v1.36.1+k3s1"]);
    project.run("upgrade --no-refresh --to v1.36.1+k3s1 --write").exits(1).says("none of its releases was found");
    assert_eq!(project.read("site/log"), log);

    project.set(&(on_kubeadm(&cluster(1, 0)) + &mirror));
    project.write("site/releases/stable.txt", "v1.37.2\n");
    project.write("site/releases/stable-1.35.txt", "v1.35.8");
    assert_eq!(versions(&newest()), ["v1.35.8", "v1.36", "v1.37.2"]);

    // etcd 3.7 needs a late patch release first.
    project.set(&(cluster(1, 0).replace("v1.34.3", "v1.36.1") + "[artifacts]\nfolder = 'kept'\n"));
    ["v1.36.4+k3s1", "v1.37.1+k3s1", "notes"].iter().for_each(|name| project.write(&format!("kept/{name}/k3s"), ""));
    assert_eq!(versions(&newest()), ["v1.36.4+k3s1", "v1.37.1+k3s1"]);
    assert_eq!(versions(&offline(&project, "v1.37.1+k3s1")), ["v1.36.2+k3s1", "v1.37.1+k3s1"]);
    project.edit("v1.36.1", "v1.32.5");
    project.write("kept/v1.33.13+k3s2/k3s", "");
    assert_eq!(versions(&offline(&project, VERSION)), ["v1.33.7+k3s3", VERSION]);
    assert_eq!(versions(&offline(&project, "v1.33.13+k3s2")), ["v1.33.7+k3s3", "v1.33.13+k3s2"]);
    project.edit("v1.32.5", "v1.37.1");
    project.ok("upgrade --no-refresh --write").says("There is no later release");
}

#[test]
fn removed_flags_and_gates_are_found_wherever_the_file_sets_them() {
    let k3s = cluster(1, 1);
    let patch =
        |fields: &str| on_kubeadm(&k3s).replace("[defaults]", &format!("[kubeadm]\npatches = [{fields}]\n[defaults]"));
    let talos = |patch: &str| with_defaults(&on_talos(&k3s), &format!("talos.patches = [{patch}]"));
    let cases = [
        (
            with_defaults(&k3s, "args.kubelet.pod-infra-container-image = 'a'"),
            "on cp-1, w-1, `args.kubelet` sets `pod-",
        ),
        (with_defaults(&k3s, "k3s.kubelet-arg = ['--pod-infra-container-image=a']"), "`k3s.kubelet-arg` sets `pod-"),
        (with_defaults(&k3s, "kubelet.featureGates.ComponentSLIs = true"), "ComponentSLIs, which v1.35 no longer has"),
        (
            with_defaults(&k3s, "server.args.apiserver.feature-gates = 'JobManagedBy=false,ExecProbeTimeout=true'"),
            "on cp-1, `args.apiserver` sets the feature gate JobManagedBy, which v1.35 locks to true",
        ),
        (patch("{ kind = 'KubeProxyConfiguration', featureGates.LoadBalancerIPMode = true }"), "`kubeadm.patches`"),
        (
            patch(
                "{ kind = 'ClusterConfiguration', scheduler.extraArgs = [{ name = 'feature-gates', value = 'PodIndexLabel=true' }] }",
            ),
            "on cp-1, `kubeadm.patches` sets the feature gate PodIndexLabel",
        ),
        (talos("{ machine.kubelet.extraArgs.pod-infra-container-image = 'a' }"), "`talos.patches` sets `pod-"),
    ];
    for (file, cause) in cases {
        let (project, to) = (Project::applied(&file), if file.contains("+k3s") { "v1.35.1+k3s1" } else { "v1.35.1" });
        let answer = offline(&project, to);
        assert!(matches!(obstacles(&answer, 0)[..], [only] if only.contains(cause)), "{cause}: {answer:#}");
        project.ok("plan").never_says(cause);
        project.edit("v1.34.3", "v1.35.1");
        project.ok("plan").says(cause);
    }
}

#[test]
fn an_agent_that_is_held_back_blocks_nothing() {
    let file = with_defaults(&cluster(1, 1), "agent.args.kubelet.pod-infra-container-image = 'a'");
    assert_eq!(obstacles(&offline(&Project::new(&file), "v1.35.1+k3s1"), 0).len(), 1);
    let held = Project::new(&with_defaults(&file, "agent.version = 'v1.34.1+k3s1'"));
    assert_eq!(offline(&held, "v1.35.1+k3s1")["next"], "v1.35.1+k3s1");
}

#[test]
fn a_charts_range_blocks_the_step_that_leaves_it() {
    let project = Project::new(&(cluster(1, 0) + "[charts.web]\npath = 'web'\n"));
    let cases = [
        (">= 1.29.0-0 < 1.36.0-0", Some(1)),
        (">=1.29, <=1.35", Some(1)),
        ("1.30 - 1.34", Some(0)),
        ("~1.34.0 || 1.35.x", Some(1)),
        ("!=1.36.0", Some(1)),
        ("<=1.36.0-0", Some(1)),
        ("^v1.20.0-0", None),
        (">1.33", None),
        ("*", None),
        ("<1.30", None),
    ];
    for (range, step) in cases {
        project.write("web/Chart.yaml", format!("apiVersion: v2\nname: web\nversion: 1.0.0\nkubeVersion: '{range}'\n"));
        let answer = offline(&project, "v1.36.0+k3s1");
        assert_eq!((0..2).find(|&step| !obstacles(&answer, step).is_empty()), step, "{range}: {answer:#}");
        assert!(!answer.to_string().contains("cannot be read"), "{range}");
    }
    project.write("web/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\nkubeVersion: '1.2.3.4 - é'\n");
    project.ok("upgrade --no-refresh --to v1.35.0+k3s1").says("the `kubeVersion` of the chart web cannot be read");
}

#[test]
fn each_distribution_tells_of_its_own_parts() {
    let project = Project::new(&cluster(1, 0).replace("v1.34.3", "v1.31.9"));
    let run = |to: &str| project.run(&format!("upgrade --no-refresh --to {to}"));
    run(VERSION).exits(0).says("Traefik from v2 to v3").says("the path stops here").says("v1.32 ended on 2026-02-28");
    project.edit("[defaults]", "disable = ['traefik']\n[defaults]");
    run(VERSION).exits(0).never_says("Traefik");

    project.set(&on_kubeadm(&cluster(1, 0)));
    run("v1.37.0").exits(0).says("brings etcd 3.7").never_says("containerd");
    run("v1.38.0").exits(0).says("needs containerd 2.0");
    project.set(&on_talos(&cluster(1, 0)));
    let answer = offline(&project, "v1.36.0");
    assert!(obstacles(&answer, 0).is_empty() && obstacles(&answer, 1)[0].contains("Talos v1.12.6 does not run"));
}

#[test]
fn what_is_not_known_is_said_and_never_written() {
    let file = cluster(1, 0).replace("v1.34.3", "v1.80.0") + "[stacks.built]\npath = 'built'\n";
    let project = Project::new(&file);
    project.write("built/kustomization.yaml", "resources: []\n");
    project
        .run("upgrade --no-refresh --to v1.81.0+k3s1 --write")
        .exits(1)
        .says("that v1.81.0+k3s1 removes are unknown")
        .says("the stacks built were not checked")
        .says("the hosts of cp-1 were not looked at")
        .says("--no-refresh was given")
        .never_says("nothing that was checked");
    assert_eq!(project.read("cluster.toml"), file);
    for (to, cause) in [("v1.79.0+k3s1", "downgrade"), ("v1.81.0", "write it like"), ("v2.0.0+k3s1", "more than 50")] {
        project.run(&format!("upgrade --no-refresh --to {to}")).exits(1).says(cause);
    }

    let host = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let project = Project::new(&cluster(1, 0).replace("cp-1.example.com", &host.local_addr().unwrap().to_string()));
    // It hangs up on every login.
    std::thread::spawn(move || host.incoming().for_each(drop));
    project.run("upgrade --to v1.35.1+k3s1 --write").exits(1).says("the cluster could not be checked");
    assert!(project.read("cluster.toml").contains(VERSION));
}

#[test]
fn write_changes_only_the_value_in_the_file_that_sets_it() {
    let base = format!(
        "\u{feff}# Since {VERSION}\r\n[cluster]\r\nname = 'shop'\r\nversion  =  '{VERSION}' # not {VERSION}\r\n"
    );
    let nodes = format!(
        "include = ['common/base.toml']\n[nodes]\ncp-1 = {{ role = 'server', host = 'a' }}\n\
         w-1 = {{ role = 'agent', host = 'b', version = '{VERSION}' }}\n"
    );
    let project = Project::simulated(&nodes);
    project.write("common/base.toml", &base);
    std::fs::set_permissions(project.path("common/base.toml"), PermissionsExt::from_mode(0o664)).unwrap();
    project.apply();
    project.ok("upgrade --to v1.35.1+k3s1");
    assert_eq!(project.read("common/base.toml"), base);

    project.ok("upgrade --to v1.35.1+k3s1 --write").says("to common/base.toml").says("still holds back w-1");
    let written = base.replace(&format!("'{VERSION}'"), "'v1.35.1+k3s1'");
    assert_eq!((project.read("common/base.toml"), project.read("cluster.toml")), (written.clone(), nodes));
    assert_eq!(project.path("common/base.toml").metadata().unwrap().permissions().mode() & 0o777, 0o664);
    // The path begins at what the cluster runs, so a second edit cannot skip a minor version.
    project.run("upgrade --to v1.36.1+k3s1 --write").exits(1);
    project.run("upgrade --to v1.35.0+k3s1 --write").exits(1).says("is not applied yet");
    assert_eq!(project.read("common/base.toml"), written);

    let held = cluster(1, 1).replace("cp-1.example.com\"", &format!("a\", version = '{VERSION}'"));
    let project = Project::new(&held);
    project.run("upgrade --no-refresh --to v1.35.1+k3s1 --write").exits(1).says("agents would be newer");
    assert_eq!(project.read("cluster.toml"), held);

    let nodes = json!({ "a": { "role": "server", "host": "a" } });
    let text = format!("{:#}", json!({ "cluster": { "name": "shop", "version": VERSION }, "nodes": nodes }));
    project.write("c.json", &text);
    project.ok("upgrade -f c.json --no-refresh --to v1.35.1+k3s1 --write");
    assert_eq!(project.read("c.json"), text.replace(VERSION, "v1.35.1+k3s1"));
}

#[test]
fn markdown_keeps_a_users_text_as_text_and_fits_its_budget() {
    let project = Project::new(&(cluster(1, 0).replace("v1.34.3", "v1.33.9") + STACK));
    let policies: Vec<_> = (0..20).map(|number| POLICY.replace("strict", &format!("a{number}"))).collect();
    project.write("rules/<img src=x> @all.yaml", policies.join("---\n"));
    let run =
        |flags: &str| project.run(&format!("upgrade --no-refresh --to {VERSION} --format markdown {flags}")).stdout;
    let html = comrak::markdown_to_html(&run(""), &comrak::Options::default());
    assert!(html.contains("<code>rules/&lt;img</code>") && html.contains("<code>@all.yaml</code>"), "{html}");
    let cut = run("--max-bytes 1000");
    assert!(cut.len() <= 1000 && cut.contains("is blocked") && cut.contains("Detail was cut"), "{cut}");
}
