//! The keys that tune the parts of Kubernetes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::values::{Document, Scalar, Secret};

#[derive(Default, Deserialize, JsonSchema)]
pub struct Tuning {
    /// Fields of the kubelet's configuration, such as maxPods.
    pub kubelet: Option<Map<String, Value>>,
    pub args: Option<Args>,
    /// Files for the host, by their path in quotes.
    pub files: Option<BTreeMap<String, HostFile>>,
    /// Pods that the kubelet runs by itself, by name.
    pub static_pods: Option<BTreeMap<String, Document>>,
}

/// Flags by name. A node takes those of the components that it runs.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Args {
    pub apiserver: Option<BTreeMap<String, Scalar>>,
    pub controller_manager: Option<BTreeMap<String, Scalar>>,
    pub scheduler: Option<BTreeMap<String, Scalar>>,
    pub etcd: Option<BTreeMap<String, Scalar>>,
    pub kube_proxy: Option<BTreeMap<String, Scalar>>,
    pub kubelet: Option<BTreeMap<String, Scalar>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, extend("x-merge" = "replace"))]
pub struct HostFile {
    pub content: Option<String>,
    /// A local file.
    pub source: Option<String>,
    pub secret: Option<Secret>,
    /// In octal: "0644" by default, and "0600" for a secret.
    pub mode: Option<String>,
    /// Whether a change restarts the node. By default, if one of its settings names the file.
    pub restart: Option<bool>,
}

/// Settings for every API server.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Api {
    /// An audit Policy. It turns the audit log on.
    pub audit_policy: Option<Document>,
    pub pod_security: Option<PodSecurity>,
    /// An AdmissionConfiguration.
    pub admission: Option<Document>,
    /// Encrypt Secrets in etcd. It cannot be turned off, and only kubeadm can turn it on later.
    pub secrets_encryption: Option<bool>,
    /// On kubeadm, the number of the key that encrypts Secrets, from 1. Raise it to rotate the key.
    pub secrets_key: Option<u32>,
}

/// Each level is "privileged", "baseline" or "restricted".
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct PodSecurity {
    pub enforce: Option<String>,
    pub warn: Option<String>,
    pub audit: Option<String>,
    /// Besides kube-system.
    pub exempt_namespaces: Option<Vec<String>>,
}
