//! The SQLite store.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use clusterplan_engine::backend::{Outcome, Store, StoreError};
use clusterplan_engine::observed::{Observed, Record, Revision};
use clusterplan_engine::plan::Timings;
use clusterplan_engine::types::names::{ClusterName, OperationId};
use rusqlite::{Connection, Params, params};

use crate::error::unusable;
use crate::history::PastRun;
use crate::{now, observation, operator, schema};

pub struct Database {
    connection: Mutex<Connection>,
    path: PathBuf,
    cluster: ClusterName,
    /// The id of the run that the journal is being written for.
    run: AtomicI64,
}

impl Database {
    pub fn open(path: &Path, cluster: &ClusterName) -> Result<Self, StoreError> {
        let failed = |error: rusqlite::Error| unusable(path, error);
        let mut connection = Connection::open(path).map_err(failed)?;
        connection.busy_timeout(Duration::from_secs(10)).map_err(failed)?;
        schema::update(&mut connection, path, schema::MIGRATIONS)?;
        // Survives a crash of this process. A power cut may lose the last entries, and recovery needs none.
        connection.pragma_update(None, "synchronous", "NORMAL").map_err(failed)?;
        Ok(Database {
            connection: Mutex::new(connection),
            path: path.to_owned(),
            cluster: cluster.clone(),
            run: AtomicI64::new(0),
        })
    }

    fn with<T, E: Display>(&self, work: impl FnOnce(&Connection) -> Result<T, E>) -> Result<T, StoreError> {
        work(&self.connection.lock().unwrap_or_else(PoisonError::into_inner))
            .map_err(|error| unusable(&self.path, error))
    }

    fn execute(&self, statement: &str, parameters: impl Params) -> Result<(), StoreError> {
        self.with(|connection| connection.prepare_cached(statement)?.execute(parameters)).map(drop)
    }

    pub fn history(&self, limit: u32) -> Result<Vec<PastRun>, StoreError> {
        self.with(|connection| crate::history::read(connection, self.cluster.as_str(), limit))
    }

    pub fn timings(&self) -> Result<Timings, StoreError> {
        self.with(|connection| crate::history::timings(connection, self.cluster.as_str()))
    }

    pub fn last_observation(&self) -> Result<Option<Observed>, StoreError> {
        self.with(|connection| observation::read(connection, self.cluster.as_str()))
    }

    fn run(&self) -> i64 {
        self.run.load(Ordering::Relaxed)
    }
}

impl Store for Database {
    fn last_servers(&self) -> Result<Vec<Record>, StoreError> {
        self.with(|connection| observation::read_servers(connection, self.cluster.as_str()))
    }

    fn save_observation(&self, observed: &Observed) -> Result<(), StoreError> {
        self.with(|connection| observation::write(connection, self.cluster.as_str(), observed))
    }

    fn begin_run(&self, command: &str, revision: Option<&Revision>) -> Result<(), StoreError> {
        let statement =
            "INSERT INTO runs (cluster, command, operator, git_commit, started_at) VALUES (?, ?, ?, ?, ?) RETURNING id";
        let values =
            params![self.cluster.as_str(), command, operator(), revision.map(|revision| &revision.commit), now()];
        self.run.store(
            self.with(|connection| connection.query_one(statement, values, |row| row.get(0)))?,
            Ordering::Relaxed,
        );
        Ok(())
    }

    fn operation_started(&self, operation: &OperationId) -> Result<(), StoreError> {
        self.execute(
            "INSERT INTO journal (run, operation, started_at) VALUES (?, ?, ?)",
            params![self.run(), operation.as_str(), now()],
        )
    }

    fn operation_ended(&self, operation: &OperationId, outcome: &Outcome) -> Result<(), StoreError> {
        let failure = match outcome {
            Outcome::Done => None,
            Outcome::Failed(failure) => Some(&failure.cause),
        };
        let statement = "UPDATE journal SET ended_at = ?, failure = ? WHERE run = ? AND operation = ?";
        self.execute(statement, params![now(), failure, self.run(), operation.as_str()])
    }

    fn end_run(&self, complete: bool) -> Result<(), StoreError> {
        self.execute("UPDATE runs SET ended_at = ?, complete = ? WHERE id = ?", params![now(), complete, self.run()])
    }
}
