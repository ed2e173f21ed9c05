//! Mistakes in the cluster file, each with its place and its cure.

use std::path::PathBuf;

/// A file that was read, kept so that a problem can point into it.
#[derive(Clone, Debug)]
pub struct SourceFile {
    /// Relative to the cluster file's folder.
    pub path: PathBuf,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    /// An index into [`Problems::files`].
    pub file: usize,
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub at: Location,
    pub severity: Severity,
    pub message: String,
    pub hint: String,
}

/// All that is wrong with a cluster file and the files that it includes.
#[derive(Clone, Debug, Default)]
pub struct Problems {
    pub files: Vec<SourceFile>,
    /// A set, because a mistake in `[defaults]` is met once for each node.
    found: std::collections::BTreeSet<Problem>,
}

impl Problems {
    pub fn error(&mut self, at: Location, message: impl Into<String>, hint: impl Into<String>) {
        self.add(Severity::Error, at, message.into(), hint.into());
    }

    pub fn warning(&mut self, at: Location, message: impl Into<String>, hint: impl Into<String>) {
        self.add(Severity::Warning, at, message.into(), hint.into());
    }

    fn add(&mut self, severity: Severity, at: Location, message: String, hint: String) {
        self.found.insert(Problem { at, severity, message, hint });
    }

    /// In the order of the files and their lines.
    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.found.iter()
    }

    pub fn errors(&self) -> usize {
        self.iter().filter(|problem| problem.severity == Severity::Error).count()
    }
}
