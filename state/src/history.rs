//! Past runs, as the journal has them.

use std::time::Duration;

use clusterplan_engine::plan::Timings;
use clusterplan_engine::types::names::OperationId;
use jiff::Timestamp;
use rusqlite::{Connection, Row};
use serde::Serialize;

/// Keeps a long journal from slowing each plan down.
const MAX_TIMED_OPERATIONS: u32 = 20_000;

#[derive(Debug, Serialize)]
pub struct PastRun {
    pub command: String,
    pub operator: String,
    pub git_commit: Option<String>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub result: Ending,
    pub operations: Vec<PastOperation>,
}

#[derive(Debug, Serialize)]
pub struct PastOperation {
    pub id: String,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub result: Ending,
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Done,
    Failed,
    /// It is still running, or its process died.
    Unknown,
}

fn ending(row: &Row<'_>, has_failed: bool) -> rusqlite::Result<Ending> {
    let end: Option<Timestamp> = row.get("ended_at")?;
    Ok(end.map_or(Ending::Unknown, |_| if has_failed { Ending::Failed } else { Ending::Done }))
}

/// The last `limit` runs, oldest first.
pub(crate) fn read(connection: &Connection, cluster: &str, limit: u32) -> rusqlite::Result<Vec<PastRun>> {
    let mut journal = connection.prepare("SELECT * FROM journal WHERE run = ? ORDER BY started_at, ended_at")?;
    let operation = |row: &Row<'_>| {
        let failure: Option<String> = row.get("failure")?;
        Ok(PastOperation {
            id: row.get("operation")?,
            started_at: row.get("started_at")?,
            ended_at: row.get("ended_at")?,
            result: ending(row, failure.is_some())?,
            failure,
        })
    };
    let run = |row: &Row<'_>| {
        Ok(PastRun {
            command: row.get("command")?,
            operator: row.get("operator")?,
            git_commit: row.get("git_commit")?,
            started_at: row.get("started_at")?,
            ended_at: row.get("ended_at")?,
            result: ending(row, row.get::<_, Option<bool>>("complete")? != Some(true))?,
            operations: journal.query_map([row.get::<_, i64>("id")?], operation)?.collect::<Result<_, _>>()?,
        })
    };
    let latest = "SELECT * FROM (SELECT * FROM runs WHERE cluster = ? ORDER BY id DESC LIMIT ?) ORDER BY id";
    connection.prepare(latest)?.query_map((cluster, limit), run)?.collect()
}

/// How long the latest operations that succeeded took.
pub(crate) fn timings(connection: &Connection, cluster: &str) -> rusqlite::Result<Timings> {
    let latest = "SELECT operation, journal.started_at, journal.ended_at FROM runs JOIN journal ON run = id
        WHERE cluster = ? AND journal.ended_at IS NOT NULL AND failure IS NULL ORDER BY id DESC LIMIT ?";
    let timed = |row: &Row<'_>| {
        let (id, start, end): (String, Timestamp, Timestamp) = row.try_into()?;
        // The clock may have been set back meanwhile.
        Ok(Duration::try_from(end.duration_since(start)).ok().map(|time| (OperationId::new(id), time)))
    };
    let past: Vec<_> =
        connection.prepare(latest)?.query_map((cluster, MAX_TIMED_OPERATIONS), timed)?.collect::<Result<_, _>>()?;
    Ok(Timings::new(past.into_iter().flatten()))
}
