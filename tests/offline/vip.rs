//! The API's virtual address, with no host.

use crate::support::{Project, cluster, on_kubeadm, on_talos};

fn with(settings: &str, file: &str) -> String {
    file.replace("[cluster]\n", &format!("[cluster]\n{settings}\n"))
}

#[test]
fn it_is_added_changed_and_removed_on_the_servers_alone_and_one_at_a_time() {
    for file in [cluster(3, 1), on_kubeadm(&cluster(3, 1))] {
        let project = Project::applied(&file);
        for settings in ["vip = ' 192.0.2.10 '", "vip = '192.0.2.9'", ""] {
            project.set(&with(settings, &file));
            let plan = project.plan();
            assert_eq!(plan.disruptive(), ["restart/cp-1", "restart/cp-2", "restart/cp-3"]);
            assert!(plan.ids().iter().all(|id| !id.ends_with("w-1")));
            project.apply();
        }
    }
}

#[test]
fn its_id_comes_from_the_address_and_changes_with_no_restart() {
    let project = Project::applied(&with("vip = '192.0.2.10'", &cluster(3, 0)));
    project.edit("vip =", "vip_id = 10\nvip =");
    assert!(project.plan().ids().is_empty());
    project.edit("vip_id = 10", "vip_id = 77");
    assert_eq!(project.plan().ids(), ["write-files/cp-1", "write-files/cp-2", "write-files/cp-3"]);
}

#[test]
fn it_is_the_endpoint_unless_the_file_names_one_and_outlives_any_server() {
    let project = Project::applied(&with("vip = '192.0.2.10'", &cluster(3, 0)));
    assert_eq!(project.ok("status --format json").json()["endpoint"], "192.0.2.10:6443");
    assert_eq!(project.ok("what-if --lose cp-1 --format json").json()["scenarios"][0]["endpoint"], true);
    project.edit("vip =", "endpoint = 'k8s.example.com'\nvip =");
    assert_eq!(project.ok("status --format json").json()["endpoint"], "k8s.example.com:6443");
}

#[test]
fn on_talos_it_changes_without_a_reboot_unless_it_is_the_endpoint() {
    let file = on_talos(&cluster(3, 1)).replace("endpoint = 'api'", "endpoint = 'api'\ntls_sans = ['192.0.2.10']");
    let project = Project::applied(&file);
    for settings in ["vip = '192.0.2.10'", "vip = '192.0.2.9'", ""] {
        project.set(&with(settings, &file));
        assert_eq!(project.plan().disruptive(), ["restart/cp-1", "restart/cp-2", "restart/cp-3"]);
        project.apply().says("Layer2VIPConfig").says("without a reboot");
    }
    let project = Project::applied(&file.replace("endpoint = 'api'", "vip = '192.0.2.10'"));
    assert_eq!(project.ok("status --format json").json()["endpoint"], "192.0.2.10:6443");
    project.edit("vip = '192.0.2.10'", "vip = '192.0.2.9'");
    project.run("plan").exits(1).says("`endpoint` cannot change");
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    let k3s = cluster(1, 1);
    let tailnet = k3s.replace("[nodes]", "tailscale = {}\n[nodes]");
    let talos = on_talos(&k3s);
    let patched = |patch: &str| talos.replace("[nodes]", &format!("server.talos.patches = [{patch}]\n[nodes]"));
    for (settings, file, words) in [
        ("vip = '192.0.2.10/24'", &k3s, "no port or prefix length"),
        ("vip = 'k8s.example.com'", &k3s, "goes in `endpoint`"),
        ("vip = '2001:db8::1'", &k3s, "only IPv4"),
        ("vip = '127.0.0.2'", &k3s, "choose a free address"),
        ("vip = '10.43.0.9'", &k3s, "inside `service_cidr`"),
        ("vip = '192.0.2.10'\nvip_id = 256", &k3s, "from 1 to 255"),
        ("vip = '192.0.2.10'\nvip_id = 0", &k3s, "from 1 to 255"),
        ("vip_id = 7", &k3s, "has no effect"),
        ("vip = '192.0.2.10'", &k3s.replace("w-1.example.com", "192.0.2.10"), "both `vip` and the address of w-1"),
        ("vip = '192.0.2.10'", &tailnet, "a tailnet is none"),
        ("vip = '192.0.2.10'\nvip_id = 7", &talos, "uses no VRRP"),
        ("vip = '192.0.2.10'", &patched("{ kind = 'Layer2VIPConfig', name = '192.0.2.10' }"), "`vip` and a patch"),
        (
            "vip = '192.0.2.10'",
            &patched("{ machine.network.interfaces = [{ vlans = [{ vip.ip = '192.0.2.10' }] }] }"),
            "`vip` and a patch",
        ),
    ] {
        Project::new(&with(settings, file)).run("validate").exits(1).says(words);
    }
}
