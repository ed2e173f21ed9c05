//! The API's virtual address, with the real keepalived.

use crate::kubeadm_lab::{KubeadmLab, NEW};
use crate::lab::{Lab, address, eventually};
use crate::support::{Project, node};

const VIP: &str = "10.77.0.100";

fn add_vip(project: &Project, settings: &str) {
    project.edit("[cluster]\n", &format!("[cluster]\n{settings}\n"));
}

fn holders(lab: &Lab, hosts: &[usize], vip: &str) -> Vec<usize> {
    hosts.iter().copied().filter(|&host| !lab.on(host, &format!("ip -o address show to {vip}/32")).is_empty()).collect()
}

#[track_caller]
fn holder(lab: &Lab, hosts: &[usize], vip: &str) -> usize {
    let mut found = Vec::new();
    eventually("one server holds the address", || {
        found = holders(lab, hosts, vip);
        found.len() == 1
    });
    found[0]
}

#[test]
fn on_k3s_it_follows_a_ready_server_through_firewalls_and_leaves_another_cluster_alone() {
    let lab = Lab::up(4);
    lab.enable_ufw(1);
    lab.enable_firewalld(2);
    let servers = [1, 2, 3];
    let project = lab.project(&servers.map(|host| node(&format!("cp-{host}"), &address(host), "")).concat());
    project.edit("[defaults]", "[network]\napi_sources = ['10.77.0.1']\n[defaults]");
    add_vip(&project, "vip = '192.0.2.10'");
    project.run("plan").exits(1).says("outside the network of its address");
    project.edit("192.0.2.10", &address(4));
    project.run("plan").exits(1).says("is in use by the device");
    project.edit(&address(4), VIP);
    project.apply();
    project.ok("kubeconfig").says(VIP);
    let first = holder(&lab, &servers, VIP);
    eventually("status names the holder", || project.run("status").stdout.contains(&format!("held by cp-{first}\n")));

    // Even with the same id, which is a mistake.
    let other = lab.project(&node("cp-1", &address(4), ""));
    other.edit("name = \"lab\"", &format!("name = 'other'\nvip = '{VIP}'\nvip_id = 100"));
    other.run("plan").exits(1).says("is in use");
    other.edit(VIP, "10.77.0.101");
    other.apply();
    assert_eq!((holder(&lab, &[4], "10.77.0.101"), holders(&lab, &[1, 2, 3, 4], VIP).len()), (4, 1));
    lab.kubectl(&other).ok("get nodes");
    other.ok("destroy --yes --allow-destroy");
    assert_eq!(
        lab.on(
            4,
            "ip -o address show to 10.77.0.101/32; pgrep keepalived || ls /etc/keepalived | grep clusterplan || true"
        ),
        ""
    );

    let (cut, kubectl) = (holder(&lab, &servers, VIP), lab.kubectl(&project));
    eventually("flannel would pass it over", || {
        lab.on(cut, &format!("ip -o address show to {VIP}/32")).contains("deprecated")
    });
    lab.power("cut", cut);
    eventually("the server that is cut off gives it up", || holders(&lab, &[cut], VIP).is_empty());
    eventually("clients reach another", || kubectl.run("get --raw /readyz").code == 0);
    lab.power("mend", cut);
    eventually("all is healthy", || project.run("status").code == 0);
    assert_eq!(kubectl.ok("get nodes -o jsonpath={..addresses[0].address}"), servers.map(address).join(" "));

    lab.on(3, "systemctl stop clusterplan-vip");
    assert_eq!(project.plan().ids(), ["write-files/cp-3"]);
    project.edit(VIP, "10.77.0.102");
    project.apply();
    holder(&lab, &servers, "10.77.0.102");
    assert_eq!(holders(&lab, &servers, VIP), [0; 0]);
    lab.kubectl(&project).ok("get nodes");

    project.edit("vip = '10.77.0.102'", "");
    lab.power("cut", 3);
    assert!(!project.plan().ids().iter().any(|id| id.starts_with("close-firewall")));
    lab.power("mend", 3);
    eventually("the server is back", || project.run("status").code == 0);
    let plan = project.plan();
    assert!(plan.orders("write-files/cp-1", "close-firewall/cp-1"));
    project.apply();
    assert_eq!(holders(&lab, &servers, "10.77.0.102"), [0; 0]);
    assert!(!lab.on(1, "ufw status").contains("224.0.0.18"));
    assert_eq!(lab.on(1, "pgrep -l keepalived || true"), "");
    project.ok("plan --detailed-exitcode");
}

#[test]
fn on_kubeadm_it_is_added_to_a_running_cluster_and_outlives_its_holder() {
    let kubeadm = KubeadmLab::up(2);
    let (lab, project) = (&kubeadm.lab, kubeadm.project(NEW, &["cp-1", "cp-2"]));
    project.apply();
    add_vip(&project, &format!("vip = '{VIP}'"));
    project.apply();
    let (leaving, kubectl) = (holder(lab, &[1, 2], VIP), lab.kubectl(&project));
    assert!(std::fs::read_to_string(&kubectl.config).unwrap().contains(VIP));
    assert_eq!(kubectl.ok("get nodes -o jsonpath={..addresses[0].address}"), [1, 2].map(address).join(" "));

    let tied = project.fresh_clone();
    tied.edit("vip = '10.77.0.100'", "");
    tied.edit(
        "[kubeadm]",
        &format!("[kubeadm]\npatches = [{{ kind = 'ClusterConfiguration', controlPlaneEndpoint = '{VIP}:6443' }}]"),
    );
    tied.run("plan").exits(1).says("while that is `controlPlaneEndpoint`");

    project.remove(&format!("cp-{leaving}"));
    project.apply();
    assert_eq!(holder(lab, &[1, 2], VIP), 3 - leaving);
    assert_eq!(kubectl.ready_nodes(), [format!("cp-{}", 3 - leaving)]);
}
