//! Talos on Metal3, with no `talosctl` and no management cluster.

use crate::support::{Project, repository};

const TIME: &str = "machine.time.servers = [\"time.example.com\"]";

pub fn example() -> String {
    std::fs::read_to_string(repository().join("fixtures/clusters/talos-metal3.toml")).unwrap()
}

#[test]
fn the_example_is_built_changed_and_destroyed_in_the_simulator() {
    let project = Project::simulated(&example());
    let plan = project.plan();
    assert_eq!(plan.ids().iter().filter(|id| id.starts_with("init-server")).count(), 1);
    assert!(plan.orders("create-machine/cp-3", "init-server/cp-1"));
    assert!(!plan.ids().iter().any(|id| id.starts_with("stage-binary") || id.starts_with("install-deps")));
    project.apply();

    project.edit("\nversion = \"v1.12.6\"", "\nversion = \"v1.14.0\"");
    project.run("plan").exits(1).says("would skip a minor version of the system");
    project.edit("v1.14.0", "v1.13.0");
    let plan = project.plan();
    assert!(plan.orders("snapshot/etcd", "drain/cp-2") && plan.orders("uncordon/cp-2", "drain/cp-3"));
    project.apply();
    project.edit("v1.13.0", "v1.12.6");
    project.run("plan").exits(1).says("downgrade");
    project.edit("\nversion = \"v1.12.6\"", "\nversion = \"v1.13.0\"");

    // A new server joins as soon as it boots, so its machine waits for its turn.
    project.append("[pools.more]\nrole = \"server\"\ncount = 2\nmetal3.selector.kind = \"small\"\n");
    assert!(project.plan().orders("join-server/more-1", "create-machine/more-2"));
    project.apply();
    project.ok("destroy --yes --allow-destroy");
    assert_eq!(project.ok("sim show --json").json()["etcd_members"], serde_json::json!([]));
}

#[test]
fn a_review_says_what_reboots_and_what_is_wiped_and_hides_secrets() {
    let project = Project::new(&example());
    project.commit();
    let review = || project.ok("plan --against HEAD");
    review().says("No changes");
    project.edit("time.example.com", "ntp.example.com");
    review().says("+       - ntp.example.com").says("without a reboot").never_says("drain");
    project.set(&example().replace(TIME, &format!("{TIME}, machine.env.HTTPS_PROXY = \"MARK\"")));
    review().says("takes a reboot").says("drain").never_says("MARK");
    project.set(&example().replace("sha256sum.txt", "sums.txt").replace("compute", "large"));
    review().says("no operations, but 2 settings edited");
    project.set(&example().replace("amd64.raw", "amd64-2.raw"));
    review().says("`image`").says("5 nodes are wiped");
}

#[test]
fn each_distribution_refuses_what_only_the_other_has() {
    for (from, to, words) in [
        ("kubelet.maxPods = 200", "k3s.debug = true", "`k3s` is only for K3s"),
        ("kubelet.maxPods = 200", "packages = [\"vim\"]", "`packages` is only for K3s"),
        ("kubelet.maxPods = 200", "args.kube_proxy.v = 2", "share one kube-proxy"),
        ("kubelet.maxPods = 200", "talos.installer = \"a/b:v1\"", "without its tag"),
        ("distribution = \"talos\"", "", "`talos` is only for Talos"),
        ("v1.34.3", "v1.34.3+k3s1", "release of Kubernetes"),
        ("v1.34.3", "v1.29.0", "does not run Kubernetes v1.29.0"),
        ("endpoint = \"k8s.example.com\"", "", "endpoint"),
        ("[management]", "[other]", "nowhere to live"),
        ("openstack-amd64", "metal-amd64", "would ignore the configuration"),
        ("https://images", "https://me:secret@images", "no login"),
        ("metal3.host = \"rack-a-1\",", "", "which host"),
        ("metal3.host = \"rack-a-1\"", "provider = \"lima\", lima.network = \"bridged\"", "cannot boot Talos"),
        ("metal3.host = \"rack-a-1\"", "provider = \"native\", host = \"192.0.2.1\"", "needs `talos.disk`"),
    ] {
        Project::new(&example().replace(from, to)).run("validate").exits(1).says(words);
    }
    let k3s = crate::support::cluster(1, 0)
        + "w = { role = \"agent\", provider = \"metal3\", metal3 = { host = \"a\", image = \"http://a/b\", checksum = \"http://a/c\" } }\n";
    Project::new(&k3s).run("validate").exits(1).says("only for Talos");
    Project::applied(&example()).run("plan --rotate-certs").exits(1).says("by itself");
}

