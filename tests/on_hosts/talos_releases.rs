//! A cluster's life on the oldest and the newest release of Talos, and the way from one to the other.

use clusterplan_engine::types::stacks::manifest;
use serde_json::{Value, json};

use crate::support::Project;
use crate::talos::kubectl;
use crate::talos_lab::TalosLab;

const FACTORY: &str = "factory = \"http://10.88.0.1:8080\"\n";

/// Has the file and talosctl be of this release.
fn use_release(lab: &TalosLab, project: &mut Project, from: &str, to: &str) {
    project.edit(&format!("[talos]\nversion = \"{from}\""), &format!("[talos]\nversion = \"{to}\""));
    lab.choose_talosctl(project, &to[1..5]);
}

fn config_of(project: &Project, address: &str) -> String {
    let get = format!("talosctl --talosconfig talosconfig -e {address} -n {address} get machineconfig v1alpha1");
    project.shell(&format!("{get} -o jsonpath={{.spec}}")).exits(0).stdout
}

fn save_credentials(project: &Project) {
    for command in ["kubeconfig", "talosconfig"] {
        project.write(command, project.ok(command).stdout);
    }
}

fn inline_manifest(text: &str) -> String {
    let object =
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "seed" }, "data": { "a": text } });
    json!({ "cluster": { "inlineManifests": [{ "name": "seed", "contents": object.to_string() }] } }).to_string()
}

fn last_event(lab: &TalosLab, what: &str) -> Value {
    lab.events().into_iter().rfind(|event| event["what"] == what).unwrap()
}

