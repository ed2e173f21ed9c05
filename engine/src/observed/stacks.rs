//! What the cluster has of the stacks. It holds no secret.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::types::document::DiffLine;
use crate::types::names::StackName;
use crate::types::secret::Fingerprint;
use crate::types::stacks::summary::ObjectSummary;
use crate::types::stacks::{ObjectId, Stack, StackKind};

/// The cluster's record of one stack. Nothing is ever pruned that is not in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub kind: StackKind,
    pub objects: BTreeSet<ObjectId>,
    /// The checksums of its Jobs that delete themselves, so that each runs once.
    pub fleeting: BTreeSet<String>,
    /// Stacks are deleted in the opposite order.
    pub depends_on: BTreeSet<StackName>,
    pub is_bootstrap: bool,
    /// Whether its last apply, with any wait, ended well.
    pub is_settled: bool,
}

impl Inventory {
    /// For the time of an apply: all that the stack had, and all that it is to have.
    pub fn opened(former: Option<&Inventory>, stack: &Stack) -> Self {
        let had = former.into_iter().flat_map(|inventory| &inventory.objects);
        Inventory {
            kind: stack.kind,
            objects: had.chain(stack.objects.iter().map(|object| &object.id)).cloned().collect(),
            fleeting: stack
                .objects
                .iter()
                .filter(|object| object.is_fleeting())
                .map(|object| object.checksum.clone())
                .collect(),
            depends_on: stack.depends_on.clone(),
            is_bootstrap: stack.is_bootstrap,
            is_settled: false,
        }
    }

    /// It was created once, and is now another tool's.
    pub fn is_handed_over(&self) -> bool {
        self.is_bootstrap && self.is_settled
    }
}

/// For each object that a stack has or had.
pub type ObjectStates = BTreeMap<ObjectId, ObjectState>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectState {
    pub present: Option<Presence>,
    /// What applying it would do, for the manifest with this fingerprint.
    pub forecast: Option<(Fingerprint, Forecast)>,
    /// The fields that the manifest sets and that are left to another owner, each with that owner.
    pub left_alone: Vec<String>,
    /// Why its API could not be asked. Then it is not known whether it is present.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
    /// Of the object as it is. Told only for one that may change.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "traits")]
    pub summary: Option<ObjectSummary>,
    /// The fields that people have added to it, and that the manifest does not set, each with their tool.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub additions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Presence {
    pub uid: String,
    /// Set only if we applied it: a copy of the label is not enough.
    pub stack: Option<StackName>,
    /// Of the manifest that was last applied.
    pub fingerprint: Option<Fingerprint>,
    /// The controller or tool that also claims it.
    pub claimant: Option<String>,
    /// Whether volume claims are deleted with it. Told only for what may be pruned.
    pub owns_claims: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Forecast {
    /// It would be accepted. No lines means no change, or a new object.
    Accepted(Vec<DiffLine>),
    Rejected(String),
    /// It would be refused, and only because this field cannot change.
    Immutable {
        field: String,
        diff: Vec<DiffLine>,
    },
    KindUnknown,
    NamespaceMissing,
    /// The dry run failed, for a reason that is not the manifest's.
    Unverified(String),
}
