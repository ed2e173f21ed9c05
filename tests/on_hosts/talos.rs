//! Talos, through the real `talosctl`, on Metal3 and on hosts in maintenance mode.

use std::process::Stdio;
use std::time::Duration;

use crate::backups::assert_damage_is_found;
use crate::lab::eventually;
use crate::support::Project;
use crate::talos_lab::TalosLab;

const SERVERS: [&str; 3] = ["bm-1", "bm-2", "bm-3"];

/// Each server's events of these kinds come in one stretch, with none of another server's in between.
#[track_caller]
fn assert_one_server_at_a_time(lab: &TalosLab, since: usize) {
    let events =
        lab.events().into_iter().skip(since).filter(|event| SERVERS.iter().any(|server| event["host"] == *server));
    let events =
        events.filter(|event| ["applied", "rebooting", "upgraded", "booted"].iter().any(|what| event["what"] == *what));
    let mut turns: Vec<_> = events.map(|event| event["host"].clone()).collect();
    turns.dedup();
    assert_eq!(turns.len(), 3, "{turns:?}");
}

#[track_caller]
pub fn kubectl(project: &Project, arguments: &str) -> String {
    project.shell(&format!("kubectl --kubeconfig kubeconfig {arguments}")).exits(0).stdout
}

#[test]
fn a_cluster_on_metal3_is_built_patched_upgraded_shrunk_and_destroyed() {
    let lab = TalosLab::up(5, 0);
    let project = lab.on_metal3(3, 2);
    project.append(
        "labels = { \"node-role.kubernetes.io/worker\" = \"\" }\ntaints = [\"tier=web:NoSchedule\"]\nkubelet.maxPods = 200\n\
         [stacks.one]\ninline = \"{apiVersion: v1, kind: ConfigMap, metadata: {name: one, namespace: default}}\"\n\
         [api]\npod_security = { enforce = \"restricted\" }\naudit_policy = { apiVersion = \"audit.k8s.io/v1\", kind = \"Policy\", rules = [{ level = \"None\" }] }\n\
         [rollout]\ncheck = [\"kubectl\", \"get\", \"nodes\"]\n",
    );
    project.run("status").exits(1).says("SecretsReady: the cluster has no secrets yet");
    project.ok("plan");
    assert_eq!(lab.manage("get secrets -o name"), "");
    project.apply();
    assert_eq!(lab.hosts_that("bootstrapped", 0), ["bm-1"]);
    assert_eq!(lab.claims().len(), 5);
    project
        .ok("status")
        .says("SecretsReady, TalosconfigReady, InfrastructureReady, BootstrapReady, ControlPlaneInitialized");
    project.write("kubeconfig", project.ok("kubeconfig").stdout);
    project.write("talosconfig", project.ok("talosconfig").stdout);
    assert_eq!(kubectl(&project, "get nodes -l node-role.kubernetes.io/worker -o name"), "node/w-1\nnode/w-2\n");
    kubectl(&project, "get configmap one");
    let config =
        "talosctl --talosconfig talosconfig -e 10.88.0.12 -n 10.88.0.12 get machineconfig v1alpha1 -o jsonpath={.spec}";
    project.shell(config).exits(0).says("enforce: restricted").never_says("enforce: baseline").says("level: None");
    project.shell("talosctl --talosconfig talosconfig -n 10.88.0.13 etcd members").exits(0).says("cp-3");

    let revisions = || lab.manage("get bmh -o jsonpath={.items[*].metadata.resourceVersion}");
    let (before, quiet) = (revisions(), lab.events().len());
    assert_eq!(before.split_whitespace().count(), 5);
    project.fresh_clone().ok("apply --yes").says("No changes");
    assert_eq!((revisions(), lab.events().len()), (before, quiet));

    project.edit("[defaults]\n", "[defaults]\nserver.args.apiserver.event-ttl = \"2h\"\n");
    project.apply().says("event-ttl: 2h").says("without a reboot");
    assert_one_server_at_a_time(&lab, quiet);
    assert!(lab.hosts_that("rebooting", quiet).is_empty());

    let since = lab.events().len();
    project.edit("\nversion = \"v1.12.6\"", "\nversion = \"v1.12.7\"");
    project.edit("v1.33.5", "v1.34.3");
    project.edit("[defaults]\n", "[defaults]\ntalos.patches = [{ machine.env.HTTPS_PROXY = \"http://MARK\" }]\n");
    project.apply().says("takes a reboot").never_says("MARK");
    // The control planes come first, and take no reboot.
    let staged = |event: &serde_json::Value| event["what"] == "applied" && event["mode"] == "staged";
    assert_one_server_at_a_time(&lab, since + lab.events().iter().skip(since).position(staged).unwrap());
    assert_eq!(lab.hosts_that("kubelet-newer-than-api", 0), [""; 0]);
    // The pool's members claimed their hosts at once, so either may have either.
    let mut upgraded = lab.hosts_that("upgraded", since);
    upgraded[3..].sort();
    assert_eq!(upgraded[2..], ["bm-1", "bm-4", "bm-5"]);
    assert_eq!(kubectl(&project, "get nodes -o wide").matches("Talos (v1.12.7)").count(), 5);
    assert!(kubectl(&project, "-n kube-system get daemonset kube-proxy -o wide").contains("kube-proxy:v1.34.3"));
    project.ok("snapshot save");
    project.ok("snapshot list").says("pre-change").says("on-demand");

    project.edit("count = 2", "count = 1");
    project.remove("cp-3");
    project.run("apply --yes").exits(1).says("--allow-destroy");
    project.apply();
    assert_eq!((lab.hosts_that("etcd-left", 0), lab.claims().len()), (vec!["bm-3".to_owned()], 3));
    assert_eq!(kubectl(&project, "get nodes -o name"), "node/cp-1\nnode/cp-2\nnode/w-1\n");

    project.edit("count = 1", "count = 1\nmetal3.image = \"http://images.invalid/v1.12.7/openstack-amd64.raw\"");
    assert!(project.plan().orders("delete-machine/w-1", "create-machine/w-1"));
    project.apply();

    let bundle = project.shell(config).exits(0).stdout;
    let token = bundle.split_whitespace().skip_while(|word| *word != "token:").nth(1).unwrap();
    assert!(!project.all_files(".clusterplan").contains(token) && !project.all_files(".clusterplan").contains("MARK"));
    project.ok("destroy --yes --allow-destroy");
    lab.assert_released();
}

