//! Node settings: what each restarts, and what is refused.

use std::sync::Arc;

use clusterplan_engine::observed::Seen;
use clusterplan_engine::types::addressing::Attachment;
use clusterplan_providers::sim::Model;

use crate::harness::Harness;
use crate::kubeadm::kubeadm;
use crate::support::{Project, cluster};

fn edited(setting: &str) -> Project {
    let project = Project::applied(&cluster(1, 1));
    project.edit("[defaults]", &format!("[defaults]\n{setting}"));
    project
}

#[test]
fn each_setting_restarts_just_what_reads_it() {
    let pod = "{ spec.containers = [{ name = \"a\", image = \"b\" }] }";
    for (setting, operations) in [
        ("annotations.\"example.com/owner\" = \"a b\"", "update-node/cp-1 update-node/w-1"),
        ("agent.kubelet = { maxPods = 200, memoryThrottlingFactor = 0.8 }", "restart/w-1"),
        ("args.apiserver.v = 2", "restart/cp-1"),
        ("args.kube_proxy.v = 2", "restart/cp-1 restart/w-1"),
        ("[api]\npod_security.enforce = \"Baseline\"", "restart/cp-1"),
        ("[api]\naudit_policy.rules = [{ level = \"Metadata\" }]", "restart/cp-1"),
        ("agent.files.\"/etc/motd\".content = \"hello\"", "write-files/w-1"),
        ("agent.files.\"/etc/r.conf\".content = \"a\"\nagent.k3s.resolv-conf = \"/etc/r.conf\"", "restart/w-1"),
        (&format!("server.static_pods.vip = {pod}"), "write-files/cp-1"),
    ] {
        let project = edited(setting);
        assert_eq!(project.plan().ids().join(" "), operations, "{setting}");
        project.apply();
        project.set(&cluster(1, 1));
        assert_eq!(project.plan().ids().join(" "), operations, "without {setting}");
    }
}

#[test]
fn files_and_static_pods_reach_working_nodes_in_turn_and_stop_at_the_first_that_fails() {
    let project = Project::applied(&cluster(3, 2));
    let pod = "{ spec.containers = [{ name = \"a\", image = \"b\" }] }";
    project.edit(
        "[defaults]",
        &format!("[defaults]\nserver.static_pods.vip = {pod}\nagent.files.\"/etc/a\".content = \"a\""),
    );
    let plan = project.plan();
    for (one, other) in [("cp-1", "cp-2"), ("cp-1", "cp-3"), ("cp-2", "cp-3"), ("w-1", "w-2")] {
        let [one, other] = [one, other].map(|node| format!("write-files/{node}"));
        assert!(plan.orders(&one, &other) || plan.orders(&other, &one), "{one} and {other} may run together");
    }
    project.ok(&format!("sim fail {}", plan.ids()[0]));
    let ran = project.run("apply --yes").exits(1).never_says("No working server is disrupted");
    assert_eq!(ran.all().matches("start  write-files/cp").count(), 1, "{}", ran.all());
}

#[test]
fn a_fix_to_what_is_rendered_waits_for_the_next_restart() {
    let registries = "[registries.\"*\"]\nmirrors = [\"https://cache.example.com\"]\n[registries.\"r.example.com\"]\ninsecure = true\n";
    for (file, fault) in [
        (cluster(1, 1) + registries, "skips the `*` mirror"),
        (kubeadm(1, 1) + registries, "skips the `*` mirror"),
        (cluster(1, 1) + "[snapshots.s3]\nbucket = \"b\"\n", "under one count"),
    ] {
        let mut earlier = Harness::new(&file, Model::default());
        for node in Arc::make_mut(&mut earlier.config.nodes).values_mut() {
            let Some(former) = node.rendered.former.take() else { continue };
            (node.rendered.configuration.documents, node.rendered.files) = (former.documents, former.files);
        }
        assert!(earlier.execute(&earlier.plan().0, 8, None).is_complete());

        let mut present = earlier.edited(&file);
        let state = |harness: &Harness| {
            let (plan, observed) = harness.plan();
            let warnings = harness.desired(&observed).warnings;
            (plan.operations.len(), warnings.iter().any(|warning| warning.contains(fault)))
        };
        assert_eq!(state(&present), (0, true), "{file}");
        present.options.rotate_certs = true;
        assert!(present.execute(&present.plan().0, 8, None).is_complete());
        assert_eq!(state(&present.edited(&file)), (0, false), "{file}");
    }
}

#[test]
fn what_would_break_a_node_is_refused_by_name() {
    for (setting, words) in [
        ("kubelet.staticPodPath = \"/x\"", "`kubelet.staticPodPath` would break the node"),
        ("kubelet.max-pods = 1", "write `maxPods`"),
        ("args.etcd.\"--data-dir\" = \"/x\"", "relies on the distribution's value"),
        ("server.k3s.kube-apiserver-arg = [\"--etcd-servers=x\"]", "sets `etcd-servers`"),
        ("args.kubelet.v = 1\nk3s.kubelet-arg = [\"v=2\"]", "keep one of them"),
        ("files.\"/etc/rancher/k3s/config.yaml.d/a.yaml\".content = \"\"", "cannot be in `files`"),
        ("files.\"/etc/../x\".content = \"\"", "absolute path"),
        ("files.\"/x\" = { content = \"\", mode = 644 }", "such as \"0644\""),
        ("address = \"10.42.0.5\"", "inside `pod_cidr`"),
        ("address = [\"192.0.2.1\", \"192.0.2.2\"]", "one address of each"),
        ("node_name = \"Same_Name\"", "the same Kubernetes name, same-name"),
    ] {
        Project::new(&cluster(1, 1).replace("[defaults]", &format!("[defaults]\n{setting}")))
            .run("validate")
            .exits(1)
            .says(words);
    }
    edited("[api]\nsecrets_encryption = true").run("plan").exits(1).says("cannot change");
}

#[test]
fn a_node_whose_address_contradicts_its_settings_is_blocked_once_that_is_seen() {
    let file = crate::support::cluster(1, 0)
        .replace("[nodes]", "address = \"192.0.2.0/24\"\nk3s.node-ip = \"192.0.2.9\"\n[nodes]");
    let harness = crate::harness::Harness::new(&file, Default::default());
    let (_, mut observed) = harness.plan();
    for seen in observed.hosts.values_mut() {
        let Seen::Known(machine) = seen else { panic!("the simulator's hosts are reachable") };
        let addresses = vec!["192.0.2.1".parse().unwrap()];
        machine.attachment = Some(Seen::Known(Attachment { addresses, interface: None }));
    }
    let plan = clusterplan_engine::planner::plan(&harness.desired(&observed), &observed);
    assert!(plan.operations.is_empty() && plan.blocked[0].cause.contains("`k3s.node-ip`"), "{plan:?}");
}
