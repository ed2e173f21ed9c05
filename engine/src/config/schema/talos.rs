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
    /// The form of the generated configurations: "v1.12" or "v1.14". By default a cluster keeps the one it began with.
    pub schema: Option<String>,
    /// The URL of an Image Factory; "https://factory.talos.dev" by default.
    pub factory: Option<String>,
    /// Lets pods get credentials for the Talos API, through Talos's ServiceAccounts.
    pub api_access: Option<TalosApiAccess>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct TalosApiAccess {
    /// The roles that they may ask for, such as "os:reader".
    pub roles: Option<Vec<String>>,
    /// The namespaces in which they may.
    pub namespaces: Option<Vec<String>>,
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
    /// Keeps an administrator's talosconfig and kubeconfig there, as Secrets.
    pub keep_credentials: Option<bool>,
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
    /// The installer image, without its tag, in place of `extensions` and `kernel_args`.
    pub installer: Option<String>,
    /// Official system extensions, such as "siderolabs/iscsi-tools". Changing them is an upgrade.
    pub extensions: Option<Vec<String>>,
    /// Arguments for the kernel. Changing them is an upgrade.
    pub kernel_args: Option<Vec<String>>,
}
