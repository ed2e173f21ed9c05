//! The keys of stacks and charts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::values::{Secret, Texts};

#[derive(Default, Deserialize, JsonSchema)]
pub struct Deployed {
    /// For a chart, where it is installed. For a stack, that of objects which name none. "default" by default.
    pub namespace: Option<String>,
    /// Stacks and charts that are applied first.
    pub depends_on: Option<Vec<String>>,
    /// How long each wait may take; "5m" by default.
    pub timeout: Option<String>,
    /// Create it once, and then leave it to another tool.
    pub bootstrap: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Stack {
    /// Files and folders of manifests. A folder with a kustomization is built.
    pub path: Option<Texts>,
    /// Make a stack of each folder in `path`, called NAME-FOLDER.
    pub split: Option<bool>,
    /// Manifests, as YAML.
    pub inline: Option<String>,
    pub url: Option<String>,
    /// Of the file at `url`.
    pub sha256: Option<String>,
    /// Headers for the request to `url`, by name.
    pub headers: Option<BTreeMap<String, Secret>>,
    /// Secrets to make, by name.
    pub secrets: Option<BTreeMap<String, MadeSecret>>,
    /// Wait until its objects are ready.
    pub wait: Option<bool>,
    /// Take back fields that a controller has changed, too.
    pub force: Option<bool>,
    /// Delete all its objects if its manifests come to hold none.
    pub allow_empty: Option<bool>,
    /// Plan to delete an object and make it again, where a field of it cannot change. That needs consent too.
    pub allow_replace: Option<bool>,
    #[serde(flatten)]
    pub common: Deployed,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct MadeSecret {
    /// Each entry, and where it is kept.
    pub data: Option<BTreeMap<String, Secret>>,
    /// "Opaque" by default.
    pub r#type: Option<String>,
    /// The stack's by default.
    pub namespace: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Chart {
    /// An https:// or oci:// repository. Leave it out for a packaged chart, such as traefik.
    pub repo: Option<String>,
    /// The chart's name, if it is not the table's; or a whole oci:// reference.
    pub chart: Option<String>,
    /// An exact version.
    pub version: Option<String>,
    /// A chart's folder, in place of `repo` and `version`.
    pub path: Option<String>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// A file with the certificate authority of the repository.
    pub ca_file: Option<String>,
    /// They win over `values_files`.
    pub values: Option<Map<String, Value>>,
    /// They may be encrypted with SOPS.
    pub values_files: Option<Vec<String>>,
    /// Secrets, by their dotted path in quotes. They are kept in a Secret.
    pub secret_values: Option<BTreeMap<String, Secret>>,
    #[serde(flatten)]
    pub common: Deployed,
}
