//! The forms in which a single value may be written.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

/// One, or a list.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Texts {
    pub fn into_list(self) -> Vec<String> {
        match self {
            Texts::One(text) => vec![text],
            Texts::Many(texts) => texts,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Scalar {
    // The shape check turns a number into its text, so that 1.10 does not become 1.1.
    Text(#[schemars(extend("type" = ["string", "number"], "format" = "as-written"))] String),
    Boolean(bool),
}

impl Scalar {
    pub fn into_text(self) -> String {
        match self {
            Scalar::Text(text) => text,
            Scalar::Boolean(flag) => flag.to_string(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Setting {
    Text(String),
    Integer(i64),
    Boolean(bool),
    // Before `Secret`, because serde would read a list of one as that struct.
    List(Vec<Element>),
    Secret(Secret),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Element {
    Text(String),
    Secret(Secret),
}

/// Where a secret is kept. Give one of `env`, `file`, `command` and `sops`.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, extend("x-merge" = "replace"))]
pub struct Secret {
    /// An environment variable.
    pub env: Option<String>,
    /// A file.
    pub file: Option<String>,
    /// A program and its arguments; the secret is what it prints.
    pub command: Option<Vec<String>>,
    /// A file that SOPS has encrypted.
    pub sops: Option<String>,
    /// The dotted path of a value in that file. Without it, the secret is the whole file.
    pub key: Option<String>,
}

/// The path of a YAML file, or its content as a table.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Document {
    File(String),
    Table(Map<String, Value>),
}
