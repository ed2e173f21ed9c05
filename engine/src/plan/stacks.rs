//! What a plan does to the objects of each stack.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::highlights::Highlight;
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
    /// What Helm changes for a chart. Absent if that was not rendered. It is no part of the summary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseChange>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseChange {
    /// Those with a highlight come first. One whose diff is empty changes only in `labels`.
    pub objects: Vec<ObjectChange>,
    /// The labels that change alike on many objects, and are left out of their diffs.
    pub labels: Vec<DiffLine>,
    /// The hooks that run, each with its events.
    pub hooks: Vec<String>,
    /// The objects that have fields which are known only at apply. Those fields are not compared.
    pub known_at_apply: Vec<String>,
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
    /// Empty for a removal.
    pub diff: Vec<DiffLine>,
    /// Present if the cluster no longer has what was applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift: Option<ObjectDrift>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub highlights: Vec<Highlight>,
}

impl ObjectChange {
    pub fn new(object: ObjectId, change: ObjectAction) -> Self {
        ObjectChange {
            object,
            change,
            destroys: false,
            note: None,
            diff: Vec::new(),
            drift: None,
            highlights: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ObjectDrift {
    Edited,
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ObjectFate")]
pub enum ObjectAction {
    Add,
    Change,
    Remove,
}
