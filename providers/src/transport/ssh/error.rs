//! Why a host could not be reached, or refused us.

use clusterplan_engine::types::failure::{ErrorCode, Failure};

/// What went wrong and what to do, for a message that already names the node.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SshError(Failure);

impl SshError {
    pub(super) fn unreachable(cause: String) -> Self {
        SshError(ErrorCode::Unreachable.because(cause))
    }

    pub(super) fn missing_program(cause: String) -> Self {
        SshError(ErrorCode::MissingProgram.because(cause))
    }

    /// For what only a person can mend. A refused login is not that: a host that is booting refuses them too.
    pub(super) fn refused(cause: String) -> Self {
        SshError(ErrorCode::Refused.because(cause))
    }
}

impl From<SshError> for Failure {
    fn from(error: SshError) -> Self {
        error.0
    }
}
