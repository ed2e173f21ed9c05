//! The whole life of a kubeadm cluster, against the real programs.

use crate::kills::kill_at;
use crate::kubeadm_lab::{KubeadmLab, NEW, OLD};
use crate::kubectl::Kubectl;
use crate::lab::{address, eventually};
use crate::support::{Project, node, repository};
use crate::watchers::during;

const FIVE: [&str; 5] = ["cp-1", "cp-2", "cp-3", "w-1", "w-2"];

fn versions(kubectl: &Kubectl<'_>) -> String {
    kubectl.ok("get nodes -o jsonpath={..kubeletVersion}")
}

/// The tags of the images that kubeadm chooses by the release: the control plane's and kube-proxy's.
fn image_tags(kubectl: &Kubectl<'_>) -> Vec<String> {
    let images = kubectl.ok("-n kube-system get pods,daemonsets -l k8s-app!=kube-dns -o jsonpath={..image}");
    let tags = images.split(' ').filter(|image| image.contains("/kube-")).filter_map(|image| image.rsplit(':').next());
    tags.map(String::from).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

fn await_health(project: &Project) {
    eventually("all is healthy", || project.run("status").code == 0);
}

#[test]
fn bare_hosts_become_a_cluster_whose_pods_reach_each_other() {
    let kubeadm = KubeadmLab::up(2);
    let (lab, project) = (&kubeadm.lab, kubeadm.project(NEW, &["cp-1", "w-1"]));
    project.edit("[nodes]", "agent.labels.tier = \"web\"\nagent.kubelet.maxPods = 77\n[nodes]");
    project.edit("[defaults]", "[api]\nsecrets_encryption = true\naudit_policy = \"audit.yaml\"\n\n[defaults]");
    let policy =
        "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata, resources: [{resources: [secrets]}]}]}";
    project.write("audit.yaml", policy);
    let import = format!("import {} -f found.toml --ssh-config {}", address(1), lab.path("ssh_config").display());
    project.run(&import).exits(1).says("has no K3s or kubeadm node");
    lab.on(2, "mount --bind -o ro /usr/local /usr/local");
    project.apply();
    assert_eq!(lab.on(2, "readlink /proc/$(pgrep -x kubelet)/exe"), "/opt/bin/kubelet");
    kubeadm.check_pod_network(1, ["cp-1", "w-1"]);
    let clone = project.fresh_clone();
    clone.write("audit.yaml", policy);
    clone.ok("plan --detailed-exitcode");
    await_health(&clone);

    let kubectl = lab.kubectl(&clone);
    assert_eq!(kubectl.ok("get nodes -l tier=web -o jsonpath={..capacity.pods}"), "77");
    kubectl.ok("create secret generic login --from-literal password=MARKER");
    lab.on(1, "grep -q login /var/log/kubernetes/audit/audit.log; grep -rq secretbox /var/lib/etcd");
    assert_eq!(lab.on(1, "grep -rl MARKER /var/lib/etcd || true"), "");
    assert_eq!(lab.on(2, "ls /etc/kubernetes/pki"), "ca.crt", "an agent gets no private key");
    project.edit("agent.labels", "agent.args.kubelet.no-such-flag = \"1\"\nagent.labels");
    project.run("apply --yes").exits(1).says("unknown flag: --no-such-flag");
    project.edit("agent.args.kubelet.no-such-flag = \"1\"\n", "");
    project.ok("logs w-1").says("unknown flag: --no-such-flag");
    eventually("no token is left", || !kubectl.ok("-n kube-system get secrets").contains("bootstrap-token"));

    project.edit("cp-1 = { ", "main = { was = \"cp-1\", ");
    project.edit("w-1 = { ", "web = { was = \"w-1\", ");
    assert_eq!(project.plan().ids(), ["rename/main", "rename/web"]);
    project.apply();

    project.ok("destroy --yes --allow-destroy");
    for host in 1..=2 {
        assert_eq!(
            lab.on(
                host,
                "pgrep -l '^(etcd|kube|coredns|pause)' || true; find /etc/kubernetes /opt/bin -type f || true"
            ),
            ""
        );
    }
}

#[test]
fn a_cluster_is_upgraded_tuned_mended_and_shrunk_under_a_client_that_writes() {
    let kubeadm = KubeadmLab::up(5);
    let (lab, project) = (&kubeadm.lab, kubeadm.project(OLD, &FIVE));
    project.apply();
    let kubectl = lab.kubectl(&project);
    assert_eq!(kubeadm.etcd_members(1), ["cp-1 3.5.21", "cp-2 3.5.21", "cp-3 3.5.21"]);
    await_health(&project);

    let seen = during(&kubectl, &[1, 2, 3], "roll", || {
        project.edit(OLD, NEW);
        project.apply();
        assert_eq!(versions(&kubectl), [NEW; 5].join(" "));
        assert_eq!(kubeadm.etcd_members(1), ["cp-1 3.6.5", "cp-2 3.6.5", "cp-3 3.6.5"]);
        eventually("every image is of the new release", || image_tags(&kubectl) == [NEW]);

        let agents = || [4, 5].map(|host| kubeadm.processes(host));
        let before = agents();
        project.edit("[nodes]", "server.args.apiserver.event-ttl = \"2h\"\n[nodes]");
        project.apply();
        (1..=3).for_each(|host| _ = lab.on(host, "pgrep -a kube-apiserver | grep -e --event-ttl=2h"));
        assert_eq!(agents(), before);

        let servers = || [1, 2, 3].map(|host| kubeadm.processes(host));
        let before = servers();
        project.edit("event-ttl", "no-such-flag");
        project.run("apply --yes").exits(1).says("unknown flag: --no-such-flag");
        project.edit("no-such-flag", "event-ttl");
        project.ok("plan --detailed-exitcode");
        assert_eq!(servers().iter().zip(before).filter(|(now, before)| *now != before).count(), 1);
    });
    assert_eq!(seen.outages, 0);

    during(&kubectl, &[2, 3, 1], "replace", || {
        lab.power("stop", 1);
        // The file's first server is gone, and nothing depends on it.
        let kubectl = Kubectl::with(
            lab,
            "second",
            &std::fs::read_to_string(&kubectl.config).unwrap().replace(&address(1), &address(2)),
        );
        eventually("the server is seen to be down", || kubectl.run("get node cp-1").stdout.contains("NotReady"));
        lab.power("wipe", 1);
        project.remove("cp-1");
        project.append(&node("cp-4", &address(1), ""));
        project.apply();
        assert_eq!(kubeadm.etcd_members(2), ["cp-2 3.6.5", "cp-3 3.6.5", "cp-4 3.6.5"]);

        let agent = kubeadm.processes(4);
        project.remove("cp-2");
        project.remove("cp-3");
        project.apply();
        assert_eq!(kubeadm.processes(4), agent, "the proxy follows the servers with no restart");
    });
    assert_eq!(kubeadm.etcd_members(1), ["cp-4 3.6.5"]);
    assert_eq!(kubectl.ready_nodes(), ["cp-4", "w-1", "w-2"]);
    kubeadm.check_pod_network(1, ["cp-4", "w-1"]);
}

#[test]
fn a_cluster_is_restored_onto_wiped_hosts_and_then_destroyed_and_built_again() {
    let kubeadm = KubeadmLab::up(4);
    let (lab, project) = (&kubeadm.lab, kubeadm.project(NEW, &FIVE[..4]));
    project.edit("[defaults]", "[api]\nsecrets_encryption = true\n\n[defaults]");
    kill_at(&project, "apply --yes", "running kubeadm init", 8000);
    kill_at(&project, "apply --yes", "join-server/cp-2: running kubeadm join", 5000);
    project.apply();
    let kubectl = lab.kubectl(&project);
    kubectl.ok("create secret generic before --from-literal kept=yes");
    let snapshot = project.ok("snapshot save").stdout.trim().to_owned();
    kubectl.ok("create configmap after");
    project.ok("snapshot list").says(&snapshot);

    // The download and the cluster file are all that is left.
    let clone = project.fresh_clone();
    clone.ok(&format!("snapshot download {snapshot}"));
    assert_eq!(clone.shell(&format!("stat -c %a {snapshot}")).stdout, "600\n");
    clone.shell("rm -rf .clusterplan .cache").exits(0);
    (1..=4).for_each(|host| lab.power("wipe", host));
    clone.ok(&format!("snapshot restore ./{snapshot} --yes --allow-destroy"));
    eventually("the agents are seen to be gone", || clone.plan().blocked().is_empty());
    clone.apply();
    assert_eq!(kubeadm.etcd_members(1), ["cp-1 3.6.5", "cp-2 3.6.5", "cp-3 3.6.5"]);
    assert_eq!(kubectl.ok("get secret before -o jsonpath={.data.kept}"), "eWVz");
    kubectl.run("get configmap after").exits(1).says("NotFound");
    await_health(&clone);
    kubeadm.check_pod_network(2, ["cp-2", "w-1"]);

    clone.ok("destroy --yes --allow-destroy");
    kubeadm.script("lab.sh", "network h1 h2 h3 h4").exits(0);
    clone.apply();
    let kubectl = lab.kubectl(&clone);
    kubectl.run("get secret before").exits(1).says("NotFound");
    assert_eq!(kubectl.ready_nodes(), FIVE[..4]);
}

#[test]
fn a_cluster_that_was_made_by_hand_is_imported_upgraded_and_released() {
    let kubeadm = KubeadmLab::up(4);
    let (lab, project) = (&kubeadm.lab, kubeadm.project(OLD, &[]));
    kubeadm.script("by-hand.sh", &format!("create plain {OLD} h1,h2,h3 h4")).exits(0);
    let edit = "sed 's/^    - kube-scheduler$/&\\n    - --profiling=false/; s/cpu: 100m/cpu: 110m/'";
    lab.on(
        2,
        &format!(
            "cd /etc/kubernetes; {edit} manifests/kube-scheduler.yaml >edited; mv edited manifests/kube-scheduler.yaml"
        ),
    );
    let runs_edit = || lab.on(2, "pgrep -a kube-scheduler || true").contains("--profiling=false");
    eventually("the edit is in use", runs_edit);

    let add_name = "rm /etc/kubernetes/pki/apiserver.*; kubeadm init phase certs apiserver --service-cidr 10.43.0.0/16 \
                    --control-plane-endpoint 10.77.0.11 --apiserver-cert-extra-sans api.example.com --kubernetes-version";
    (1..=3).for_each(|host| _ = lab.on(host, &format!("{add_name} {OLD}")));

    let processes = || [1, 2, 3, 4].map(|host| kubeadm.processes(host));
    let before = processes();
    project.shell("rm cluster.toml").exits(0);
    project.ok(&format!("import {} --name old --ssh-config {}", address(1), lab.path("ssh_config").display()));
    project.edit("[network]", "[artifacts]\nmirror = \"http://10.77.0.1:8000\"\n[network]");
    assert_eq!(project.plan().ids(), ["adopt/h1", "adopt/h2", "adopt/h3", "adopt/h4"]);
    project.apply();
    assert_eq!(processes(), before);

    let kubectl = lab.kubectl(&project);
    project.edit(OLD, NEW);
    assert_eq!(during(&kubectl, &[1, 2, 3], "upgrade", || _ = project.apply()).outages, 0);
    assert_eq!(versions(&kubectl), [NEW; 4].join(" "));
    assert_eq!(kubeadm.etcd_members(1), ["h1 3.6.5", "h2 3.6.5", "h3 3.6.5"]);
    assert!(runs_edit());
    kubectl.ok("--tls-server-name api.example.com get nodes");
    lab.on(2, "grep 'cpu: 110m' /etc/kubernetes/manifests/kube-scheduler.yaml");

    let before = processes();
    project.ok("release --yes");
    assert_eq!(processes(), before);
    lab.on(4, "test ! -e /var/lib/clusterplan");
    assert_eq!(kubectl.ready_nodes().len(), 4);
}

#[test]
fn nodes_behind_firewalls_are_rebooted_and_get_new_certificates() {
    let kubeadm = KubeadmLab::up(2);
    let (lab, project) = (&kubeadm.lab, kubeadm.project(NEW, &["cp-1", "w-1"]));
    (1..=2).for_each(|host| lab.enable_ufw(host));
    project.apply();
    lab.check_tunnel(&project, "cp-1");

    project.edit("[network]", "[network]\napi_sources = [\"10.77.0.1\"]");
    let kubectl = lab.kubectl(&project);

    let serials = || {
        let serial = |host, path: &str| lab.on(host, &format!("openssl x509 -noout -serial -in {path}"));
        let kubelet = "/var/lib/kubelet/pki/kubelet-client-current.pem";
        [
            serial(1, "/etc/kubernetes/pki/apiserver.crt"),
            serial(1, "/etc/kubernetes/pki/etcd/peer.crt"),
            serial(1, kubelet),
            serial(2, kubelet),
        ]
    };
    let before = serials();
    project.edit("distribution", "tls_sans = [\"api.example.com\"]\ndistribution");
    project.ok("apply --yes --rotate-certs");
    assert!(serials().iter().zip(before).all(|(now, before)| *now != before));
    kubectl.ok("--tls-server-name api.example.com get nodes");

    let before = lab.boot_ids(2);
    project.ok("apply --yes --reboot");
    assert!(lab.boot_ids(2).iter().zip(before).all(|(now, before)| *now != before));
    project.ok("plan --detailed-exitcode");
    await_health(&project);
    kubeadm.check_pod_network(1, ["cp-1", "w-1"]);

    // A server that has its own data carries on from it.
    kubectl.ok("create configmap latest");
    project.ok("snapshot restore --from-server cp-1 --yes --allow-destroy");
    kubectl.ok("get configmap latest");
    await_health(&project);
}

#[test]
fn patches_reach_etcd_and_the_add_ons_and_a_server_is_upgraded_by_replacing_it() {
    let kubeadm = KubeadmLab::up(2);
    let (lab, project) = (&kubeadm.lab, kubeadm.project(OLD, &["cp-1"]));
    let patches = "patches = [{ kind = \"ClusterConfiguration\", dns.disabled = true, etcd.local.imageTag = \"3.5.21-0\" },\n\
                   { kind = \"KubeProxyConfiguration\", iptables.syncPeriod = \"31s\" }]";
    project.edit("[network]\ncni = \"none\"", patches);
    project.apply();
    let kubectl = lab.kubectl(&project);
    assert_eq!(kubectl.ok("get daemonsets -A -o jsonpath={.items[*].metadata.name}"), "kube-flannel-ds kube-proxy");

    project.edit("3.5.21-0", "3.6.50-0");
    project.run("apply --yes").exits(1);
    project.edit("3.6.50-0", "3.5.21-0");
    project.ok("plan --detailed-exitcode");

    let proxy = || lab.on(1, "pgrep -x kube-proxy || true");
    eventually("kube-proxy runs", || !proxy().is_empty());
    let before = proxy();
    project.edit("31s", "32s");
    project.edit("3.5.21-0", "3.6.5-0");
    project.apply();
    assert_eq!(kubeadm.etcd_members(1), ["cp-1 3.6.5"]);
    lab.on(1, "ls /var/lib/clusterplan-snapshots/lab/pre-etcd-upgrade-*");
    eventually("kube-proxy is replaced", || ![before.as_str(), ""].contains(&proxy().as_str()));

    project.edit(OLD, NEW);
    project.remove("cp-1");
    project.append(&node("cp-2", &address(2), ""));
    project.apply();
    let kubectl = lab.kubectl(&project);
    eventually("every image is of the new release", || image_tags(&kubectl) == [NEW]);
    assert_eq!(kubectl.ok("get deployments -A -o name"), "");
}

#[test]
fn a_snapshot_of_each_format_is_restored_onto_a_bare_host() {
    let kubeadm = KubeadmLab::up(1);
    let project = kubeadm.project(NEW, &["cp-1"]);
    let sample = repository().join("fixtures/formats/2/kubeadm-snapshot.tar.gz");
    project.shell(&format!("gunzip <'{}' >sample.tar", sample.display())).exits(0);
    project.edit("[defaults]", "[api]\nsecrets_encryption = true\n\n[defaults]");
    project.ok("snapshot restore ./sample.tar --yes --allow-destroy");
    project.apply();
    assert_eq!(kubeadm.lab.kubectl(&project).ok("get secret sample -o jsonpath={.data.kept}"), "eWVz");
}
