//! What the cluster file says for Talos. The planner reads none of it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::types::secret::SecretRef;
use crate::types::version::Version;

#[derive(Clone, Debug, Serialize)]
pub struct Talos {
    pub version: Version,
    /// Absent if the bundle lives in the management cluster.
    pub secrets: Option<SecretRef>,
    pub timeout: Duration,
}

/// Another Kubernetes cluster, which has the BareMetalHosts.
#[derive(Clone, Debug, Serialize)]
pub struct Management {
    /// How to log in may differ between machines, and is no part of a saved plan.
    #[serde(skip)]
    pub kubeconfig: PathBuf,
    #[serde(skip)]
    pub context: Option<String>,
    pub namespace: String,
}

#[derive(Clone, Debug, Default)]
pub struct TalosNode {
    /// From the most general to the node's own.
    pub patches: Vec<Patch>,
    /// A whole machine configuration, in place of a generated one.
    pub config: Option<SecretRef>,
    pub disk: Option<String>,
    pub installer: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Patch {
    /// Talos reads YAML by other rules than Kubernetes does, so it gets the very text.
    pub text: Arc<str>,
    pub documents: Vec<serde_json::Value>,
}
