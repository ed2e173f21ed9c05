//! The error of everything that reads a file, asks a machine or changes one.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

/// Ends the cause of an unreachable host. A command that cannot do without the host takes it off.
pub const SKIP_ADVICE: &str = ", or set `skip = true`";

/// What kind of thing went wrong. Later releases may add codes, and may give an error a more exact one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorCode {
    /// A file, a setting or an argument cannot be used as it is.
    InvalidInput,
    /// The distribution or the provider cannot do that.
    Unsupported,
    /// A program that the command needs is not on PATH, or is of another version.
    MissingProgram,
    /// A file, a port or an output of this machine cannot be used.
    Local,
    /// The state database cannot be used.
    State,
    /// The plan leaves out what it cannot do safely.
    Blocked,
    /// The plan breaks a safety rule.
    UnsafePlan,
    /// Nobody has agreed to the plan.
    NoConsent,
    /// The saved plan is no longer the right one.
    StalePlan,
    /// The checkout lacks the change that was applied last.
    StaleCheckout,
    /// The run has ended with work left to do.
    Incomplete,
    /// A signal stopped the run.
    Interrupted,
    /// What the run waited for did not happen in time.
    TimedOut,
    /// Another run holds the cluster's lock.
    Locked,
    /// Another run has had the lock since we took it.
    LockLost,
    /// A host or the cluster does not answer.
    Unreachable,
    /// The other side understood, and said no. One that is still starting may do so for a moment.
    Refused,
    /// A script on a host ended in failure.
    ScriptFailed,
    /// None of the other codes fits.
    Other,
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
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

    /// For a file or a port of this machine.
    pub fn local(cause: impl ToString) -> Self {
        ErrorCode::Local.because(cause)
    }

    /// Keeps any code but `other`.
    pub fn or_code(self, code: ErrorCode) -> Self {
        if self.code == ErrorCode::Other { Failure { code, ..self } } else { self }
    }

    /// Puts what was being done before the cause, and keeps the code.
    pub fn context(self, doing: impl fmt::Display) -> Self {
        Failure { cause: format!("{doing}: {}", self.cause), ..self }
    }

    /// Puts a subject before a cause that is the rest of its sentence, and keeps the code.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Failure { cause: format!("{subject} {}", self.cause), ..self }
    }

    /// Puts what to do, or what was left, after the cause, and keeps the code.
    pub fn advise(self, advice: impl fmt::Display) -> Self {
        Failure { cause: format!("{}; {advice}", self.cause), ..self }
    }

    /// Whether trying again within this run cannot help.
    pub fn is_permanent(&self) -> bool {
        match self.code {
            ErrorCode::InvalidInput
            | ErrorCode::Unsupported
            | ErrorCode::MissingProgram
            | ErrorCode::State
            | ErrorCode::Blocked
            | ErrorCode::UnsafePlan
            | ErrorCode::NoConsent
            | ErrorCode::StalePlan
            | ErrorCode::StaleCheckout
            | ErrorCode::Incomplete
            | ErrorCode::Interrupted
            | ErrorCode::LockLost => true,
            ErrorCode::Local
            | ErrorCode::TimedOut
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
