//! Hosts whose only way out is a real proxy, Debian's tinyproxy, with their data on another mount and the API on another port.

use std::path::Path;
use std::process::Stdio;

use crate::lab::{Lab, address, eventually};
use crate::support::{Daemon, Project, node};

const PASSWORD: &str = "MARKER-pass.word";

/// At 10.77.0.1:3128, behind a login. Debian's packages are at 10.77.0.1:8001.
pub struct WebProxy<'a> {
    lab: &'a Lab,
    _daemons: [Daemon; 2],
}

impl<'a> WebProxy<'a> {
    /// These hosts lose their direct way to the mirror, the registry and the packages.
    pub fn up(lab: &'a Lab, hosts: &[usize]) -> Self {
        let (settings, log) = (lab.path("tinyproxy.conf"), lab.path("tinyproxy.log"));
        let text =
            format!("Port 3128\nListen 10.77.0.1\nLogLevel Connect\nLogFile {log:?}\nBasicAuth lab {PASSWORD}\n");
        std::fs::write(&settings, text).unwrap();
        let start = |program: &str, arguments: &[&str]| {
            Daemon(
                lab.program(Path::new(program))
                    .args(arguments)
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()
                    .unwrap(),
            )
        };
        let (mirror, packages) =
            (crate::support::repository().join("tests/lab/mirror.py"), lab.path("rootfs/srv/debs"));
        let daemons = [
            start("tinyproxy", &["-d", "-c", settings.to_str().unwrap()]),
            start("python3", &[mirror.to_str().unwrap(), "10.77.0.1", "8001", packages.to_str().unwrap()]),
        ];
        let fetch = [
            "exec",
            "curl",
            "-fs",
            "--noproxy",
            "",
            "-x",
            &format!("lab:{PASSWORD}@10.77.0.1:3128"),
            "10.77.0.1:8001/Packages",
        ];
        eventually("the proxy answers", || lab.run(&fetch).code == 0);
        for &host in hosts {
            lab.on(
                host,
                "for ports in 5000 8000-8001; do ip rule add to 10.77.0.1 ipproto tcp dport $ports prohibit; done
                 echo 'deb [trusted=yes] http://10.77.0.1:8001 ./' >/etc/apt/sources.list; rm -f /var/lib/apt/lists/*Packages*
                 ! bash -c 'exec 3<>/dev/tcp/10.77.0.1/8000' 2>/dev/null",
            );
        }
        WebProxy { lab, _daemons: daemons }
    }

    /// Adds `[proxy]` and `[network]` to the end of the file. Its `node_cidrs` hold h1 to h5, and not the mirror.
    pub fn add_to(&self, project: &mut Project) {
        project.append(
            "[network]\nnode_cidrs = [\"10.77.0.8/29\"]\n\
             [proxy]\nhttp = \"http://10.77.0.1:3128\"\nusername = \"lab\"\npassword = { env = \"PROXY\" }\n",
        );
        project.environment.insert("PROXY".into(), PASSWORD.into());
    }

    /// The requests that it was sent.
    pub fn requests(&self) -> String {
        let log = std::fs::read_to_string(self.lab.path("tinyproxy.log")).unwrap();
        log.lines().filter(|line| line.contains("Request (")).map(|line| format!("{line}\n")).collect()
    }
}

#[test]
fn k3s_is_built_behind_a_proxy_with_its_data_on_another_mount_and_its_api_on_another_port() {
    let lab = Lab::up(3);
    let proxy = WebProxy::up(&lab, &[1, 2, 3]);
    for host in [1, 2] {
        lab.on(
            host,
            "mkdir -p /mnt/disk /srv/disk/data; mount --bind /srv/disk /mnt/disk; echo mine >/mnt/disk/data/notes",
        );
    }
    let bound = format!("bind_address = \"{}\"", address(2));
    let mut project = lab.project(&(node("cp-1", &address(1), &bound) + &node("w-1", &address(2), "")));
    project.edit("[nodes]", "data_dir = \"/mnt/disk\"\npackages = [\"socat\"]\n[nodes]");
    project.edit("[cluster]", "[cluster]\napi_port = 8443");
    proxy.add_to(&mut project);
    project.append("[charts.hello]\nrepo = \"http://10.77.0.1:8000/charts\"\nversion = \"1.0.0\"\n");

    project.run("plan").says("/mnt/disk/data holds files");
    for host in [1, 2] {
        lab.on(host, "mv /mnt/disk/data/notes /mnt/disk/");
    }
    project.run("plan").says(&format!("other nodes reach it at {}", address(1)));
    project.edit(&bound, &format!("bind_address = \"{}\"", address(1)));
    project.edit("10.77.0.8/29", "10.77.0.8/30");
    project.run("plan").says(&format!("requests to w-1, at {}, would go to the proxy", address(2)));
    project.edit("10.77.0.8/30", "10.77.0.8/29");

    project.apply().never_says("MARKER");
    lab.kubectl(&project).ok("get configmap hello-hello");
    assert!(project.ok("kubeconfig").stdout.contains(&format!("{}:8443", address(1))));
    lab.check_tunnel(&project, "w-1");
    let requests = proxy.requests();
    for path in ["/socat_", "/v2/", "/charts/index.yaml"] {
        assert!(requests.contains(path), "{path} is missing from:\n{requests}");
    }
    assert!(!requests.contains(":8443") && !project.all_files(".clusterplan").contains("MARKER"));
    lab.on(1, "test -d /srv/disk/server/db/etcd/member; test ! -e /var/lib/rancher; systemctl cat k3s | grep -qx RequiresMountsFor=/mnt/disk");

    let before = [lab.invocation(1), lab.invocation(2)];
    project.edit("[network]", &(node("w-2", &address(3), "") + "[network]"));
    project.apply();
    assert_eq!([lab.invocation(1), lab.invocation(2)], before, "adding a node restarts no other");

    for (from, to, refusal) in [
        ("8443", "9443", "`api_port` cannot change from 8443 to 9443"),
        ("\"/mnt/disk\"", "\"/mnt/other\"", "`data_dir` cannot change from /mnt/disk to /mnt/other"),
    ] {
        project.edit(from, to);
        project.run("plan").says(refusal).never_says("does not answer");
        project.edit(to, from);
    }

    let snapshot = project.ok("snapshot save").stdout;
    lab.kubectl(&project).ok("create configmap later");
    project.ok(&format!("snapshot restore {snapshot} --yes --allow-destroy"));
    lab.kubectl(&project).run("get configmap later").exits(1).says("not found");

    // Only its host still knows the folder of a node that has left the file.
    project.remove("w-1");
    project.edit("data_dir = \"/mnt/disk\"\n", "");
    project.edit("bind_address", "data_dir = \"/mnt/disk\", bind_address");
    project.edit(&format!("\"{}\"", address(3)), &format!("\"{}\", data_dir = \"/mnt/disk\"", address(3)));
    project.apply();
    project.ok("destroy --yes --allow-destroy");
    for host in [1, 2] {
        let left = "mountpoint -q /mnt/disk; find /mnt/disk -mindepth 1; ls /etc/default | grep clusterplan || true";
        assert_eq!(lab.on(host, left), "/mnt/disk/notes");
    }
}
