//! The cluster file for a cluster that another tool built.

use std::collections::BTreeMap;

use serde_json::Value;

#[derive(Default)]
pub struct Import {
    /// The file's tables, but for the cluster's name and the way to log in.
    pub tables: Value,
    /// The secrets that it refers to, by path.
    pub secrets: BTreeMap<String, String>,
    /// The other files that it refers to.
    pub files: BTreeMap<String, String>,
    pub notes: Vec<String>,
}
