//! The error of everything that reads a file, asks a machine or changes one.

/// Ends the cause of an unreachable host. A command that cannot do without the host takes it off.
pub const SKIP_ADVICE: &str = ", or set `skip = true`";

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCode {
    /// A file or a setting cannot be used as it is.
    InvalidInput,
    /// The distribution or the provider cannot do that.
    Unsupported,
    Interrupted,
    TimedOut,
    /// Another run holds the cluster's lock.
    Locked,
    /// Another run has had the lock since we took it.
    LockLost,
    Unreachable,
    /// The other side understood, and said no. One that is still starting may do so for a moment.
    Refused,
    /// A script on a host ended in failure.
    ScriptFailed,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    pub code: ErrorCode,
    /// What went wrong, with its sources and, where it is known, what to do.
    pub cause: String,
    /// What the host printed. It may hold anything, so it goes to the terminal only.
    pub remote_log: Option<String>,
}

impl ErrorCode {
    pub fn because(self, cause: impl ToString) -> Failure {
        Failure { code: self, cause: cause.to_string(), remote_log: None }
    }
}

impl Failure {
    pub fn new(cause: impl ToString) -> Self {
        ErrorCode::Other.because(cause)
    }

    /// Whether trying again within this run cannot help.
    pub fn is_permanent(&self) -> bool {
        match self.code {
            ErrorCode::InvalidInput | ErrorCode::Unsupported | ErrorCode::Interrupted | ErrorCode::LockLost => true,
            ErrorCode::TimedOut
            | ErrorCode::Locked
            | ErrorCode::Unreachable
            | ErrorCode::Refused
            | ErrorCode::ScriptFailed
            | ErrorCode::Other => false,
        }
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Failure::new(cause)
    }
}

impl From<&str> for Failure {
    fn from(cause: &str) -> Self {
        Failure::new(cause)
    }
}

/// A plan and a diagnostic keep only the sentence.
impl From<Failure> for String {
    fn from(failure: Failure) -> Self {
        failure.cause
    }
}
