//! The files that the cluster file leads to.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use clusterplan_engine::config::load::{Entry, Source};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::secret::{Fingerprint, FingerprintKey};

use crate::project::Project;

/// All paths are from the cluster file's folder. No secret's file is among them.
#[derive(Default)]
pub struct Inputs {
    /// With the folders, and the files that could not be read.
    pub paths: BTreeSet<PathBuf>,
    contents: BTreeMap<PathBuf, Fingerprint>,
}

/// Notes all that is asked of `source`.
struct Recorder<'a> {
    source: &'a dyn Source,
    inputs: RefCell<Inputs>,
}

impl Source for Recorder<'_> {
    fn read(&self, path: &Path) -> Result<Vec<u8>, Failure> {
        let mut inputs = self.inputs.borrow_mut();
        inputs.paths.insert(path.into());
        let bytes = self.source.read(path)?;
        // Git may change line ends between a commit and the working tree.
        let content: Vec<u8> = bytes.iter().copied().filter(|byte| *byte != b'\r').collect();
        inputs.contents.insert(path.into(), FingerprintKey::new(b"").fingerprint(content));
        Ok(bytes)
    }

    fn list(&self, path: &Path) -> Result<Option<Vec<Entry>>, Failure> {
        self.inputs.borrow_mut().paths.insert(path.into());
        self.source.list(path)
    }
}

impl Inputs {
    pub fn of(project: &Project, source: &dyn Source) -> Self {
        let recorder = Recorder { source, inputs: RefCell::default() };
        project.read_all(&recorder);
        recorder.inputs.into_inner()
    }

    /// What is hashed here is a stored format.
    pub fn digest(&self, commit: &str) -> Fingerprint {
        let lines = self.contents.iter().map(|(path, content)| format!("{content} {}\n", path.display()));
        FingerprintKey::new(commit.as_bytes()).fingerprint(lines.collect::<String>())
    }
}
