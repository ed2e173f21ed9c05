//! How changes roll through the cluster, and when a machine is replaced unasked.

use std::time::Duration;

use serde::Serialize;

use crate::types::workload::{WorkloadId, WorkloadPattern};

#[derive(Clone, Debug, Serialize)]
pub struct Rollout {
    /// How many agents may be out at once; at least 1.
    pub max_unavailable: usize,
    pub drain: Drain,
    pub drain_timeout: Duration,
    /// Whether a pod with an emptyDir stops a drain.
    pub spares_empty_dirs: bool,
    pub unmanaged_pods: UnmanagedPods,
    /// A program and its arguments, which must succeed before a node is disrupted.
    pub check: Option<Vec<String>>,
    pub check_timeout: Duration,
    /// It is left out while empty, which keeps older saved plans valid.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keep_up: Vec<WorkloadPattern>,
}

impl Rollout {
    pub fn keeps_up(&self, workload: &WorkloadId) -> bool {
        self.keep_up.iter().any(|pattern| pattern.matches(workload))
    }
}

/// Which restarts a node is drained for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Drain {
    Minor,
    Always,
    Never,
}

/// What a drain does about a pod that nothing would create again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum UnmanagedPods {
    /// Leaves it, unless its node leaves.
    Keep,
    Evict,
    Block,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Remediation {
    pub after: Duration,
    pub max_retries: u32,
}
