//! Past runs, as the journal has them.

use jiff::Timestamp;
use rusqlite::{Connection, Row};
use serde::Serialize;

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
