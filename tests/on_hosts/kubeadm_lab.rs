//! Lab hosts for kubeadm, on which nothing stands in for Kubernetes.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::lab::{Lab, nodes_in_order};
use crate::support::{Project, Ran, repository};

pub const OLD: &str = "v1.33.4";
pub const NEW: &str = "v1.34.3";
/// The disk is the real machine's, so how full it is must not evict pods or images.
const KUBELET: &str = "{ evictionHard = { \"nodefs.available\" = \"1Mi\", \"imagefs.available\" = \"1Mi\" }, imageGCHighThresholdPercent = 100 }";

pub struct KubeadmLab {
    pub lab: Lab,
}

impl KubeadmLab {
    pub fn up(hosts: usize) -> Self {
        let kubeadm = KubeadmLab { lab: Lab::up(hosts) };
        kubeadm.script("lab.sh", "up").exits(0);
        kubeadm
    }

    pub fn script(&self, name: &str, arguments: &str) -> Ran {
        let mut script = Command::new(repository().join("tests/lab/kubeadm").join(name));
        script.args(arguments.split_whitespace()).env("LAB_DIR", self.lab.path("")).stdin(Stdio::null());
        script.output().unwrap().into()
    }

    /// The nodes are on the hosts `h1`, `h2`…, in order. The file ends in its `[nodes]` table.
    pub fn project(&self, version: &str, names: &[&str]) -> Project {
        let project = self.lab.project(&nodes_in_order(names));
        project.edit(crate::support::VERSION, version);
        project.edit(
            "[artifacts]",
            "distribution = \"kubeadm\"\n\n[kubeadm]\nimage_repository = \"10.77.0.1:5000\"\n\n[network]\ncni = \"none\"\n\n[artifacts]",
        );
        project.edit("[nodes]", &format!("kubelet = {KUBELET}\n[nodes]"));
        project
    }

    /// A pod on the first node reaches one on the second, through a Service and by its DNS name.
    #[track_caller]
    pub fn check_pod_network(&self, server: usize, names: [&str; 2]) {
        self.script("by-hand.sh", &format!("check h{server}  {}", names.join(" "))).exits(0);
    }

    /// Changes whenever the kubelet or a container of the control plane is started.
    pub fn processes(&self, host: usize) -> String {
        self.lab
            .on(host, "systemctl show kubelet -p InvocationID --value; pgrep '^(etcd|kube-(api|sched|contr))' || true")
    }

    fn etcdctl(&self, host: usize, arguments: &str) -> serde_json::Value {
        let login = "--cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key --command-timeout 30s";
        let script = format!("cd /etc/kubernetes/pki/etcd; /opt/lab/etcd/usr/bin/etcdctl {login} -w json {arguments}");
        serde_json::from_str(&self.lab.on(host, &script)).unwrap()
    }

    /// The keys under which etcd holds the Secrets, with "none" for those that are not encrypted.
    pub fn keys_of_secrets(&self, host: usize) -> String {
        let stored = self.etcdctl(host, "get --prefix /registry/secrets/");
        let key_of = |entry: &serde_json::Value| {
            let value = STANDARD.decode(entry["value"].as_str().unwrap()).unwrap();
            let text = String::from_utf8_lossy(&value);
            text.strip_prefix("k8s:enc:secretbox:v1:").map_or("none", |rest| rest.split(':').next().unwrap()).to_owned()
        };
        let keys: BTreeSet<_> = stored["kvs"].as_array().unwrap().iter().map(key_of).collect();
        Vec::from_iter(keys).join(" ")
    }

    /// The name and the release of each member, as it tells them itself.
    pub fn etcd_members(&self, host: usize) -> Vec<String> {
        let list = self.etcdctl(host, "member list");
        let describe = |member: &serde_json::Value| {
            assert!(member["isLearner"].is_null(), "{member}");
            let status = self.etcdctl(host, &format!("endpoint status --endpoints {}", member["clientURLs"][0]));
            format!("{} {}", member["name"].as_str().unwrap(), status[0]["Status"]["version"].as_str().unwrap())
        };
        let mut members: Vec<_> = list["members"].as_array().unwrap().iter().map(describe).collect();
        members.sort();
        members
    }
}
