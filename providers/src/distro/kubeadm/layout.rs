//! Where things are on a node. The scripts name the same places.

use clusterplan_engine::config::Node;

pub const CLUSTER_CONFIGURATION: &str = "/etc/kubernetes/clusterplan/cluster.json";
pub const KUBE_PROXY_CONFIGURATION: &str = "/etc/kubernetes/clusterplan/kube-proxy.json";
pub const AUDIT_POLICY: &str = "/etc/kubernetes/clusterplan/audit-policy.json";
pub const ADMISSION: &str = "/etc/kubernetes/clusterplan/admission.json";
pub const AUDIT_LOG: &str = "/var/log/kubernetes/audit/audit.log";
pub const PKI: &str = "/etc/kubernetes/pki";
pub const ENCRYPTION: &str = "/etc/kubernetes/pki/encryption.json";
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
/// kubeadm applies the files in it to the control plane's pods.
pub const PATCHES: &str = "/etc/kubernetes/patches";
pub const KUBELET_DROP_INS: &str = "/etc/kubernetes/kubelet.conf.d";
pub const ETCD_DATA: &str = "/var/lib/etcd";
pub const REGISTRY_CERTIFICATES: &str = "/etc/containerd/registry-certificates";
pub const CRI_SOCKET: &str = "unix:///run/containerd/containerd.sock";
/// Where the proxy to the API listens on every node.
pub const PROXY: &str = "127.0.0.1:6444";

/// The folder of etcd's data. Absent if it is `ETCD_DATA`.
pub fn own_etcd_data(node: &Node) -> Option<String> {
    node.data_dir.as_ref().map(|folder| format!("{folder}/etcd"))
}