#[test]
fn a_missing_or_mismatched_talosctl_is_named() {
    let mut project = Project::new(&example());
    project.environment.insert("PATH".into(), format!("{}:/usr/bin:/bin", project.path("bin").display()));
    project.run("plan").exits(1).says("needs talosctl v1.12");
    project.write("bin/talosctl", "#!/bin/sh\necho 'Client:'; echo 'Talos v1.11.5'\n");
    project.shell("chmod +x bin/talosctl; \"$CLUSTERPLAN\" plan").exits(1).says("talosctl is v1.11.5");
}

#[test]
fn a_patch_that_names_another_disk_blocks_an_installation_and_only_warns_of_an_installed_node() {
    let plain = "[cluster]\nname = \"shop\"\ndistribution = \"talos\"\nversion = \"v1.34.3\"\nendpoint = \"k8s.example.com\"\n\
                 [talos]\nversion = \"v1.12.6\"\nsecrets.env = \"BUNDLE\"\n\
                 [nodes.cp-1]\nrole = \"server\"\nhost = \"192.0.2.1\"\n\
                 [nodes.w-1]\nrole = \"agent\"\nhost = \"192.0.2.2\"\n[defaults]\ntalos.disk = \"/dev/sda\"\n";
    let patched = |patches: &str| format!("{plain}agent.talos.patches = [{patches}]\n");
    let (other, same) = ("{ machine.install.disk = \"/dev/sdb\" }", "{ machine.install.disk = \"/dev/sda\" }");
    for patch in
        [other, "{ machine.install.diskSelector.size = \">= 1TB\" }", "{ machine.install.\"$patch\" = \"delete\" }"]
    {
        assert_eq!(Project::simulated(&patched(patch)).plan().blocked(), ["w-1"], "{patch}");
        let project = Project::applied(plain);
        project.set(&patched(patch));
        assert!(project.plan().0["warnings"][0].as_str().unwrap().contains("`talos.disk`"));
        project.apply();
        let replaced = project.run("plan --replace w-1 --format json").exits(1).json();
        assert_eq!(replaced["operations"], serde_json::json!([]));
    }
    assert!(Project::simulated(&patched(&format!("{other}, {same}"))).plan().blocked().is_empty());
}

#[test]
fn every_control_plane_is_upgraded_before_any_kubelet() {
    let project = Project::applied(&example());
    project.edit("v1.34.3", "v1.35.0");
    let plan = project.plan();
    for (first, second) in [1, 2, 3].into_iter().flat_map(|first| [1, 2, 3].map(|second| (first, second))) {
        assert!(plan.orders(&format!("upgrade-control-plane/cp-{first}"), &format!("restart/cp-{second}")));
    }
    assert!(plan.orders("snapshot/etcd", "upgrade-control-plane/cp-2"));
    project.apply();
    // Talos's own upgrade leaves Kubernetes as it is.
    project.edit("\nversion = \"v1.12.6\"", "\nversion = \"v1.12.7\"");
    assert!(!project.plan().ids().iter().any(|id| id.starts_with("upgrade-control-plane")));
}

