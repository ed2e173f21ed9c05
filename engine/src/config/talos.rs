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
    /// Absent if a cluster is to keep the one that it was founded with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Schema>,
    /// An Image Factory's URL, with no path. Absent for the public one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub factory: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_access: Option<ApiAccess>,
}

/// The form of a generated machine configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Schema {
    /// Talos 1.13 has it too, and later releases still take it.
    V1_12,
    /// Kubernetes's settings are documents of their own.
    V1_14,
}

impl Schema {
    /// The newest that this release of Talos reads.
    pub fn newest_for(talos: Version) -> Self {
        if talos.minor() < 14 { Schema::V1_12 } else { Schema::V1_14 }
    }
}

/// Which pods may get credentials for the Talos API.
#[derive(Clone, Debug, Serialize)]
pub struct ApiAccess {
    pub roles: Vec<String>,
    pub namespaces: Vec<String>,
}

/// What the Image Factory builds into a node's system. The order of each list is part of its id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Schematic {
    pub extensions: Vec<String>,
    pub kernel_args: Vec<String>,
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
    /// Whether the talosconfig and the kubeconfig are kept there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_credentials: bool,
}

#[derive(Clone, Debug, Default)]
pub struct TalosNode {
    /// From the most general to the node's own.
    pub patches: Vec<Patch>,
    /// A whole machine configuration, in place of a generated one.
    pub config: Option<SecretRef>,
    pub disk: Option<String>,
    pub installer: Option<String>,
    pub schematic: Option<Schematic>,
}

#[derive(Clone, Debug)]
pub struct Patch {
    /// Talos reads YAML by other rules than Kubernetes does, so it gets the very text.
    pub text: Arc<str>,
    pub documents: Vec<serde_json::Value>,
}