/// Kills the command whenever something has happened in the lab, until it ends by itself.
fn kill_at_each_step(lab: &TalosLab, project: &Project, command: &str) -> usize {
    // Each run that is to change a member begins with a snapshot.
    let steps = || lab.events().iter().filter(|event| event["what"] != "snapshot").count();
    for kills in 0..100 {
        // Otherwise each run would wait for the last one's lock to lapse.
        lab.manage("delete leases --all");
        let seen = steps();
        let mut run = project.command(command).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while run.try_wait().unwrap().is_none() && steps() == seen {
            std::thread::sleep(Duration::from_millis(5));
        }
        run.kill().unwrap();
        if run.wait().unwrap().success() {
            return kills;
        }
    }
    panic!("it never ends: {}", project.run(command).all());
}

#[test]
fn killed_runs_bootstrap_once_keep_their_secrets_and_leak_no_claim() {
    let lab = TalosLab::up(5, 0);
    let project = lab.on_metal3(3, 1);
    assert!(kill_at_each_step(&lab, &project, "apply --yes") >= 8);
    project.ok("plan --detailed-exitcode");
    assert_eq!(lab.hosts_that("bootstrapped", 0), ["bm-1"]);
    assert_eq!((lab.hosts_that("claimed", 0).len(), lab.hosts_that("provisioned", 0).len()), (4, 4));

    let since = lab.events().len();
    project.edit(
        "[defaults]\n",
        "[defaults]\nserver.talos.patches = [{ machine.sysctls = { \"vm.swappiness\" = \"1\" } }]\n",
    );
    project.edit("count = 1", "count = 0");
    kill_at_each_step(&lab, &project, "apply --yes --allow-destroy");
    project.ok("plan --detailed-exitcode");
    assert_one_server_at_a_time(&lab, since);
    assert_eq!(lab.claims().len(), 3);
    kill_at_each_step(&lab, &project, "destroy --yes --allow-destroy");
    lab.assert_released();
}

