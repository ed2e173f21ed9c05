//! A Helm chart as the file asks for it, and as Helm renders it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::object::Object;
use crate::types::failure::Failure;
use crate::types::names::StackName;
use crate::types::secret::SecretRef;

#[derive(Clone, Debug, PartialEq)]
pub struct Chart {
    pub name: StackName,
    /// Absent for one that the distribution packages.
    pub release: Option<ChartRelease>,
    pub values: Value,
    /// By the keys that lead to each. They win over `values`.
    pub secret_values: BTreeMap<Vec<String>, SecretRef>,
    pub timeout: Duration,
}

impl Chart {
    /// Its name in its repository, or else its release's.
    pub fn own_name(&self) -> &str {
        match self.release.as_ref().map(|release| &release.source) {
            Some(ChartSource::Remote(remote)) => remote.chart.rsplit('/').next().unwrap_or_default(),
            Some(ChartSource::Local(_)) | None => self.name.as_str(),
        }
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.own_name() == name
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChartRelease {
    pub source: ChartSource,
    pub namespace: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChartSource {
    Remote(RemoteChart),
    /// Its files, by their path in its folder.
    Local(Arc<BTreeMap<String, Vec<u8>>>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RemoteChart {
    /// Absent if `chart` is an OCI reference.
    pub repo: Option<String>,
    pub chart: String,
    pub version: String,
    pub login: Option<(String, SecretRef)>,
    /// The certificates to trust, in PEM.
    pub authority: Option<Arc<str>>,
}

/// One object that `helm template` printed.
#[derive(Clone, Debug)]
pub struct Rendered {
    pub object: Object,
    /// Helm installs what is under `crds/` once, and never changes it.
    pub is_from_crds: bool,
}

/// A chart's objects before and after a change. Each side is rendered twice, which tells the random fields.
#[derive(Clone, Debug, Default)]
pub struct Rendering {
    pub before: [Vec<Rendered>; 2],
    pub after: [Vec<Rendered>; 2],
}

/// For each chart that changes.
pub type Renderings = BTreeMap<StackName, Result<Rendering, Failure>>;

/// As Helm merges values: maps by key, and all else whole.
pub fn overlay(lower: &mut Value, upper: Value) {
    match (lower, upper) {
        (Value::Object(lower), Value::Object(upper)) => {
            upper.into_iter().for_each(|(key, value)| overlay(lower.entry(key).or_insert(Value::Null), value));
        }
        (lower, upper) => *lower = upper,
    }
}

/// The value under these keys.
pub fn nested(keys: &[String], value: Value) -> Value {
    keys.iter().rfold(value, |inner, key| Value::Object([(key.clone(), inner)].into_iter().collect()))
}
