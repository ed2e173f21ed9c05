//! Importing clusters that other tools built, and letting go of them.

use crate::lab::{Lab, address};
use crate::support::{Project, node};

const TOKEN: &str = "cat /var/lib/rancher/k3s/server/node-token";

fn install(lab: &Lab, host: usize, arguments: &str) {
    lab.on(host, &format!("/opt/lab/tools/foreign {arguments}"));
}

fn join(lab: &Lab, host: usize, kind: &str, server: usize, more: &str) {
    install(lab, host, &format!("{kind} --server {} --token '{}' {more}", address(server), lab.on(server, TOKEN)));
}

fn process_ids(lab: &Lab, hosts: &[usize]) -> Vec<String> {
    hosts
        .iter()
        .map(|&host| lab.on(host, "systemctl show k3s k3s-agent -p MainPID --value") + &lab.invocation(host))
        .collect()
}

/// Imports from the first host, and checks that nothing restarts and nothing is left to do.
fn adopt(lab: &Lab, hosts: &[usize]) -> Project {
    let project = lab.project("");
    project.shell("rm cluster.toml").exits(0);
    crate::lab::eventually("all are Ready", || {
        lab.on(hosts[0], "k3s kubectl get nodes").matches(" Ready").count() == hosts.len()
    });
    let before = process_ids(lab, hosts);
    project.ok(&format!("import {} --name old --ssh-config {}", address(hosts[0]), lab.path("ssh_config").display()));
    project.edit("[network]", "[artifacts]\nmirror = \"http://10.77.0.1:8000\"\n[network]");
    let adoptions: Vec<_> = hosts.iter().map(|host| format!("adopt/h{host}")).collect();
    assert_eq!(project.plan().ids(), adoptions);
    project.ok("apply --yes");
    project.ok("plan --detailed-exitcode");
    assert_eq!(process_ids(lab, hosts), before);
    project
}

#[test]
fn the_install_scripts_cluster_is_adopted_changed_and_released() {
    let lab = Lab::up(2);
    install(
        &lab,
        1,
        "script init -- --disable=traefik --write-kubeconfig-mode 640 --etcd-s3-secret-key=MARKER --secrets-encryption",
    );
    lab.on(2, "mkdir -p /etc/rancher/k3s/config.yaml.d; echo 'kubelet-arg+: [max-pods=99]' >/etc/rancher/k3s/config.yaml.d/a.yaml");
    join(&lab, 2, "script agent", 1, "-- --node-label disk=ssd --kubelet-arg v=1");
    lab.project(&node("h1", &address(1), "").replace("agent", "server"))
        .run("apply --yes")
        .exits(1)
        .says("clusterplan import");

    let project = adopt(&lab, &[1, 2]);
    let file = project.read("cluster.toml");
    for line in
        ["disable = [\"traefik\"]", "labels.disk = \"ssd\"", "[\"max-pods=99\", \"v=1\"]", "secrets-encryption = true"]
    {
        assert!(file.contains(line) && !file.contains("MARKER") && !file.contains("K10"), "{line} in {file}");
    }

    // A bad first change brings back the node's own files, and a good one replaces them.
    let files = "cat /etc/systemd/system/k3s-agent.service* /etc/rancher/k3s/config.yaml.d/*";
    let own = lab.on(2, files);
    project.edit("\"v=1\"", "\"no-such-flag=1\"");
    project.run("apply --yes").exits(1).says("former configuration again");
    assert_eq!(lab.on(2, files), own);
    project.edit("\"no-such-flag=1\"", "\"v=2\"");
    project.ok("apply --yes --rotate-certs");
    project.ok("plan --detailed-exitcode").never_says("did not write");
    assert!(!lab.on(2, files).contains("K3S_TOKEN"));

    let before = process_ids(&lab, &[1, 2]);
    project.ok("release --yes");
    assert_eq!(process_ids(&lab, &[1, 2]), before);
    lab.on(2, "test ! -e /var/lib/clusterplan");
    assert!(!lab.on(1, "k3s kubectl -n kube-system get configmaps").contains("clusterplan"));
    adopt(&lab, &[1, 2]);
}

#[test]
fn k3sups_sqlite_server_is_adopted_and_moves_to_etcd() {
    let lab = Lab::up(3);
    install(&lab, 1, "k3sup sqlite");
    join(&lab, 2, "k3sup agent", 1, "");
    let project = adopt(&lab, &[1, 2]);
    project.run("status").says("sqlite");
    project.run("snapshot save").exits(1).says("SQLite");
    lab.on(1, "k3s kubectl create configmap kept");

    project.append(&format!("[nodes.cp-2]\nrole = \"server\"\nhost = \"{}\"\n", address(3)));
    project.apply().says("from SQLite to etcd");
    assert_eq!(lab.etcd_members(1), ["cp-2", "h1"]);
    lab.on(3, "k3s kubectl get configmap kept");
    lab.on(1, "! grep -r cluster-init /etc/rancher/k3s /etc/systemd/system/k3s.service");
}

#[test]
fn a_data_folder_a_port_and_a_bind_address_are_imported() {
    let lab = Lab::up(2);
    let listener = format!("--https-listen-port 8443 --bind-address {}", address(1));
    install(&lab, 1, &format!("script init --token secret -- --data-dir /srv/k3s/ {listener}"));
    let server = format!("https://{}:8443", address(1));
    lab.on(2, "mkdir -p /etc/rancher/k3s; printf '# data-dir: /old\\ndata-dir: \"/srv/agent\"\\n' >/etc/rancher/k3s/config.yaml");
    install(&lab, 2, &format!("script agent --token secret --server {server}"));

    let project = adopt(&lab, &[1, 2]);
    let file = project.read("cluster.toml");
    for line in
        ["api_port = 8443", "data_dir = \"/srv/k3s\"", "data_dir = \"/srv/agent\"", "bind_address = \"10.77.0.11\""]
    {
        assert!(file.contains(line), "{line} in {file}");
    }
    project.ok("snapshot save");
    project.ok("apply --yes --rotate-certs");
    project.ok("plan --detailed-exitcode");
    lab.on(1, "test ! -e /var/lib/rancher");
}

#[test]
fn split_servers_are_imported() {
    let lab = Lab::up(3);
    install(
        &lab,
        2,
        "script init --token secret -- --disable-apiserver --disable-controller-manager --disable-scheduler",
    );
    install(&lab, 1, &format!("script join --token secret --server {} -- --disable-etcd", address(2)));
    install(&lab, 3, &format!("script agent --token secret --server {}", address(1)));
    let project = adopt(&lab, &[1, 2, 3]);
    let file = project.read("cluster.toml");
    assert!(file.contains("only = \"etcd\"") && file.contains("only = \"control-plane\""), "{file}");
    project.ok("apply --yes --rotate-certs");
    project.ok("plan --detailed-exitcode");
}

#[test]
fn k3s_ansibles_cluster_is_adopted() {
    let lab = Lab::up(3);
    install(&lab, 1, "ansible init --token secret");
    install(&lab, 2, &format!("ansible join --token secret --server {}", address(1)));
    install(&lab, 3, &format!("ansible agent --token secret --server {} --version v1.33.4+k3s1", address(1)));
    assert!(
        adopt(&lab, &[1, 2, 3]).read("cluster.toml").contains("version = \"v1.33.4+k3s1\""),
        "the agent is held back"
    );
}
