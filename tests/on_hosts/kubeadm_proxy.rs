//! kubeadm behind a real proxy, with its data on another mount and its API on another port.

use std::path::Path;
use std::process::Stdio;

use crate::kubeadm_lab::{KubeadmLab, NEW};
use crate::lab::{Lab, address, cache, eventually};
use crate::proxy::WebProxy;
use crate::support::{Daemon, Project, node};

/// The lab's registry once more, at 10.77.0.1:5443. It asks for a client certificate, and has its images in the folder `cache`.
struct GuardedRegistry {
    _daemon: Daemon,
}

impl GuardedRegistry {
    /// Leaves `ca.crt`, `client.crt` and `client.key` in the project.
    fn up(lab: &Lab, project: &Project) -> Self {
        let (folder, lab_files) = (project.path("").display().to_string(), cache().join("kubeadm"));
        let script = format!(
            "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
             $new -subj /CN=ca -keyout ca.key -out ca.crt
             for name in server client; do
                 $new -subj /CN=$name -keyout $name.key -out $name.crt -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:10.77.0.1
             done
             from={:?}/registry/docker/registry/v2 to=store/docker/registry/v2
             mkdir -p $to/repositories; ln -s \"$from/blobs\" $to/; ln -s \"$from/repositories\" $to/repositories/cache",
            lab_files
        );
        project.shell(&script).exits(0);
        let settings = serde_json::json!({
            "version": 0.1,
            "http": { "addr": "10.77.0.1:5443", "tls": {
                "certificate": format!("{folder}/server.crt"), "key": format!("{folder}/server.key"), "clientcas": [format!("{folder}/ca.crt")],
            } },
            "storage": {
                "filesystem": { "rootdirectory": format!("{folder}/store") },
                "maintenance": { "readonly": { "enabled": true }, "uploadpurging": { "enabled": false } },
            },
        });
        project.write("registry.yaml", settings.to_string());
        let mut command = lab.program(&lab_files.join("debs/usr/bin/docker-registry"));
        command.arg("serve").arg(Path::new(&folder).join("registry.yaml")).stdout(Stdio::null()).stderr(Stdio::null());
        let registry = GuardedRegistry { _daemon: Daemon(command.spawn().unwrap()) };
        let ask =
            |flags: &str| project.shell(&format!("curl -f --cacert ca.crt {flags} https://10.77.0.1:5443/v2/")).code;
        eventually("the registry answers", || ask("--cert client.crt --key client.key") == 0);
        assert_ne!(ask(""), 0);
        registry
    }
}

/// containerd's overlays cannot lie on the host's own, which is one too.
fn mount_disk(lab: &Lab, host: usize) {
    lab.on(host, "mkdir -p /mnt/disk; mount -t tmpfs -o size=4g disk /mnt/disk; echo mine >/mnt/disk/notes");
}

fn server(name: &str, host: usize, data_dir: &str) -> String {
    node(name, &address(host), &format!("bind_address = \"{}\", data_dir = \"{data_dir}\"", address(host)))
}

