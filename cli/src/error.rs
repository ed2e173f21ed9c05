//! The one place where an error becomes a message and an exit code.

use std::fmt::Display;
use std::process::ExitCode;

use clusterplan_engine::backend::StoreError;
use clusterplan_engine::pipeline;
use clusterplan_engine::saved::Stale;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::words::printable;

use crate::render::style::RED;
use crate::terminal;

pub enum Error {
    Message {
        summary: String,
        details: Vec<String>,
    },
    /// Whoever was reading our output has left, and wants no message.
    ClosedPipe,
}

pub type Outcome = Result<ExitCode, Error>;

impl Error {
    pub fn plain(summary: impl Display) -> Self {
        Self::with_details(summary, Vec::new())
    }

    pub fn with_details(summary: impl Display, details: Vec<String>) -> Self {
        Error::Message { summary: summary.to_string(), details }
    }

    pub fn summary(&self) -> String {
        if let Error::Message { summary, .. } = self { summary.clone() } else { "the output is closed".into() }
    }

    pub fn report(self) -> ExitCode {
        const MAX_DETAILS: usize = 20;
        if let Error::Message { summary, details } = self {
            terminal::tell(&format!("{RED}Error:{RED:#} {}", printable(&summary)));
            details.iter().take(MAX_DETAILS).for_each(|detail| terminal::tell(&format!("  {}", printable(detail))));
            if details.len() > MAX_DETAILS {
                terminal::tell(&format!("  and {} more", details.len() - MAX_DETAILS));
            }
        }
        ExitCode::FAILURE
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Error::plain(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Error::with_details(
            &failure,
            failure.remote_log.iter().flat_map(|log| log.lines()).map(str::to_owned).collect(),
        )
    }
}

impl From<pipeline::Error> for Error {
    fn from(error: pipeline::Error) -> Self {
        Error::plain(error)
    }
}

impl From<Stale> for Error {
    fn from(stale: Stale) -> Self {
        match stale {
            Stale::AlreadyApplied => Error::plain("this plan has already been applied, so nothing was done"),
            Stale::Differs(differences) => {
                Error::with_details("the saved plan is stale, so nothing was done; plan and review again", differences)
            }
        }
    }
}
