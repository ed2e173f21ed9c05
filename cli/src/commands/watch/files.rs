//! Notices edits to the cluster's files.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use crate::inputs::Inputs;
use crate::project::Project;

/// An editor, or `git pull`, writes several times.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// The files and folders that the cluster file leads to.
pub struct Files {
    paths: BTreeSet<PathBuf>,
    stamps: Vec<Option<(SystemTime, u64)>>,
    changed_at: Option<Instant>,
}

fn stamps(paths: &BTreeSet<PathBuf>) -> Vec<Option<(SystemTime, u64)>> {
    paths
        .iter()
        .map(|path| path.metadata().and_then(|metadata| Ok((metadata.modified()?, metadata.len()))).ok())
        .collect()
}

impl Files {
    pub fn of(project: &Project) -> Self {
        let paths = Inputs::of(project, &project.folder).paths.iter().map(|path| project.folder.locate(path)).collect();
        Files { stamps: stamps(&paths), paths, changed_at: None }
    }

    pub fn poll(&mut self) {
        let now = stamps(&self.paths);
        if now != self.stamps {
            (self.stamps, self.changed_at) = (now, Some(Instant::now()));
        }
    }

    pub fn have_changed_and_settled(&self) -> bool {
        self.changed_at.is_some_and(|time| time.elapsed() >= SETTLING_TIME)
    }

    pub fn are_at_rest(&self) -> bool {
        self.changed_at.is_none()
    }
}