#[test]
fn extensions_and_kernel_arguments_name_an_installer_offline_and_changing_them_is_an_upgrade() {
    let project = Project::new(&example());
    project.commit();
    let with = |keys: &str| project.set(&example().replace("[defaults]\n", &format!("[defaults]\n{keys}\n")));
    let installer = "factory.talos.dev/openstack-installer/f683308f6e49ec36d715bd41c90d800910552d8cbc015c8363ec3505";
    for name in ["siderolabs/qemu-guest-agent", " QEMU-guest-agent "] {
        with(&format!("talos.extensions = [\"{name}\"]\ntalos.kernel_args = [\"net.ifnames=0\"]"));
        project.ok("plan --against HEAD").says(installer).says("extension: siderolabs/qemu-guest-agent").says("drain");
    }
    project.edit("\nversion = \"v1.12.6\"", "\nversion = \"v1.12.6\"\nfactory = \"http://factory.example.com:8080/\"");
    project.ok("plan --against HEAD").says("installer: factory.example.com:8080/openstack-installer/f683308f");
    for (keys, words) in [
        ("talos.extensions = [\"ghcr.io/siderolabs/zfs:1\"]", "no registry and no version"),
        ("talos.kernel_args = [\"a=1 b=2\"]", "one argument"),
        ("talos.kernel_args = [\"on\"]", "one argument"),
        ("talos.extensions = []\ntalos.installer = \"a/b\"", "is set beside"),
    ] {
        with(keys);
        project.run("validate").exits(1).says(words);
    }
}

#[test]
fn what_a_release_of_talos_lacks_is_refused_and_one_that_we_do_not_know_is_a_warning() {
    let on = |release: &str, more: &str| {
        Project::new(&example().replace("\nversion = \"v1.12.6\"", &format!("\nversion = \"{release}\"\n{more}")))
    };
    on("v1.14.2", "").ok("validate").never_says("newer than");
    on("v1.15.0", "").ok("validate").says("Talos v1.15.0 is newer than this clusterplan");
    on("v1.13.9", "schema = \"v1.14\"").run("validate").exits(1).says("does not read the schema");
    on("v1.12.6", "api_access.roles = [\"os:reader\"]").run("validate").exits(1).says("both `roles` and `namespaces`");
    on("v1.12.6", "api_access = { roles = [\"root\"], namespaces = [\"a\"] }")
        .run("validate")
        .exits(1)
        .says("os:reader");

    let project = on("v1.13.9", "");
    project.edit(TIME, "machine.files = [{ path = \"/var/a\", op = \"create\", content = \"a\" }]");
    project.ok("validate").never_says("deprecated");
    project.commit();
    project.edit("v1.13.9", "v1.14.0");
    project.ok("validate").says("`machine.files` is deprecated");
    project.ok("plan --against HEAD").says("+ installer: factory.talos.dev/openstack-installer/376567988ad3");
    project.edit("v1.34.3", "v1.31.0");
    project.run("validate").exits(1).says("choose a release from v1.32 to v1.37");

    let built = example().replace("/v1.12.6/openstack", &format!("/{}/v1.12.6/openstack", "a".repeat(64)));
    Project::new(&built).ok("validate").says("a schematic that the file does not describe");
}

#[test]
fn the_flags_of_kube_proxy_can_change() {
    let project = Project::applied(&example());
    project.edit("[defaults]\n", "[defaults]\nserver.args.kube_proxy.v = 2\n");
    project.apply().says("without a reboot");
}

#[test]
fn what_talhelper_would_have_expanded_in_a_patch_is_pointed_out() {
    for (patch, code, words) in [
        ("machine.install.disk.\"$$patch\" = \"delete\"", 1, "write `$patch`"),
        (
            "machine.env.A = \"ENC[AES256_GCM,data:a]\", sops = { mac = \"ENC[AES256_GCM,data:a,iv:a,tag:a,type:str]\", version = \"3\" }",
            1,
            "encrypted with SOPS",
        ),
        ("machine.time.servers = [\"${NTP}\"]", 0, "reaches the node as it is"),
    ] {
        Project::new(&example().replace(TIME, patch)).run("validate").exits(code).says(words);
    }
}
