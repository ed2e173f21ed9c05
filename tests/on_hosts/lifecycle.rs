//! One highly available cluster on hosts that all differ, from nothing to nothing and back.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::lab::{Lab, address, eventually};
use crate::support::{Project, node};

const SUDO_PASSWORD: &str = "MARKER it's $ecret";

#[test]
fn a_cluster_is_built_changed_destroyed_and_built_again() {
    let lab = Lab::up(7);
    let project = unlike_hosts(&lab);
    builds(&lab, &project);
    rests(&lab, &project);
    refuses_another_clusters_host(&lab);
    adds_an_agent(&lab, &project);
    applies_a_saved_plan(&lab, &project);
    removes_an_agent_within_its_budget(&lab, &project);
    founds_nothing_while_a_server_is_unknown(&lab, &project);
    removes_the_first_server(&lab, &project);
    destroys_and_rebuilds(&lab, &project);
}

fn unlike_hosts(lab: &Lab) -> Project {
    lab.enable_firewalld(2);
    lab.enable_ufw(3);
    lab.on(
        4,
        &format!(
            "chsh -s /usr/bin/fish lab; echo \"lab:{}\" | chpasswd; rm /etc/sudoers.d/*; echo 'lab ALL=(ALL) ALL' >/etc/sudoers.d/lab
             mkdir -p ~lab/.config/fish; echo 'printf \"machine:noise\"; echo oops >&2' >~lab/.config/fish/config.fish; chown -R lab ~lab",
            SUDO_PASSWORD.replace('$', "\\$")
        ),
    );
    lab.on(5, "echo 'DenyUsers *@10.77.0.1' >/etc/ssh/sshd_config.d/only-jump.conf; systemctl restart ssh");
    lab.on(6, "apt-get purge -qy iptables; hostname Worker-A");
    for host in [1, 5] {
        lab.on(host, "hostname raspberrypi; echo 'Defaults secure_path=/usr/bin:/bin' >/etc/sudoers.d/path");
    }
    let config = std::fs::read_to_string(lab.path("ssh_config")).unwrap();
    std::fs::write(lab.path("ssh_config"), format!("Host inner\n  HostName {}\n  ProxyJump h7\n{config}", address(5)))
        .unwrap();

    let mut project = lab.project(
        &[
            node("cp-1", &address(1), ""),
            node("cp-2", &address(2), ""),
            node("cp-3", "h3", ""),
            node("w-1", &address(4), "ssh.sudo_password = { env = \"SUDO\" }, labels = { tier = \"web\" }"),
            node("w-2", "inner", "labels = { tier = \"web\" }"),
            node("w-3", "fd77::16", "taints = [\"dedicated=batch:NoSchedule\"]"),
        ]
        .concat(),
    );
    project.edit(
        "[artifacts]",
        "tls_sans = [\"kube.example.com\"]\n[network]\napi_sources = [\"10.77.0.1\"]\n[artifacts]",
    );
    project.environment.insert("SUDO".into(), SUDO_PASSWORD.into());
    project
}

