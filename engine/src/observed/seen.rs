//! A fact that may not have been observable.

use serde::{Deserialize, Serialize};

/// Unknown is not absent: nothing may be concluded from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Seen<T> {
    Known(T),
    Unknown { cause: String },
}

impl<T> Seen<T> {
    pub fn known(&self) -> Option<&T> {
        match self {
            Seen::Known(value) => Some(value),
            Seen::Unknown { .. } => None,
        }
    }
}