/// Returns the configuration of a server as it was founded.
fn life(release: &str, next: &str) -> String {
    let lab = TalosLab::up(0, 4);
    (1..=4).for_each(|number| _ = lab.run(&["image", &format!("mt-{number}"), release]).exits(0));
    let mut project = lab.project(&format!(
        "{FACTORY}secrets.file = \"secrets.yaml\"\napi_access = {{ roles = [\"os:reader\"], namespaces = [\"default\"] }}\n\
         [api]\npod_security = {{ enforce = \"restricted\" }}\n\
         [defaults]\nname_from = \"fqdn\"\ntalos.disk = \"/dev/sda\"\ntalos.extensions = []\nkubelet.maxPods = 200\n\
         server.talos.patches = [\"inline.yaml\"]\n[nodes]\n\
         cp-1 = {{ role = \"server\", host = \"10.88.0.51\" }}\ncp-2 = {{ role = \"server\", host = \"10.88.0.52\" }}\n\
         cp-3 = {{ role = \"server\", host = \"10.88.0.53\", talos.patches = [\"volumes.yaml\"] }}\n\
         w-1 = {{ role = \"agent\", host = \"10.88.0.54\", name_from = \"hostname\" }}\n"
    ));
    use_release(&lab, &mut project, "v1.12.6", release);
    project.edit("10.88.0.11", "10.88.0.51");
    project.write("inline.yaml", inline_manifest("one"));
    project.write(
        "volumes.yaml",
        "{apiVersion: v1alpha1, kind: UserVolumeConfig, name: data, provisioning: {diskSelector: {match: '!system_disk'}, minSize: 1GB}}\n---\n\
         {apiVersion: v1alpha1, kind: ExistingVolumeConfig, name: photos, discovery: {volumeSelector: {match: 'volume.name == \"xfs\"'}}}\n",
    );
    project.shell("talosctl gen secrets").exits(0);
    project.ok("plan");
    assert_eq!(lab.hosts_that("schematic-posted", 0), [""; 0]);
    project.apply();
    save_credentials(&project);
    let nodes = "node/mt-1.lab.example\nnode/mt-2.lab.example\nnode/mt-3.lab.example\nnode/mt-4\n";
    assert_eq!(kubectl(&project, "get nodes -o name"), nodes);
    let founded = config_of(&project, "10.88.0.51");
    assert!(
        founded.contains("os:reader") && founded.contains("maxPods: 200") && !founded.contains("enforce: baseline")
    );

    // An edit rolls what it concerns, and nothing else.
    let add_ons = || kubectl(&project, "-n kube-system get deployment/coredns daemonset/kube-proxy -o json");
    kubectl(&project, "-n kube-system set image deployment/coredns coredns=by-hand");
    project.write("inline.yaml", inline_manifest("two"));
    project.edit("[defaults]\n", "[defaults]\nserver.args.kube_proxy.v = 7\n");
    project.apply().says("the inline manifest seed is applied").says("without a reboot").never_says("CoreDNS is");
    assert_eq!(kubectl(&project, "get configmap seed -o jsonpath={.data.a}"), "two");
    assert!(add_ons().contains("--v=7") && add_ons().contains("by-hand"));

    kubectl(&project, "patch configmap seed -p '{\"data\":{\"a\":\"taken over\"}}'");
    project.edit("v1.33.5", "v1.34.3");
    project.edit(&format!("\"{release}\""), &format!("\"{next}\""));
    project.edit("extensions = []", "extensions = [\"iscsi-tools\"]");
    project.apply().says("CoreDNS is applied").says("extension: siderolabs/iscsi-tools");
    assert_eq!(lab.hosts_that("upgraded", 0).len(), 4);
    assert!(add_ons().contains("kube-proxy:v1.34.3") && !add_ons().contains("by-hand"));
    assert_eq!(kubectl(&project, "get configmap seed -o jsonpath={.data.a}"), "taken over");
    for harm in ["kubelet-newer-than-api", "drained"] {
        assert_eq!(lab.hosts_that(harm, 0), [""; 0], "{harm}");
    }

    project.ok("apply --yes --allow-destroy --replace cp-3").says("also wipes the volume data");
    let wiped = last_event(&lab, "volumes-wiped");
    assert!(wiped["wiped"].to_string().contains("u-data") && wiped["left"].to_string().contains("e-photos"), "{wiped}");

    let snapshot = project.ok("snapshot save").stdout;
    let name = snapshot.trim().rsplit('/').next().unwrap();
    kubectl(&project, "create configmap later");
    project.write("damaged.db", "no snapshot");
    project.run("snapshot restore damaged.db --yes --allow-destroy").exits(1).says("would not restore");
    kubectl(&project, "get configmap later");
    project.ok(&format!("snapshot restore {name} --yes --allow-destroy")).says("EPHEMERAL partition is wiped");
    assert_eq!(kubectl(&project, "get configmap seed later --ignore-not-found -o name"), "configmap/seed\n");
    assert!(!last_event(&lab, "volumes-wiped")["wiped"].to_string().contains("STATE"));
    project.ok("plan --detailed-exitcode");
    assert_eq!(lab.hosts_that("second-cluster", 0), [""; 0]);

    let since = lab.events().len();
    project.ok("release --yes");
    assert!(!config_of(&project, "10.88.0.54").contains("clusterplan/marker"));
    project.shell("rm -r cluster.toml .clusterplan").exits(0);
    project.ok("import 10.88.0.52 --talosconfig talosconfig --name lab").says("4 nodes").never_says("The plan after");
    project.apply().says("adopt");
    assert_eq!(lab.hosts_that("rebooting", since), [""; 0]);
    project.ok("destroy --yes --allow-destroy");
    assert_eq!(lab.hosts_that("reset", since).len(), 4);
    founded
}

#[test]
fn a_cluster_lives_its_whole_life_on_1_12() {
    assert!(!life("v1.12.6", "v1.12.7").contains("kind: KubeletConfig"));
}

#[test]
fn a_cluster_lives_its_whole_life_on_1_14() {
    assert!(life("v1.14.0", "v1.14.1").contains("kind: KubeletConfig"));
}

