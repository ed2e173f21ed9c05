//! Mistakes in the cluster file, each with its place and its cure.

use std::path::PathBuf;

use super::names::StackName;
use super::stacks::ObjectId;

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
    /// An error that a cluster may have already. `validate` fails, and a plan refuses only to bring it in.
    Fault,
    Warning,
}

/// Something by which a cluster shows that it has a fault.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    Stack(StackName),
    Object(ObjectId),
    /// A line of some node's configuration holds all these words.
    Line(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Fault {
    /// With its place in the files, and its cure.
    pub message: String,
    /// A cluster has the fault if it has all of these.
    pub evidence: Vec<Evidence>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub at: Location,
    pub severity: Severity,
    pub message: String,
    pub hint: String,
    /// Its line may hold a secret in the clear, and must not be quoted.
    pub is_at_secret: bool,
    evidence: Vec<Evidence>,
}

/// All that is wrong with a cluster file and the files that it includes.
#[derive(Clone, Debug, Default)]
pub struct Problems {
    pub files: Vec<SourceFile>,
    /// The folders that only a build can tell the rest of, each with where it is named.
    pub kustomizations: Vec<(Location, PathBuf)>,
    /// A set, because a mistake in `[defaults]` is met once for each node.
    found: std::collections::BTreeSet<Problem>,
}

impl Problems {
    pub fn error(&mut self, at: Location, message: impl Into<String>, hint: impl Into<String>) {
        self.add(Severity::Error, at, message.into(), hint.into());
    }

    /// For a line that may hold a secret in the clear.
    pub fn error_at_secret(&mut self, at: Location, message: String, hint: String) {
        let severity = Severity::Error;
        self.found.insert(Problem { at, severity, message, hint, is_at_secret: true, evidence: Vec::new() });
    }

    pub fn warning(&mut self, at: Location, message: impl Into<String>, hint: impl Into<String>) {
        self.add(Severity::Warning, at, message.into(), hint.into());
    }

    /// With no `evidence`, the planner has its own way to find the fault.
    pub fn fault(
        &mut self,
        at: Location,
        message: impl Into<String>,
        hint: impl Into<String>,
        evidence: Vec<Evidence>,
    ) {
        self.found.insert(Problem {
            at,
            severity: Severity::Fault,
            message: message.into(),
            hint: hint.into(),
            is_at_secret: false,
            evidence,
        });
    }

    fn add(&mut self, severity: Severity, at: Location, message: String, hint: String) {
        self.found.insert(Problem { at, severity, message, hint, is_at_secret: false, evidence: Vec::new() });
    }

    pub fn faults(&self) -> Vec<Fault> {
        let faults = self.iter().filter(|problem| !problem.evidence.is_empty()).map(|problem| {
            let file = &self.files[problem.at.file];
            let line = file.text.bytes().take(problem.at.start).filter(|byte| *byte == b'\n').count() + 1;
            let message = format!("{}:{line}: {}; {}", file.path.display(), problem.message, problem.hint);
            Fault { message, evidence: problem.evidence.clone() }
        });
        faults.collect()
    }

    /// How many are errors or faults.
    pub fn mistakes(&self) -> usize {
        self.iter().filter(|problem| problem.severity != Severity::Warning).count()
    }

    /// In the order of the files and their lines.
    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.found.iter()
    }

    pub fn errors(&self) -> usize {
        self.iter().filter(|problem| problem.severity == Severity::Error).count()
    }
}
