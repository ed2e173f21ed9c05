//! What was applied from git.

use serde::{Deserialize, Serialize};

use crate::types::secret::Fingerprint;

/// A git commit of the cluster file. The cluster and each server keep the one that was applied last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub commit: String,
    /// Seconds since 1970. It can cast doubt on a checkout, and never clears one.
    pub committed_at: i64,
    /// Of the files as they were applied, keyed by `commit`. It outlasts a squash or a rebase.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Fingerprint>,
    /// Counts the revisions that have been applied, so that the latest copy can be told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<u64>,
}

impl Revision {
    /// This checkout, as it is recorded after `applied`.
    pub fn after(&self, applied: Option<&Revision>) -> Revision {
        match applied {
            Some(applied) if (&applied.commit, &applied.inputs) == (&self.commit, &self.inputs) => applied.clone(),
            _ => {
                let former = applied.and_then(|applied| applied.serial).unwrap_or(0);
                Revision { serial: Some(former.saturating_add(1)), ..self.clone() }
            }
        }
    }
}
