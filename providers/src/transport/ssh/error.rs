//! Why a host could not be reached, or refused us.

use clusterplan_engine::types::failure::{ErrorCode, Failure};

/// What went wrong and what to do, for a message that already names the node.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SshError(pub(super) String);

impl From<SshError> for Failure {
    fn from(error: SshError) -> Self {
        ErrorCode::Unreachable.because(error.0)
    }
}
