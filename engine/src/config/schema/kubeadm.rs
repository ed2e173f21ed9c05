//! The keys of a kubeadm cluster.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::Document;

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Kubeadm {
    /// Where the control plane's images come from; "registry.k8s.io" by default.
    pub image_repository: Option<String>,
    /// Laid over kubeadm's own configuration. Each names its `kind`, such as ClusterConfiguration.
    #[schemars(extend("x-merge" = "append"))]
    pub patches: Option<Vec<Document>>,
}
