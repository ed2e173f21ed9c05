//! Whether a snapshot would restore.

use std::collections::BTreeMap;
use std::fs::File;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::ClusterId;
use clusterplan_engine::types::words::{count, list};
use serde::Serialize;

use super::contents::Contents;
use super::hash::check_hash;

#[derive(Default, Serialize)]
pub struct Verification {
    /// No check follows one that finds the file unreadable.
    pub checks: Vec<Check>,
    pub revision: Option<u64>,
    pub objects: BTreeMap<String, usize>,
}

#[derive(Serialize)]
pub struct Check {
    pub subject: Subject,
    /// Null if it cannot be told.
    pub passed: Option<bool>,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Hash,
    Database,
    Cluster,
    Secrets,
}

impl Verification {
    /// `snapshot` is etcd's own file. `authority` is that of the cluster as it runs, and `secrets` says what opens the snapshot.
    pub(crate) fn of(
        snapshot: Result<File, Failure>,
        authority: Option<ClusterId>,
        secrets: impl FnOnce(&Contents) -> Result<String, Failure>,
    ) -> Self {
        let mut verification = Verification::default();
        verification.run(snapshot, authority, secrets);
        verification
    }

    pub fn has_passed(&self) -> bool {
        self.checks.iter().all(|check| check.passed != Some(false))
    }

    fn run(
        &mut self,
        snapshot: Result<File, Failure>,
        authority: Option<ClusterId>,
        secrets: impl FnOnce(&Contents) -> Result<String, Failure>,
    ) -> Option<()> {
        let whole = snapshot.and_then(|file| check_hash(&file).map(|()| file));
        let file = self.note(Subject::Hash, whole, |_| "it is whole, and its SHA-256 matches".into())?;
        let contents = Contents::read(&file).and_then(|contents| match contents.object_counts().is_empty() {
            true => Err(Failure::new("it holds no object of Kubernetes")),
            false => Ok(contents),
        });
        let contents = self.note(Subject::Database, contents, |contents| {
            format!("{} at revision {}", count(contents.object_counts().values().sum(), "object"), contents.revision)
        })?;
        (self.revision, self.objects) = (Some(contents.revision), contents.object_counts());

        let passed = authority.and_then(|authority| contents.trusts(&authority));
        let verdict = match passed {
            Some(true) => "it is of this cluster",
            Some(false) => "it is of another cluster, or from before this one's authority was replaced",
            None => "no cluster was at hand to compare it with",
        };
        let nodes = Some(list(contents.nodes(), 5)).filter(|names| !names.is_empty()).unwrap_or("none".into());
        self.checks.push(Check { subject: Subject::Cluster, passed, detail: format!("{verdict}; its nodes: {nodes}") });
        self.note(Subject::Secrets, secrets(&contents), String::clone).map(drop)
    }

    fn note<T>(&mut self, subject: Subject, outcome: Result<T, Failure>, describe: impl Fn(&T) -> String) -> Option<T> {
        let detail = outcome.as_ref().map_or_else(ToString::to_string, describe);
        self.checks.push(Check { subject, passed: Some(outcome.is_ok()), detail });
        outcome.ok()
    }
}
