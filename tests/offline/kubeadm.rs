//! kubeadm, with no host.

use serde_json::json;

use crate::support::{Project, VERSION, cluster, node};

pub fn kubeadm(servers: usize, agents: usize) -> String {
    cluster(servers, agents).replace(&format!("\"{VERSION}\""), "\"v1.33.4\"\ndistribution = \"kubeadm\"")
}

#[test]
fn a_cluster_is_built_changed_upgraded_and_destroyed_in_the_simulator() {
    let project = Project::applied(&kubeadm(3, 1));
    project.edit("[nodes]", "args.apiserver.event-ttl = \"2h\"\n[nodes]");
    assert_eq!(project.plan().disruptive(), ["restart/cp-1", "restart/cp-2", "restart/cp-3"]);
    project.apply();
    project.edit("[nodes]", "agent.kubelet.maxPods = 50\n[nodes]");
    assert_eq!(project.plan().disruptive(), ["restart/w-1"]);
    project.apply();

    project.edit("v1.33.4", "v1.35.0");
    assert_eq!(project.plan().0["operations"], json!([]));
    project.edit("v1.35.0", "v1.34.3");
    let plan = project.plan();
    assert!(["cp-1", "cp-2", "cp-3"].iter().all(|server| plan.orders(&format!("restart/{server}"), "restart/w-1")));
    assert_eq!(plan.0["warnings"].to_string().matches("brings etcd 3.6").count(), 1);
    project.apply();
    project.ok("destroy --yes --allow-destroy");
    assert_eq!(project.ok("sim show --json").json()["etcd_members"], json!([]));
}

#[test]
fn every_proxy_knows_a_new_server_before_an_old_one_leaves_and_no_node_restarts() {
    let project = Project::applied(&kubeadm(1, 2));
    project.append(&node("cp-2", "cp-2.example.com", ""));
    project.apply();
    project.remove("cp-1");
    project.remove("w-2");
    project.append(&node("cp-3", "cp-3.example.com", ""));
    let plan = project.plan();
    assert!(!plan.ids().iter().any(|id| id.starts_with("restart/")));
    for name in ["cp-2", "w-1", "w-2"] {
        let update = format!("update-proxy/{name}");
        assert!(plan.orders("join-server/cp-3", &update) && plan.orders(&update, "uninstall/cp-1"), "{name}");
    }
    assert!(plan.orders("update-proxy/w-2", "drain/w-2"));
    project.apply();
}

#[test]
fn what_is_fixed_for_the_cluster_is_refused() {
    for edit in [
        "network.cni = \"none\"",
        "network.pod_cidr = \"10.50.0.0/16\"",
        "kubeadm.patches = [{ kind = \"ClusterConfiguration\", networking.dnsDomain = \"shop\" }]",
    ] {
        let project = Project::applied(&kubeadm(1, 0));
        project.set(&format!("{edit}\n{}", kubeadm(1, 0)));
        let plan = project.plan();
        assert!(plan.ids().is_empty() && !plan.blocked().is_empty(), "{edit}");
    }
    for (from, to) in [(cluster(1, 0), kubeadm(1, 0).replace("v1.33.4", "v1.34.3")), (kubeadm(1, 0), cluster(1, 0))] {
        let project = Project::applied(&from);
        project.set(&to);
        let plan = project.plan();
        assert!(plan.ids().is_empty() && !plan.blocked().is_empty(), "{to}");
    }
}

#[test]
fn what_kubeadm_cannot_do_is_refused_by_name() {
    let patch = |fields: &str| format!("kubeadm.patches = [{{ {fields} }}]");
    let of_cluster = |fields: &str| patch(&format!("kind = \"ClusterConfiguration\", {fields}"));
    let tables = [
        "talos.version = \"v1.12.6\"".into(),
        "kubeadm.image_repository = \"https://registry.example.com\"".into(),
        patch("apiServer = {}"),
        patch("kind = \"KubeletConfiguration\""),
        patch("kind = \"InitConfiguration\", apiVersion = \"kubeadm.k8s.io/v1beta3\""),
        patch("kind = \"InitConfiguration\", skipPhases = [\"addon/kube-proxy\"]"),
        of_cluster("etcd.external.endpoints = [\"https://etcd.example.com\"]"),
        of_cluster("apiServer.extraArgs = { v = \"2\" }"),
        of_cluster("apiServer.extraArgs = [{ name = \"etcd-servers\", value = \"a\" }]"),
    ];
    let defaults = [
        "k3s.debug = true",
        "runtime = \"docker\"",
        "args.kube_proxy.v = 2",
        "files.\"/etc/kubernetes/pki/ca.key\".content = \"a\"",
    ];
    let base = kubeadm(1, 0);
    let files = tables.iter().map(|table| format!("{table}\n{base}"));
    let files = files.chain(defaults.map(|key| base.replace("[nodes]", &format!("{key}\n[nodes]")))).chain([
        base.replace("v1.33.4", VERSION),
        base.replace("v1.33.4", "v1.31.9"),
        base.replace("[defaults]", "disable = [\"coredns\"]\n[defaults]"),
        format!("kubeadm.image_repository = \"registry.example.com\"\n{}", cluster(1, 0)),
    ]);
    let errors: String = files.map(|file| Project::new(&file).run("validate").exits(1).stderr).collect();
    insta::assert_snapshot!(errors);
}

#[test]
fn the_starter_files_build_a_cluster_in_the_simulator() {
    for flags in ["", "--lima"] {
        let project = Project::simulated("");
        project.shell("rm cluster.toml").exits(0);
        project.ok(&format!("init --distribution kubeadm {flags}"));
        assert_eq!(
            toml::from_str::<serde_json::Value>(&project.read("cluster.toml")).unwrap()["cluster"]["distribution"],
            "kubeadm"
        );
        project.apply();
    }
}
