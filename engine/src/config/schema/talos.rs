//! The keys of a Talos cluster.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{Document, Secret};

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Talos {
    /// An exact Talos release, such as "v1.12.6".
    pub version: Option<String>,
    /// The output of `talosctl gen secrets`. By default it is made once, and kept in the management cluster.
    pub secrets: Option<Secret>,
    /// How long each wait for a host may take; "30m" by default.
    pub timeout: Option<String>,
}

/// The Kubernetes cluster in which Metal3 runs.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Management {
    pub kubeconfig: Option<String>,
    /// The kubeconfig's current context by default.
    pub context: Option<String>,
    /// That of the BareMetalHosts.
    pub namespace: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct TalosNode {
    /// Strategic merge patches. Those of the defaults, the role, the pool and the node apply in that order.
    #[schemars(extend("x-merge" = "append"))]
    pub patches: Option<Vec<Document>>,
    /// A whole machine configuration, in place of a generated one.
    pub config: Option<Secret>,
    /// The disk that a host in maintenance mode installs Talos on. It is wiped.
    pub disk: Option<String>,
    /// The installer image, without its tag; "ghcr.io/siderolabs/installer" by default.
    pub installer: Option<String>,
}
