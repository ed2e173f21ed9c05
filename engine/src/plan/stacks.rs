//! What a plan does to the objects of each stack.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::document::DiffLine;
use crate::types::names::StackName;
use crate::types::stacks::{ObjectId, StackKind};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StackChange {
    pub stack: StackName,
    pub kind: StackKind,
    /// What is done besides the objects' changes, as phrases for people.
    pub steps: Vec<String>,
    pub objects: Vec<ObjectChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectChange {
    /// As `KIND.GROUP NAMESPACE/NAME`, without the parts that it lacks.
    #[schemars(with = "String")]
    pub object: ObjectId,
    pub change: ObjectAction,
    /// Whether its removal can delete data.
    pub destroys: bool,
    /// A phrase for people.
    pub note: Option<String>,
    /// Empty for a removal, and for a new object other than a chart.
    pub diff: Vec<DiffLine>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ObjectFate")]
pub enum ObjectAction {
    Add,
    Change,
    Remove,
}