fn builds(lab: &Lab, project: &Project) {
    let plan = project.plan();
    assert!(
        ["install-deps/w-3", "open-firewall/cp-2", "open-firewall/cp-3"].iter().all(|id| plan.ids().contains(id)),
        "{:?}",
        plan.0
    );
    assert_eq!(lab.on(1, "ls -d /var/lib/clusterplan 2>/dev/null || true"), "", "planning changes nothing");
    project.ok("apply --yes -vv").says("script ended").says("request answered method=GET").never_says("MARKER");

    let kubectl = lab.kubectl(project);
    assert_eq!(kubectl.ready_nodes(), ["cp-1", "cp-2", "cp-3", "w-1", "w-2", "w-3"]);
    assert_eq!(lab.etcd_members(1), ["cp-1", "cp-2", "cp-3"]);
    kubectl.run("get node w-3 -o jsonpath={.spec.taints}").says("dedicated");
    kubectl.deploy(3, 2);
    let downloads = std::fs::read_to_string(lab.path("mirror.log")).unwrap();
    assert_eq!(downloads.lines().filter(|line| line.contains("k3s1/k3s")).count(), 1, "{downloads}");

    let (server_token, agent_token) =
        (lab.on(2, "cat /etc/rancher/k3s/token"), lab.on(4, "cat /etc/rancher/k3s/token"));
    assert!(server_token.contains("::server:") && agent_token.contains("::node:"));
    let password = server_token.rsplit(':').next().unwrap();
    for host in [1, 2, 4] {
        let exposed = format!(
            "find /etc /var/lib/clusterplan /usr/local/bin -type f -perm /044 | xargs grep -l {password} || true"
        );
        assert_eq!(lab.on(host, &exposed), "");
        // sudo logs each command line in the journal.
        let lines = lab.on(host, "cat /proc/[0-9]*/cmdline 2>/dev/null || true; journalctl -q; systemctl show 'k3s*'");
        assert!(lines.contains("COMMAND=") && lines.contains("ExecStart="));
        assert!([&server_token, &agent_token].iter().all(|token| !lines.contains(token.rsplit(':').next().unwrap())));
        assert_eq!(lab.on(host, "grep -rl cluster-init /etc/rancher /var/lib/clusterplan || true"), "");
    }
    assert!(
        !project.all_files(".clusterplan").contains(password) && !project.all_files(".clusterplan").contains("MARKER")
    );
    let rules = lab.on(3, "ufw status");
    assert!(
        rules.contains("2380/tcp") && !rules.lines().any(|rule| rule.contains("2380") && rule.contains(&address(4))),
        "{rules}"
    );
}

fn invocations(lab: &Lab) -> Vec<String> {
    (1..=6).map(|host| lab.invocation(host)).collect()
}

fn rests(lab: &Lab, project: &Project) {
    let before = invocations(lab);
    lab.on(1, "ip address add 10.77.0.200/32 dev eth0");
    for project in [project, &project.fresh_clone()] {
        project.ok("plan --detailed-exitcode");
        project.ok("apply --yes").says("No changes");
        project.ok("plan --detailed-exitcode --no-refresh");
    }
    assert_eq!(invocations(lab), before);

    let count = |pattern: &str| {
        lab.on(2, &format!("journalctl --sync; journalctl -q | grep -c '{pattern}'")).parse::<u32>().unwrap()
    };
    let (logins, commands) = (count("Accepted publickey"), count("COMMAND="));
    project.ok("plan");
    assert_eq!((count("Accepted publickey") - logins, count("COMMAND=") - commands), (1, 1));
}

fn refuses_another_clusters_host(lab: &Lab) {
    let other = lab.project(&node("cp-1", &address(1), ""));
    other.edit("name = \"lab\"", "name = \"other\"");
    other.run("apply --yes").exits(1).says("belongs to another cluster, lab");
    other.ok("destroy --yes --allow-destroy").says("left alone");
}

fn adds_an_agent(lab: &Lab, project: &Project) {
    let before = invocations(lab);
    project.append(&node("w-4", &address(7), ""));
    project.apply();
    assert_eq!(invocations(lab), before);
    assert!(lab.kubectl(project).ready_nodes().contains(&"w-4".into()));
}

fn applies_a_saved_plan(lab: &Lab, project: &Project) {
    project.edit(&node("w-4", &address(7), ""), &node("w-4", &address(7), "k3s.kubelet-arg = [\"max-pods=99\"]"));
    project.run("plan --out reviewed --detailed-exitcode").exits(2).says("+   - max-pods=99");
    let before = lab.invocation(7);

    lab.on(7, "cp /etc/rancher/k3s/config.yaml /root/; echo 'vpn-auth: MARKER' >>/etc/rancher/k3s/config.yaml");
    project.run("apply reviewed").exits(1).says("w-4: /etc/rancher/k3s/config.yaml was edited");
    project.run("plan --format markdown").says("Drift").says("+ vpn-auth: (hidden)").never_says("MARKER");
    assert_eq!(lab.invocation(7), before);
    lab.on(7, "cp /root/config.yaml /etc/rancher/k3s/");

    let clone = project.fresh_clone();
    clone.write("reviewed", project.read("reviewed"));
    clone.ok("apply reviewed");
    let after = lab.invocation(7);
    assert_ne!(after, before);
    lab.kubectl(project).run("get node w-4 -o jsonpath={.status.capacity.pods}").says("99");
    clone.run("apply reviewed").exits(1).says("already been applied");
    assert_eq!(lab.invocation(7), after);
}

