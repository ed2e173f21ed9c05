//! The events of `apply --format json`, one object to a line of standard output.

use clusterplan_engine::backend::Outcome;
use clusterplan_engine::execute;
use clusterplan_engine::report::Report;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::masking::mask;
use clusterplan_engine::types::names::OperationId;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;

use crate::error::Error;
use crate::output;

/// One line of `apply --format json`. Later releases may add fields and events.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "clusterplan event")]
struct Line<'a> {
    /// In RFC 3339's form, and in UTC.
    time: String,
    #[serde(flatten)]
    event: Event<'a>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event<'a> {
    /// The plan, before consent is checked. Another can follow one that is `provisional`.
    Plan { plan: &'a Report },
    /// An operation of the last plan has begun.
    Started { operation: &'a OperationId },
    /// What an operation is waiting for or doing.
    Note { operation: &'a OperationId, message: String },
    /// An operation has succeeded.
    Done { operation: &'a OperationId, seconds: f64 },
    /// An operation has failed.
    Failed { operation: &'a OperationId, seconds: f64, error: ErrorReport },
    /// The last line. `error` is null if the exit code is 0.
    Ended { error: Option<ErrorReport> },
}

/// It leaves out what a host printed, which may hold anything.
#[derive(Serialize, JsonSchema)]
struct ErrorReport {
    code: ErrorCode,
    message: String,
    details: Vec<String>,
}

impl ErrorReport {
    fn new(failure: &Failure, details: &[String]) -> Self {
        let details = details.iter().map(|detail| mask(detail).into_owned()).collect();
        ErrorReport { code: failure.code, message: mask(&failure.cause).into_owned(), details }
    }
}

pub fn schema() -> serde_json::Value {
    SchemaSettings::draft07().for_serialize().into_generator().into_root_schema_for::<Line<'_>>().to_value()
}

fn print(event: Event<'_>) -> Result<(), Error> {
    let line = Line { time: format!("{:.3}", jiff::Timestamp::now()), event };
    output::print(&(serde_json::to_string(&line).map_err(Error::local)? + "\n"))
}

pub fn print_plan(plan: &Report) -> Result<(), Error> {
    print(Event::Plan { plan })
}

/// The exit code tells the same, so a line that cannot be written is dropped.
pub fn print_end(error: Option<&Error>) {
    match error {
        None => drop(print(Event::Ended { error: None })),
        Some(Error::Failed { failure, details }) => {
            drop(print(Event::Ended { error: Some(ErrorReport::new(failure, details)) }));
        }
        Some(Error::ClosedPipe) => {}
    }
}

/// A line that cannot be written is dropped: a reader that leaves must not stop an apply halfway.
pub fn print_progress(event: &execute::Event<'_>) {
    drop(print(match event {
        execute::Event::Started(operation) => Event::Started { operation: &operation.id },
        execute::Event::Note(operation, note) => {
            Event::Note { operation: &operation.id, message: mask(note).into_owned() }
        }
        execute::Event::Ended(operation, outcome, took) => {
            let (operation, seconds) = (&operation.id, took.as_millis() as f64 / 1000.0);
            match outcome {
                Outcome::Done => Event::Done { operation, seconds },
                Outcome::Failed(failure) => Event::Failed { operation, seconds, error: ErrorReport::new(failure, &[]) },
            }
        }
    }));
}