#[test]
fn from_1_12_to_1_14_a_cluster_keeps_its_configuration_and_its_extensions() {
    let lab = TalosLab::up(2, 0);
    // The bundle and the talosconfig are made on a machine whose clock is an hour ahead of the nodes'.
    lab.run(&["clock", "3600"]).exits(0);
    let mut project = lab.on_metal3(1, 1);
    let schematic = "613e1592b2da41ae5e265e8789429f22e121aab91cb4deb6bc3c0b6262961245";
    project.edit("invalid/v1.12.6", &format!("invalid/image/{schematic}/v1.12.6"));
    project.edit(
        "[defaults]\n",
        "[defaults]\ntalos.patches = [{ machine.files = [{ path = \"/var/a\", op = \"create\", content = \"a\" }] }]\n",
    );
    project.apply();
    save_credentials(&project);
    let settings = |project: &Project| {
        let mut documents = manifest::documents(&config_of(project, "10.88.0.11")).unwrap();
        documents[0]["machine"]["install"]["image"].take();
        documents[0]["machine"]["nodeAnnotations"].take();
        documents
    };
    let before = settings(&project);

    use_release(&lab, &mut project, "v1.12.6", "v1.13.9");
    project.run("apply --yes").exits(1).says("the upgrade would remove");
    project.edit("[defaults]\n", "[defaults]\ntalos.extensions = [\"iscsi-tools\", \"util-linux-tools\"]\n");
    project.edit("timeout = ", "factory = \"http://10.88.0.1:1\"\ntimeout = ");
    project.run("apply --yes").exits(1).says("cannot register the schematic");
    assert_eq!(kubectl(&project, "get nodes -o jsonpath={..unschedulable}"), "");
    project.edit("10.88.0.1:1", "10.88.0.1:8080");
    project.apply();

    use_release(&lab, &mut project, "v1.13.9", "v1.14.0");
    lab.run(&["fail-install", "bm-2"]).exits(0);
    project.run("apply --yes").exits(1).says("upgrade failed");
    project.apply().says("`machine.files` is deprecated");
    assert_eq!(kubectl(&project, "get nodes -o wide").matches("Talos (v1.14.0)").count(), 2);
    assert!(last_event(&lab, "upgraded").to_string().contains(&format!("openstack-installer/{schematic}")));
    assert_eq!((settings(&project), lab.hosts_that("drained", 0).len()), (before, 0));
}

#[test]
fn a_lost_quorum_is_mended_from_one_server_and_a_lost_cluster_from_s3() {
    let lab = TalosLab::up(4, 0);
    let bucket = lab.bucket();
    let mut project = lab.on_metal3(2, 0);
    bucket.add_to(&mut project, "");
    project.apply();
    save_credentials(&project);
    kubectl(&project, "create configmap early");
    let snapshot = project.ok("snapshot save").stdout;
    let name = snapshot.trim().rsplit('/').next().unwrap();
    kubectl(&project, "create configmap late");

    lab.run(&["stop", "bm-2"]).exits(0);
    project.remove("cp-2");
    project.ok("snapshot restore --from-server cp-1 --yes --allow-destroy");
    kubectl(&project, "get configmap early late");
    lab.manage(r#"patch bmh bm-2 --type=merge -p {"spec":{"automatedCleaningMode":"disabled"}}"#);
    project.apply();

    // As in the next job of a CI, which has only the repository.
    project.shell("rm -r .clusterplan").exits(0);
    project.ok("snapshot list").says(name).says("S3");
    project.ok(&format!("snapshot verify {name}")).says("it is of this cluster");
    project.ok(&format!("snapshot download {name}"));
    project.shell(&format!("rm {name}")).exits(0);
    project.ok(&format!("snapshot restore {name} --yes --allow-destroy"));
    assert_eq!(kubectl(&project, "get configmap early late --ignore-not-found -o name"), "configmap/early\n");
    project.apply();
    project.environment.insert("KEY".into(), "wrong".into());
    project.run("snapshot save").exits(1).says("did not reach S3").never_says("MARKER");
}
