//! Package managers, host settings, networks and runtimes.

use crate::lab::{Lab, address, eventually};
use crate::support::node;

/// The lab's kernel loads no modules, so this one is passed off as built in.
const BUILT_IN: &str = "mkdir -p /lib/modules/$(uname -r); echo kernel/drivers/scsi/iscsi_tcp.ko >/lib/modules/$(uname -r)/modules.builtin";

#[test]
fn every_package_manager_and_setting_converges() {
    let lab = Lab::up(4);
    lab.on(2, &format!("/opt/lab/tools/become dnf selinux; {BUILT_IN}"));
    lab.on(3, &format!("/opt/lab/tools/become zypper selinux; {BUILT_IN}"));
    lab.on(4, "/opt/lab/tools/become rpm-ostree");
    let settings = "keep_awake = true, sysctls.\"net.ipv4.ip_local_port_range\" = \"20000  60000\", ";
    let project = lab.project(
        &[
            node("cp-1", &address(1), &format!("{settings}runtime = \"docker\", packages = [\"socat\"]")),
            node("w-dnf", &address(2), "longhorn = true"),
            node("w-suse", &address(3), "longhorn = true, selinux = \"permissive\""),
            node("w-image", &address(4), "packages = [\"hello\"]"),
        ]
        .concat(),
    );
    project.append("[registries.\"docker.io\"]\nmirrors = [\"https://cache.example.com\"]\nusername = \"me\"\npassword = { command = [\"echo\", \"MARKER\"] }\n");
    // What newer systems lack: Red Hat's release 10 the modules for pods' networks, and Leap AppArmor's parser.
    lab.on(2, "echo 'PLATFORM_ID=\"platform:el10\"' >>/etc/os-release");
    lab.on(3, "mount -t tmpfs none /sys/module; mkdir -p /sys/module/apparmor/parameters; echo Y >/sys/module/apparmor/parameters/enabled");
    project.ok("plan").says("kernel-modules-extra-").says("apparmor-parser");
    lab.on(2, "sed -i --follow-symlinks /^PLATFORM_ID/d /etc/os-release");
    lab.on(3, "umount /sys/module");

    lab.on(1, "systemd-run python3 -c 'import fcntl, time; lock = open(\"/var/lib/dpkg/lock-frontend\", \"w\"); fcntl.lockf(lock, fcntl.LOCK_EX); time.sleep(8)'");
    project.apply().never_says("MARKER");
    assert_eq!(lab.kubectl(&project).ready_nodes(), ["cp-1", "w-dnf", "w-image", "w-suse"]);
    lab.on(1, "command -v socat; docker info; grep -x 'docker: true' /etc/rancher/k3s/config.yaml; grep MARKER /etc/rancher/k3s/registries.yaml");
    assert_eq!(
        lab.on(1, "cat /proc/sys/net/ipv4/ip_local_port_range; systemctl is-enabled sleep.target || true"),
        "20000\t60000\nmasked"
    );
    assert_eq!(
        lab.on(2, "rpm -q iscsi-initiator-utils nfs-utils k3s-selinux >&2; systemctl is-active iscsid; getenforce"),
        "active\nEnforcing"
    );
    assert_eq!(lab.on(3, "rpm -q open-iscsi nfs-client >&2; getenforce"), "Permissive");

    // A package that cannot be applied live takes one reboot, after a drain.
    let boot = || lab.on(4, "cat /proc/sys/kernel/random/boot_id");
    let before = boot();
    project.edit("\"hello\"", "\"hello\", \"kernel-modules-extra\"");
    project.apply().says("drain, reboot, uncordon");
    assert_ne!(boot(), before);

    lab.on(1, "echo 30000 60000 >/proc/sys/net/ipv4/ip_local_port_range");
    project.apply().says("no longer has `sysctl");
    project.edit(settings, "");
    project.apply();
    assert_eq!(lab.on(1, "ls /etc/sysctl.d/*clusterplan* /etc/systemd/system/sleep.target 2>/dev/null || true"), "");
    project.ok("destroy --yes --allow-destroy");
    assert_eq!(
        lab.on(3, "getenforce; ls -d /etc/modules-load.d/clusterplan.conf /var/lib/clusterplan 2>/dev/null || true"),
        "Enforcing"
    );
}

