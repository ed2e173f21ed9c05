//! Settings for the parts of Kubernetes on a node, whichever distribution runs them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::types::keyring::SecretsKey;
use crate::types::names::Role;
use crate::types::secret::SecretRef;

#[derive(Clone, Debug, Default)]
pub struct Tuning {
    /// Fields of a KubeletConfiguration.
    pub kubelet: Map<String, Value>,
    /// Only for the components that the node runs.
    pub args: BTreeMap<Component, BTreeMap<String, String>>,
    /// By path.
    pub files: BTreeMap<String, HostFile>,
    pub static_pods: BTreeMap<String, Arc<Value>>,
}

impl Tuning {
    pub fn allows_cgroup_v1(&self) -> bool {
        let flag = self.args.get(&Component::Kubelet).and_then(|flags| flags.get("fail-cgroupv1"));
        flag.map_or(self.kubelet.get("failCgroupV1") == Some(&Value::Bool(false)), |value| value == "false")
    }
}

#[derive(Clone, Debug)]
pub struct HostFile {
    pub content: Content,
    pub mode: u32,
    /// Unset if the distribution is to judge.
    pub restarts: Option<bool>,
}

#[derive(Clone, Debug)]
pub enum Content {
    Text(Arc<str>),
    Secret(SecretRef),
}

/// What every API server is given.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Api {
    pub audit_policy: Option<Value>,
    /// The `plugins` of an AdmissionConfiguration.
    pub admission_plugins: Vec<Value>,
    pub secrets_encryption: bool,
    /// If it is unset, the cluster keeps the key that it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets_key: Option<SecretsKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Apiserver,
    ControllerManager,
    Scheduler,
    Etcd,
    KubeProxy,
    Kubelet,
}

impl Component {
    pub const ALL: [Component; 6] = [
        Component::Apiserver,
        Component::ControllerManager,
        Component::Scheduler,
        Component::Etcd,
        Component::KubeProxy,
        Component::Kubelet,
    ];

    /// Under `args`.
    pub fn key(self) -> &'static str {
        match self {
            Component::Apiserver => "apiserver",
            Component::ControllerManager => "controller_manager",
            Component::Scheduler => "scheduler",
            Component::Etcd => "etcd",
            Component::KubeProxy => "kube_proxy",
            Component::Kubelet => "kubelet",
        }
    }

    pub fn runs_on(self, role: Role) -> bool {
        role == Role::Server || matches!(self, Component::KubeProxy | Component::Kubelet)
    }

    /// Whether the flag ties the component to the rest of the node, which another value would break.
    pub fn depends_on(self, flag: &str) -> bool {
        let flags = match self {
            Component::Apiserver => {
                "etcd-servers etcd-cafile etcd-certfile etcd-keyfile etcd-prefix client-ca-file requestheader-client-ca-file \
                 proxy-client-cert-file proxy-client-key-file encryption-provider-config kubelet-client-certificate \
                 kubelet-client-key service-account-signing-key-file tls-cert-file tls-private-key-file secure-port \
                 service-cluster-ip-range"
            }
            Component::ControllerManager => {
                "kubeconfig authentication-kubeconfig authorization-kubeconfig cluster-signing-cert-file \
                 cluster-signing-key-file root-ca-file service-account-private-key-file cluster-cidr"
            }
            Component::Scheduler => "kubeconfig authentication-kubeconfig authorization-kubeconfig",
            Component::Etcd => {
                "name data-dir wal-dir force-new-cluster initial-cluster initial-cluster-state initial-advertise-peer-urls \
                 advertise-client-urls listen-client-urls listen-peer-urls cert-file key-file trusted-ca-file \
                 peer-cert-file peer-key-file peer-trusted-ca-file"
            }
            Component::KubeProxy => "kubeconfig hostname-override",
            Component::Kubelet => {
                "kubeconfig bootstrap-kubeconfig cert-dir hostname-override container-runtime-endpoint"
            }
        };
        flags.split_whitespace().any(|known| known == flag)
    }
}

impl Api {
    pub fn admission_configuration(&self) -> Option<Value> {
        let plugins = Some(&self.admission_plugins).filter(|plugins| !plugins.is_empty())?;
        Some(
            serde_json::json!({ "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins }),
        )
    }
}