#[test]
fn a_cluster_is_built_restored_and_destroyed() {
    let kubeadm = KubeadmLab::up(3);
    let (lab, mut project) = (&kubeadm.lab, kubeadm.project(NEW, &[]));
    let (proxy, _registry) = (WebProxy::up(lab, &[1, 2, 3]), GuardedRegistry::up(lab, &project));
    (1..=3).for_each(|host| mount_disk(lab, host));
    project.edit("[cluster]", "[cluster]\napi_port = 8443");
    project.edit("[network]\ncni = \"none\"\n", "");
    project.append(&(server("cp-1", 1, "/mnt/disk") + &server("cp-2", 2, "/mnt/disk/other")));
    project.append(&node("w-1", &address(3), "data_dir = \"/mnt/disk\""));
    proxy.add_to(&mut project);
    project.edit("[network]", "[network]\ncni = \"none\"");
    project.append(
        "[registries.\"images.invalid\"]\nmirrors = [\"https://10.77.0.1:5443\"]\nrewrite.\"(.*)\" = \"cache/$1\"\n\
         [registries.\"10.77.0.1:5443\"]\nca = \"ca.crt\"\nclient_certificate = \"client.crt\"\nclient_key.file = \"client.key\"\n",
    );
    project.apply().never_says("MARKER");

    let kubectl = lab.kubectl(&project);
    assert!(project.ok("kubeconfig").stdout.contains(":8443"));
    kubectl.ok(r#"run pulled --image images.invalid/busybox:1 --overrides {"spec":{"nodeName":"w-1"}} -- sleep 999"#);
    eventually("the pod runs", || kubectl.ok("get pod pulled").contains("Running"));
    let requests = proxy.requests();
    for part in ["/haproxy_", "/v2/kube-apiserver/", "CONNECT 10.77.0.1:5443"] {
        assert!(requests.contains(part), "{part} is missing from:\n{requests}");
    }
    assert!(!requests.contains(":8443"), "{requests}");
    assert!(!kubectl.ok("get pods,daemonsets,configmaps -A -o json").contains("MARKER"));
    assert_eq!(lab.on(2, "ss -Hltn sport = 8443 or sport = 6443 | awk '{print $4}'"), format!("{}:8443", address(2)));
    let defaults_are_unused = "test ! -e /var/lib/etcd; test $(du -sm /var/lib/containerd | cut -f 1) -lt 5";
    lab.on(2, &format!("test -d /mnt/disk/other/etcd/member/wal; {defaults_are_unused}"));
    lab.on(3, &format!("systemctl show containerd -p RequiresMountsFor | grep /mnt/disk; {defaults_are_unused}"));

    let snapshot = project.ok("snapshot save").stdout.trim().to_owned();
    kubectl.ok("create configmap later");
    project.ok(&format!("snapshot restore {snapshot} --yes --allow-destroy"));
    kubectl.run("get configmap later").exits(1).says("NotFound");
    lab.on(1, &format!("test -d /mnt/disk/etcd/member/wal; {defaults_are_unused}"));

    // Only its host still knows the folder of a node that has left the file.
    project.remove("w-1");
    project.ok("destroy --yes --allow-destroy");
    for host in 1..=3 {
        let left = "mountpoint -q /mnt/disk; find /mnt/disk ! -type d; ls -d /mnt/disk/etcd /mnt/disk/containerd 2>/dev/null || true
                    find /etc -name '*clusterplan*' -o -name client.key; tr '\\0' '\\n' </proc/$(pgrep -x containerd)/environ | grep -i proxy || true";
        assert_eq!(lab.on(host, left), "/mnt/disk/notes");
    }
}

#[test]
fn import_reads_the_folder_the_port_and_the_address_and_a_new_proxy_reaches_containerd() {
    let kubeadm = KubeadmLab::up(1);
    let (lab, project) = (&kubeadm.lab, kubeadm.project(NEW, &[]));
    mount_disk(lab, 1);
    project.edit("[cluster]", "[cluster]\napi_port = 8443");
    project.append(&server("cp-1", 1, "/mnt/disk"));
    project.apply();
    project.ok("release --yes");

    let before = kubeadm.processes(1);
    project.shell("rm cluster.toml").exits(0);
    project.ok(&format!("import {} --ssh-config {}", address(1), lab.path("ssh_config").display()));
    let file = project.read("cluster.toml");
    for line in ["api_port = 8443", "data_dir = \"/mnt/disk\"", &format!("bind_address = \"{}\"", address(1))] {
        assert!(file.contains(line), "{line} is missing from:\n{file}");
    }
    project.edit("[network]", "[artifacts]\nmirror = \"http://10.77.0.1:8000\"\n[network]");
    assert_eq!(project.plan().ids(), ["adopt/cp-1"]);
    project.apply();
    assert_eq!(kubeadm.processes(1), before);

    // The lab's networks are private, so nothing goes to it.
    project.append("\n[proxy]\nhttp = \"http://10.77.0.1:3128\"\n");
    project.apply();
    for program in ["containerd", "kubelet", "kube-apiserver"] {
        lab.on(1, &format!("grep -qz ^HTTPS_PROXY=http://10.77.0.1:3128 /proc/$(pgrep -x {program})/environ"));
    }
    lab.on(1, "test ! -e /var/lib/etcd; grep -q ^root.*/mnt/disk /etc/containerd/config.toml");
}
