//! The one place where an error becomes a message and an exit code.

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use clusterplan_engine::backend::StoreError;
use clusterplan_engine::pipeline;
use clusterplan_engine::saved::Stale;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::words::printable;

use crate::render::style::{DIM, RED};
use crate::terminal;

const MAX_DETAILS: usize = 20;

pub enum Error {
    Failed {
        failure: Failure,
        details: Vec<String>,
    },
    /// Whoever was reading our output has left, and wants no message.
    ClosedPipe,
}

pub type Outcome = Result<ExitCode, Error>;

impl Error {
    pub fn new(code: ErrorCode, summary: impl Display) -> Self {
        Self::with_details(code, summary, Vec::new())
    }

    pub fn with_details(code: ErrorCode, summary: impl Display, details: Vec<String>) -> Self {
        Error::Failed { failure: code.because(summary), details }
    }

    pub fn invalid(summary: impl Display) -> Self {
        Self::new(ErrorCode::InvalidInput, summary)
    }

    pub fn local(summary: impl Display) -> Self {
        Self::new(ErrorCode::Local, summary)
    }

    /// `doing` is a verb, such as "write".
    pub fn cannot(doing: &str, path: &Path, cause: impl Display) -> Self {
        Self::local(format!("cannot {doing} {}: {cause}", path.display()))
    }

    pub fn summary(&self) -> String {
        match self {
            Error::Failed { failure, .. } => failure.cause.clone(),
            Error::ClosedPipe => "the output is closed".into(),
        }
    }

    pub fn report(self) -> ExitCode {
        if let Error::Failed { failure, mut details } = self {
            details.extend(failure.remote_log.iter().flat_map(|log| log.lines()).map(str::to_owned));
            terminal::tell(&format!("{RED}Error:{RED:#} {}", printable(&failure.cause)));
            details.iter().take(MAX_DETAILS).for_each(|detail| terminal::tell(&format!("  {}", printable(detail))));
            if details.len() > MAX_DETAILS {
                terminal::tell(&format!("  and {} more", details.len() - MAX_DETAILS));
            }
            tell_code(failure.code);
        }
        ExitCode::FAILURE
    }
}

pub fn tell_code(code: ErrorCode) {
    terminal::tell(&format!("{DIM}Error code: {code}{DIM:#}"));
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Error::new(ErrorCode::State, error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Error::Failed { failure, details: Vec::new() }
    }
}

impl From<pipeline::Error> for Error {
    fn from(error: pipeline::Error) -> Self {
        let code = match error {
            pipeline::Error::Unsafe(_) => ErrorCode::UnsafePlan,
            pipeline::Error::NeedsReview | pipeline::Error::DoesNotConverge | pipeline::Error::Unpublished(_) => {
                ErrorCode::Incomplete
            }
            pipeline::Error::Store(_) => ErrorCode::State,
        };
        Error::new(code, error)
    }
}

impl From<Stale> for Error {
    fn from(stale: Stale) -> Self {
        let (summary, details) = match stale {
            Stale::AlreadyApplied => ("this plan has already been applied, so nothing was done", Vec::new()),
            Stale::Differs(differences) => {
                ("the saved plan is stale, so nothing was done; plan and review again", differences)
            }
        };
        Error::with_details(ErrorCode::StalePlan, summary, details)
    }
}