fn removes_an_agent_within_its_budget(lab: &Lab, project: &Project) {
    let kubectl = lab.kubectl(project);
    // All three pods are put on the node that will leave.
    kubectl.ok("cordon w-1");
    kubectl.ok("delete pods -l app=web");
    eventually("the pods are ready", || kubectl.ready_pods() == Some(3));
    kubectl.ok("uncordon w-1");

    project.remove("w-2");
    let clone = project.fresh_clone();
    clone.run("apply --yes").exits(1).says("evicts 3 pods").says("--allow-destroy");
    let is_over = AtomicBool::new(false);
    let (ran, fewest) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            std::iter::repeat_with(|| kubectl.ready_pods())
                .take_while(|_| !is_over.load(Ordering::Relaxed))
                .flatten()
                .min()
        });
        let ran = clone.run("apply --yes --allow-destroy");
        is_over.store(true, Ordering::Relaxed);
        (ran, watcher.join().unwrap())
    });
    ran.exits(0).says("web-budget");
    assert_eq!(fewest, Some(2));
    project.ok("plan --detailed-exitcode");
    assert!(!kubectl.ok("get nodes").contains("w-2"));
    assert!(!lab.on(3, "ufw status").contains(&address(5)));
    assert!(!lab.on(2, "firewall-cmd --list-rich-rules").contains(&address(5)));
    assert_clean(lab, 5);
}

fn founds_nothing_while_a_server_is_unknown(lab: &Lab, project: &Project) {
    lab.on(1, "systemctl stop ssh");
    let plan = project.fresh_clone().plan();
    assert_eq!((plan.ids(), plan.blocked()), (vec![], vec!["cp-1"]));
    let alone = lab.project(&[node("cp-1", &address(1), ""), node("cp-9", "inner", "")].concat());
    let plan = alone.plan();
    assert_eq!((plan.ids(), plan.blocked()), (vec![], vec!["the cluster", "cp-1", "cp-9"]));
    lab.on(1, "systemctl start ssh");
}

fn removes_the_first_server(lab: &Lab, project: &Project) {
    project.remove("cp-1");
    project.apply();
    assert_eq!(lab.etcd_members(2), ["cp-2", "cp-3"]);
    assert_clean(lab, 1);
    // This agent joined through the server that is gone.
    lab.on(6, "systemctl stop k3s-agent");
    project.apply().says("start/w-3");
    assert_eq!(lab.kubectl(project).ready_nodes(), ["cp-2", "cp-3", "w-1", "w-3", "w-4"]);
}

fn destroys_and_rebuilds(lab: &Lab, project: &Project) {
    project.write(
        ".kube/config",
        "kind: Config\ncurrent-context: work\ncontexts:\n- name: work\n  context: {cluster: work, user: work}\n",
    );
    project.ok("kubeconfig --merge");
    project.ok("destroy --yes --allow-destroy");
    (1..=7).for_each(|host| assert_clean(lab, host));
    assert!(!lab.on(3, "ufw status").contains("clusterplan") && lab.on(3, "ufw status").contains("22/tcp"));
    let left = "for saved in '' --permanent; do firewall-cmd $saved --list-rich-rules; firewall-cmd $saved --zone=trusted --list-sources; done";
    assert_eq!(lab.on(2, left), "");

    project.apply();
    project.ok("kubeconfig --merge");
    let mut kubectl = lab.kubectl(project);
    kubectl.config = project.path(".kube/config");
    assert_eq!(kubectl.ok("config get-contexts -o name"), "lab\nwork\n");
    assert_eq!(kubectl.ok("config current-context"), "work\n");
    assert_eq!(kubectl.ok("--context lab get nodes -o name").lines().count(), 5);
}

#[track_caller]
fn assert_clean(lab: &Lab, host: usize) {
    let traces = "ls -d /etc/rancher /var/lib/rancher /var/lib/kubelet /var/lib/clusterplan /usr/local/bin/k3s* /usr/local/bin/kubectl \
                  /etc/systemd/system/k3s* /etc/systemd/system/*/k3s* /sys/class/net/cni0 /sys/class/net/flannel* 2>/dev/null || true
                  grep -h -e containerd -e kube -e etcd -e '^sleep' -e pause /proc/[0-9]*/comm 2>/dev/null || true
                  grep -e kubelet -e k3s /proc/1/mounts || true";
    assert_eq!(lab.on(host, traces), "", "on h{host}");
}
