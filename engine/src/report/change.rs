//! What becomes of a node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Add,
    Change,
    /// The node moves to another machine, and its former one is wiped or abandoned.
    Replace,
    Remove,
}