#[test]
fn a_tailnet_carries_the_cluster() {
    let lab = Lab::up(2);
    lab.enable_ufw(1);
    lab.on(1, "ufw allow 41641/udp; /opt/lab/tools/become tailscale");
    let mut project =
        lab.project(&(node("cp-1", &address(1), "") + &node("w-1", &address(2), "tailscale.advertise_routes = true")));
    project.edit("[nodes]", "tailscale.auth_key = { env = \"KEY\" }\n[nodes]");
    project.run("plan").exits(1).says("w-1: it has no Tailscale");
    lab.on(2, "/opt/lab/tools/become tailscale; printf tskey-auth-lab >/key; tailscale up --auth-key=file:/key");
    lab.on(2, "tailscale set --advertise-routes=192.0.2.0/24");
    let ciphertext = "'ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]'";
    project.write("keys.yaml", format!("{{ key: {ciphertext}, sops: {{ mac: {ciphertext} }} }}"));
    project.edit("env = \"KEY\"", "sops = \"keys.yaml\", key = \"key\"");
    project.run("plan").exits(1).says("`tailscale.auth_key`: it is encrypted, and that needs `sops`");
    project.edit("sops = \"keys.yaml\", key = \"key\"", "env = \"KEY\"");
    project.environment.insert("KEY".into(), "tskey-auth-wrong".into());
    project.run("apply --yes").exits(1).says("check `tailscale.auth_key`").never_says("tskey-auth-wrong");
    project.environment.insert("KEY".into(), "tskey-auth-lab".into());
    project.apply().never_says("tskey");

    eventually("the Node has its tailnet address", || {
        lab.on(1, "k3s kubectl get node w-1 -o jsonpath='{.status.addresses[*].address}'").starts_with("100.64.0.12 ")
    });
    // Which node gets which network depends on when the controller manager is elected.
    let pods = lab.on(1, "k3s kubectl get node w-1 -o jsonpath='{.spec.podCIDR}'");
    let prefs = lab.on(2, "tailscale debug prefs");
    assert!(pods.starts_with("10.42.") && prefs.contains(&pods) && prefs.contains("192.0.2.0/24"), "{pods}: {prefs}");
    assert!(lab.on(2, "systemctl show k3s-agent -p After").contains("tailscaled.service"));
    // The node's key expires, and its settings stay.
    lab.on(2, r#"sed -i 's/"joined": true/"joined": false/' /var/lib/tailscale/tailscaled.state"#);
    project.apply().never_says("tskey");
    assert_eq!(lab.on(2, "tailscale debug prefs"), prefs);
    let rules = lab.on(1, "ufw status");
    assert!(rules.contains("100.64.0.12") && !rules.contains(&address(2)), "{rules}");
    assert!(!lab.on(1, "cat /var/log/lab-tailscale.log; journalctl -q").contains("tskey"));
}

#[test]
fn cilium_is_handed_to_k3s_without_waiting_for_a_pod_network() {
    let lab = Lab::up(2);
    lab.enable_ufw(2);
    let project =
        lab.project(&(node("cp-1", &address(1), "") + &node("w-1", &address(2), "") + "[network]\ncni = \"cilium\"\n"));
    project.apply();
    let kubectl = lab.kubectl(&project);
    eventually("the chart is there", || {
        kubectl.run("-n kube-system get helmchart cilium -o yaml").stdout.contains("kubernetes\"}")
    });
    lab.on(1, "grep -x 'flannel-backend: none' /etc/rancher/k3s/config.yaml");
    assert!(lab.on(2, "ufw status").contains("4240/tcp"));

    // A node that had a pod network is back only once it has that again.
    // This one carries no pods, so none may land there.
    kubectl.ok("cordon w-1");
    let is_fully_ready = || kubectl.ok("get node w-1 -o jsonpath={.status.conditions[-1].status}") == "True";
    let network = r#"{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "loopback"}]}"#;
    lab.on(2, &format!("mkdir -p /etc/cni/net.d; echo '{network}' >/etc/cni/net.d/pods.conflist"));
    eventually("w-1 is fully Ready", is_fully_ready);
    project.write(
        "patch.sh",
        "mv /etc/cni/net.d/pods.conflist /root; systemctl restart k3s-agent
         systemd-run --on-active=30 --timer-property=AccuracySec=1s cp /root/pods.conflist /etc/cni/net.d",
    );
    project.ok("apply --yes --reboot=needed --run patch.sh --only w-1");
    assert!(is_fully_ready());

    project.edit("cilium", "none");
    project.run("plan").exits(1).says("`cni` cannot change from cilium to none");
}

#[test]
fn preflight_names_what_would_fail_later() {
    let lab = Lab::up(1);
    let project = lab.project(&node("cp-1", "h1", ""));
    project.ok("plan");
    lab.on(
        1,
        "systemd-run python3 -m http.server 6443
         mkdir /var/lib/rancher; mount -t tmpfs -o size=100m,noexec small /var/lib/rancher
         touch /run/none; for file in /proc/cgroups /sys/fs/cgroup/cgroup.controllers; do [ ! -e $file ] || mount --bind /run/none $file; done
         printf '[Service]\\nExecStart=/bin/true\\n[Install]\\nWantedBy=multi-user.target\\n' >/etc/systemd/system/nm-cloud-setup.service
         systemctl enable nm-cloud-setup
         printf '#!/bin/sh\\necho 1.30.0-7.el8\\n' >/usr/local/bin/NetworkManager; chmod +x /usr/local/bin/NetworkManager
         printf '#!/bin/sh\\nexec /bin/date -d \"+3 hours\" \"$@\"\\n' >/usr/local/bin/date; chmod +x /usr/local/bin/date",
    );
    project.append("[network]\npod_cidr = \"10.77.0.0/16\"\n");
    eventually("the port is taken", || project.run("plan").all().contains("port 6443 is in use"));
    let ran = project.run("apply --yes").exits(1).says("0 to add");
    ran.says("cgroup_enable=memory")
        .says("less than 2 GiB")
        .says("its clock is 1")
        .says("nm-cloud-setup")
        .says("/var/lib/rancher is mounted noexec")
        .never_says("/var/lib/clusterplan")
        .says("inside `pod_cidr`");

    lab.on(1, "sed -i s/1.30/1.46/ /usr/local/bin/NetworkManager; mount -o remount,exec /var/lib/rancher");
    project.run("plan").exits(1).never_says("nm-cloud-setup").never_says("noexec");
    lab.on(1, "mount --bind /var /var; mount -o remount,bind,noexec /var");
    project.run("plan").exits(1).says("/var is mounted noexec").says("/var/lib/clusterplan");
}

#[test]
fn two_address_families_and_two_architectures_share_a_cluster() {
    let lab = Lab::up(2);
    lab.enable_firewalld(1);
    let networks =
        "[network]\npod_cidr = [\"10.42.0.0/16\", \"fd42::/56\"]\nservice_cidr = \"10.43.0.0/16, fd43::/112\"\n";
    let project = lab.project(&(node("cp-1", &address(1), "") + &node("w-1", &address(2), "") + networks));
    // The second host only claims to be arm64, and its binary differs by a comment at the end of the archive.
    lab.on(2, r#"printf '#!/bin/sh\n[ "$1" = -m ] && echo aarch64 || /bin/uname "$@"\n' >/usr/local/bin/uname; chmod +x /usr/local/bin/uname"#);
    project.edit("mirror = \"http://10.77.0.1:8000\"", "folder = \".\"");
    lab.fetch_release(&project, ".", "k3s sha256sum-amd64.txt");
    project.shell("cd v1*; { cat k3s; echo arm64; } >k3s-arm64; sha256sum k3s-arm64 >sha256sum-arm64.txt").exits(0);
    project.apply();
    assert_eq!([1, 2].map(|host| lab.on(host, "tail -c 6 /usr/local/bin/k3s") == "arm64"), [false, true]);
    assert!(lab.on(1, "k3s kubectl get node w-1 -o jsonpath={.spec.podCIDRs}").contains("fd42:"));
    let rules = lab.on(1, "firewall-cmd --list-rich-rules; firewall-cmd --zone=trusted --list-sources");
    assert!(["10.77.0.12", "fd77::12", "fd42::/56"].iter().all(|source| rules.contains(source)), "{rules}");
}

#[test]
fn a_cluster_runs_on_ipv6_alone() {
    let lab = Lab::up(2);
    let networks = "[network]\npod_cidr = \"fd42::/56\"\nservice_cidr = \"fd43::/112\"\n";
    let project = lab
        .project(&(node("cp-1", "[fd77::11]", "") + &node("w-1", "fd77::12", "address = \"[fd77::12]\"") + networks));
    project.edit("[artifacts]", "tls_sans = [\"[fd77::99]\"]\n[artifacts]");
    project.apply();
    lab.on(2, "grep -F 'https://[fd77::11]:6443' /etc/rancher/k3s/config.yaml.d/*");
    lab.on(1, "grep -xF '  - \"fd77::99\"' /etc/rancher/k3s/config.yaml");
    lab.on(2, "grep -xF '  - \"fd77::12\"' /etc/rancher/k3s/config.yaml");
    project.ok("kubeconfig").says("https://[fd77::11]:6443");
    let kubectl = lab.kubectl(&project);
    assert_eq!(kubectl.ready_nodes(), ["cp-1", "w-1"]);
    eventually("the Node has its address", || {
        kubectl.ok("get node w-1 -o jsonpath={.status.addresses[*].address}").starts_with("fd77::12 ")
    });
}