#[test]
fn what_goes_wrong_on_metal3_is_named_and_harms_nothing() {
    let lab = TalosLab::up(4, 0);
    let project = lab.on_metal3(3, 0);
    let file = project.read("cluster.toml");
    for (from, to, words) in [
        ("[defaults]\n", "[defaults]\ntalos.patches = [{ machine.tokn = \"MARK\" }]\n", "tokn"),
        (
            "[defaults]\n",
            "[defaults]\ntalos.patches = [{ cluster.network.dnsDomain = \"a b\" }]\n",
            "not a valid DNS name",
        ),
        ("[defaults]\n", "[defaults]\ntalos.patches = [{ machine.type = \"worker\" }]\n", "not the node's `role`"),
        ("invalid/v1.12.6", "invalid/v1.9.0", "its image has Talos v1.9.0"),
        ("bm-3", "bm-9", "has no BareMetalHost bm-9"),
        ("count = 0", "count = 2", "w-2: none of the"),
    ] {
        project.set(&file.replace(from, to));
        project.run("apply --yes").exits(1).says(words).never_says("MARK");
    }
    project.set(&file);
    lab.manage(r#"patch bmh bm-2 --type=merge -p {"spec":{"consumerRef":{"kind":"Metal3Machine","name":"theirs"}}}"#);
    project.run("apply --yes").exits(1).says("the host bm-2 is held by the Metal3Machine theirs");
    assert_eq!((lab.claims(), lab.manage("get secrets -o name")), (vec!["theirs".to_owned()], String::new()));
    lab.manage(r#"patch bmh bm-2 --type=merge -p {"spec":{"consumerRef":null}}"#);

    lab.run(&["fail", "bm-3", "no suitable disk"]).exits(0);
    project.run("apply --yes").exits(1).says("the host bm-3 has a provisioning error: no suitable disk");
    assert!(lab.hosts_that("bootstrapped", 0).is_empty());
    lab.run(&["mend", "bm-3"]).exits(0);
    lab.run(&["stop", "bm-2"]).exits(0);
    // Two servers have booted with the former network, and the cluster must not be founded on that.
    let file = file.replace("[defaults]", "[network]\npod_cidr = \"10.40.0.0/16\"\n[defaults]");
    project.set(&file);
    let mut first = project.command("apply --yes").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the lock is held", || lab.manage("get leases -o jsonpath={..holderIdentity}").contains("apply"));
    project.fresh_clone().run("apply --yes").exits(1).says("the cluster is locked by");
    assert!(lab.hosts_that("bootstrapped", 0).is_empty(), "a server was unknown");
    lab.run(&["start", "bm-2"]).exits(0);
    assert!(first.wait().unwrap().success());

    let since = lab.events().len();
    project.set(
        &file
            .replace("\"4m\"", "\"20s\"")
            .replace("[defaults]\n", "[defaults]\nserver.args.apiserver.no-such-flag = 1\n"),
    );
    project
        .run("apply --yes")
        .exits(1)
        .says("waiting for kube-apiserver")
        .says("it runs with its former configuration again");
    assert_eq!(lab.hosts_that("applied", since), ["bm-2", "bm-2"]);
    project.set(&file.replace("10.40.", "10.50."));
    project.run("plan").exits(1).says("`pod_cidr` cannot change");
    project.set(&file);
    project.remove("cp-1");
    project.run("plan").exits(1).says("its address is the cluster's `endpoint`");
    project.set(&file);
    project.ok("plan --detailed-exitcode");

    lab.manage(r#"patch bmh bm-3 --type=merge -p {"spec":{"online":false}}"#);
    project.apply().says("its machine is stopped");

    lab.manage("delete secret lab-talos-secrets");
    project.run("apply --yes --allow-destroy").exits(1).says("the secrets bundle is missing");
    assert!(
        !lab.manage("get secrets -o name").contains("talos-secrets") && lab.hosts_that("bootstrapped", 0).len() == 1
    );
}

#[test]
fn a_server_that_joined_by_itself_leaves_etcd_before_it_is_wiped() {
    let lab = TalosLab::up(3, 0);
    let project = lab.on_metal3(3, 0);
    project.edit("\"bm-3\"", "\"bm-3\", node_name = \"other\"");
    let mut run = project.command("apply --yes").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("etcd is bootstrapped", || !lab.hosts_that("bootstrapped", 0).is_empty());
    run.kill().and(run.wait()).unwrap();
    eventually("the others have joined", || lab.hosts_that("etcd-joined", 0).len() == 2);
    project.remove("cp-3");
    project.apply();
    assert_eq!((lab.hosts_that("etcd-left", 0), lab.claims().len()), (vec!["bm-3".to_owned()], 2));
}

#[test]
fn two_clusters_never_claim_one_host() {
    let lab = TalosLab::up(1, 0);
    let projects = ["a", "b"].map(|name| {
        let project = lab.on_metal3(1, 0);
        project.edit("name = \"lab\"", &format!("name = \"{name}\""));
        project
    });
    let runs = projects
        .each_ref()
        .map(|project| project.command("apply --yes").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let mut ends = runs.map(|run| crate::support::Ran::from(run.wait_with_output().unwrap()));
    ends.sort_by_key(|ran| ran.code);
    let [winner, loser] = ends;
    winner.exits(0);
    loser.exits(1).says("the host bm-1 is held by");
    assert_eq!(lab.hosts_that("claimed", 0), ["bm-1"]);
}

#[test]
fn hosts_in_maintenance_mode_are_installed_mended_and_reset() {
    let lab = TalosLab::up(0, 2);
    let project = lab.project(
        "secrets.file = \"secrets.yaml\"\n[defaults]\ntalos.disk = \"/dev/sda\"\n[nodes]\n\
         cp-1 = { role = \"server\", host = \"10.88.0.51\", protect = true, static_pods.web = \"web.yaml\" }\n\
         w-1 = { role = \"agent\", host = \"10.88.0.52\", talos = { config.file = \"worker.yaml\", patches = [\"patch.yaml\"] } }\n",
    );
    project.edit("10.88.0.11", "10.88.0.51");
    project.write(
        "web.yaml",
        "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: a, image: b}]}}",
    );
    project.write("patch.yaml", "\u{feff}machine:\r\n  time:\r\n    servers: [one.invalid]\r\n---\r\n");
    project.run("plan").exits(1).says("the secrets bundle is not to be had");
    let generate = "talosctl gen secrets; talosctl gen config lab https://10.88.0.51:6443 --with-secrets secrets.yaml \
                    --kubernetes-version 1.33.5 -t worker";
    project.shell(generate).exits(0);
    let whole = project.read("worker.yaml");
    project.write(
        "worker.yaml",
        whole.replacen("    install:\n", "    install:\n        diskSelector: { size: 4GB }\n", 1),
    );
    assert_eq!(project.plan().blocked(), ["w-1"]);
    project.write("worker.yaml", whole);
    project.commit();
    project.apply().says("install over /dev/sda");
    assert_eq!(lab.hosts_that("bootstrapped", 0), ["mt-1"]);

    project.write("talosconfig", project.ok("talosconfig").stdout);
    let server = "talosctl --talosconfig talosconfig -e 10.88.0.51 -n 10.88.0.51 get machineconfig v1alpha1 -o yaml";
    project.shell(&format!("{server} | grep -q $(git rev-parse HEAD)")).exits(0);
    let talosctl = "talosctl --talosconfig talosconfig -e 10.88.0.52 -n 10.88.0.52";
    let edit = format!(
        "{talosctl} get machineconfig v1alpha1 -o jsonpath={{.spec}} | sed s/one.invalid/two.invalid/ >edited.yaml
         {talosctl} apply-config -f edited.yaml"
    );
    project.shell(&edit).exits(0);
    project.apply().says("edited outside clusterplan").never_says("two.invalid");

    project.write("kubeconfig", project.ok("kubeconfig").stdout);
    kubectl(&project, "create serviceaccount lone");
    kubectl(&project, r#"run lone --image a --overrides '{"spec":{"nodeName":"w-1","serviceAccountName":"lone"}}'"#);
    let running = r#"{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}"#;
    kubectl(&project, &format!("patch pod lone --subresource status -p '{running}'"));
    project.run("what-if --lose w-1 --detailed-exitcode").exits(2).says("default/lone");
    assert_eq!(project.run("plan --reboot --format json").json()["impact"]["applications"][0]["name"], "lone");
    kubectl(&project, "delete pod lone --force");
    project.ok("upgrade --to v1.34.3").never_says("not checked");

    let log = project.ok("logs w-1").stdout;
    assert_eq!((log.lines().count(), log.lines().last()), (200, Some("10.88.0.52: kubelet on w-1: line 299")));
    project.run("logs w-1 --follow").exits(1).says("line 299").says("has ended");
    let snapshot = project.ok("snapshot save").stdout.trim().to_owned();
    project.ok("snapshot verify").says("it is of this cluster").says("its nodes: cp-1, w-1");
    project.run("status").says("the newest good one is");
    assert_damage_is_found(&project, &snapshot);

    project.shell("mv secrets.yaml kept.yaml; talosctl gen secrets").exits(0);
    project.run("snapshot verify").exits(1).says("the secrets bundle is not the one");
    project.run("apply --yes --allow-destroy").exits(1).says("other secrets");
    project.shell("mv kept.yaml secrets.yaml").exits(0);

    project.edit("cp-1 = { ", "main = { was = \"cp-1\", ");
    project.edit("w-1 = { ", "web = { was = \"w-1\", ");
    project.write("patch.yaml", project.read("patch.yaml").replace("one.invalid", "three.invalid"));
    assert_eq!(project.plan().ids(), ["rename/main", "rename/web", "restart/web"]);
    project.apply();

    project.ok("apply --yes --allow-destroy --replace web");
    project.remove("web");
    project.apply();
    project.run("destroy --yes --allow-destroy").exits(1).says("protected");
    project.edit("protect = true", "protect = false");
    project.apply();
    project.ok("destroy --yes --allow-destroy");
    assert_eq!(lab.hosts_that("reset", 0), ["mt-2", "mt-2", "mt-1"]);
    assert!(project.plan().ids().contains(&"init-server/main"));
}
