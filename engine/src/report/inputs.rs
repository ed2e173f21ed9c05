//! What a report is made from, besides the plan.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node_pods::NodePods;
use crate::desired::Desired;
use crate::observed::{Installation, Observed};
use crate::plan::Operation;
use crate::types::machine::Overwrites;
use crate::types::names::KubeName;
use crate::types::stacks::Renderings;

/// What the file was compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// The machines, as they are.
    Machines,
    /// The last stored observation.
    Stored,
    /// The cluster file at another revision.
    Files,
}

pub struct Inputs<'a> {
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    pub workloads: &'a BTreeMap<KubeName, NodePods>,
    pub renderings: &'a Renderings,
    pub overwrites: &'a Overwrites,
    pub basis: Basis,
    pub simulated: bool,
}

pub(super) fn installation<'a>(operation: &Operation, inputs: &Inputs<'a>) -> Option<&'a Installation> {
    operation.installation(inputs.observed, &inputs.desired.cluster.name)
}
