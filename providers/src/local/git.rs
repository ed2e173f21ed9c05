//! The git repository around the cluster file.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use clusterplan_engine::config::load::{Entry, MAX_FILE_BYTES, Source};
use clusterplan_engine::observed::Revision;
use clusterplan_engine::types::failure::Failure;

use super::git_objects::{GitObject, Mode, ObjectReader};
use super::read_bounded;
use crate::util::process::cannot_run;

const OUTSIDE: &str = "it is outside the git repository, and --against reads nothing there";

pub struct Repository {
    root: PathBuf,
    /// The cluster file's folder, from `root`.
    prefix: PathBuf,
    /// One process answers for every file of every revision.
    reader: Mutex<Option<ObjectReader>>,
}

fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    // A partial clone would otherwise go to the network for what it lacks.
    command.arg("-C").arg(folder).env("GIT_NO_LAZY_FETCH", "1").stdin(Stdio::null());
    command
}

fn ask<A: AsRef<OsStr>>(folder: &Path, arguments: impl IntoIterator<Item = A>) -> Result<String, Failure> {
    let output = git(folder).args(arguments).output().map_err(|error| cannot_run("git", &error))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr).into()) }
}

impl Repository {
    /// The repository that holds `folder`. The folder itself may be a link that leads out of it.
    pub fn around(folder: &Path) -> Result<Self, Failure> {
        let folder = std::path::absolute(folder).map_err(Failure::new)?;
        let outermost_first = folder.ancestors().collect::<Vec<_>>().into_iter().rev();
        let mut anchor = Path::new("/");
        let mut is_inside = false;
        for ancestor in outermost_first {
            if is_inside && ancestor.is_symlink() {
                break;
            }
            is_inside |= ancestor.join(".git").exists();
            anchor = ancestor;
        }
        let root = ask(anchor, ["rev-parse", "--show-toplevel"])?;
        let prefix = Path::new(&ask(anchor, ["rev-parse", "--show-prefix"])?)
            .join(folder.strip_prefix(anchor).unwrap_or(Path::new("")));
        Ok(Repository {
            root: Path::new(&root).canonicalize().map_err(Failure::new)?,
            prefix,
            reader: Mutex::default(),
        })
    }

    /// Absent before the first commit.
    pub fn head(&self) -> Option<Revision> {
        let line = ask(&self.root, ["log", "-1", "--no-show-signature", "--format=%H %ct"]).ok()?;
        let (commit, time) = line.split_once(' ')?;
        Some(Revision { commit: commit.to_owned(), committed_at: time.parse().ok()?, inputs: None, serial: None })
    }

    pub fn is_ancestor(&self, earlier: &Revision, later: &Revision) -> bool {
        ask(&self.root, ["merge-base", "--is-ancestor", "--end-of-options", &earlier.commit, &later.commit]).is_ok()
    }

    /// Whether HEAD has this revision by descent or, as after a rebase, has a patch like each that the revision adds.
    pub fn includes(&self, revision: &Revision) -> bool {
        let range = format!("HEAD...{}", revision.commit);
        let missing =
            ask(&self.root, ["rev-list", "--cherry-pick", "--right-only", "--no-merges", "--end-of-options", &range]);
        // A shallow clone lacks the parents of its oldest commit, but that still names them.
        let names_as_parent = || {
            let text = ask(&self.root, ["cat-file", "commit", "HEAD"]).unwrap_or_default();
            text.lines()
                .take_while(|line| !line.is_empty())
                .any(|line| line.strip_prefix("parent ") == Some(&revision.commit))
        };
        missing.is_ok_and(|commits| commits.is_empty()) || names_as_parent()
    }

    pub fn is_shallow(&self) -> bool {
        ask(&self.root, ["rev-parse", "--is-shallow-repository"]).is_ok_and(|answer| answer == "true")
    }

    /// The latest commits of HEAD's history that change the cluster file's folder, or one of these paths from there.
    pub fn history<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>, limit: usize) -> Vec<Commit<'_>> {
        let outside = paths.filter(|path| path.starts_with("..")).filter_map(|path| self.within(path).ok());
        let mut arguments: Vec<PathBuf> =
            ["--literal-pathspecs", "rev-list", "--full-history", &format!("--max-count={limit}"), "HEAD", "--"]
                .map(PathBuf::from)
                .into();
        arguments.extend(outside.chain([Path::new(".").join(&self.prefix)]));
        let commits = ask(&self.root, arguments).unwrap_or_default();
        commits.lines().map(|commit| Commit { repository: self, id: commit.into() }).collect()
    }

    pub fn at(&self, revision: &str) -> Result<Commit<'_>, Failure> {
        match ask(
            &self.root,
            ["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")],
        ) {
            Ok(id) => Ok(Commit { repository: self, id }),
            Err(_) if self.is_shallow() => Err(format!(
                "this shallow clone lacks the revision {revision}; run `git fetch --unshallow`, \
                 or check out with `fetch-depth: 0` (GitHub) or `GIT_DEPTH: 0` (GitLab)"
            )
            .into()),
            Err(_) => Err(format!("git knows no revision {revision}; check its spelling, or fetch it").into()),
        }
    }

    /// The cluster file's folder, from the top of the repository.
    pub fn prefix(&self) -> &Path {
        &self.prefix
    }

    pub fn tracked(&self) -> Result<Tracked<'_>, Failure> {
        let listing = ask(&self.root, ["ls-files", "-z", "--recurse-submodules"])?;
        Ok(Tracked { repository: self, files: listing.split('\0').map(|name| self.root.join(name)).collect() })
    }

    fn on_disk(&self, path: &Path) -> Result<PathBuf, Failure> {
        let real = self.root.join(self.within(path)?).canonicalize().map_err(Failure::new)?;
        // A CI checkout keeps its token in .git.
        let is_inside = real
            .strip_prefix(&self.root)
            .is_ok_and(|inside| !inside.iter().any(|part| part.eq_ignore_ascii_case(".git")));
        if is_inside { Ok(real) } else { Err(OUTSIDE.into()) }
    }

    /// `path` from the root. Its `..` are kept, because a folder before one may be a link.
    fn within(&self, path: &Path) -> Result<PathBuf, Failure> {
        let inside: PathBuf = self.prefix.join(path).components().filter(|part| *part != Component::CurDir).collect();
        let depth = inside.components().try_fold(0usize, |depth, part| match part {
            Component::Normal(_) => Some(depth + 1),
            Component::ParentDir => depth.checked_sub(1),
            _ => None,
        });
        depth.map(|_| inside).ok_or(OUTSIDE.into())
    }
}

/// The working tree, and nothing beyond it.
impl Source for Repository {
    fn read(&self, path: &Path) -> Result<Vec<u8>, Failure> {
        read_bounded(&self.on_disk(path)?, MAX_FILE_BYTES).map_err(Failure::new)
    }

    fn list(&self, path: &Path) -> Result<Option<Vec<Entry>>, Failure> {
        super::list(&self.on_disk(path)?).map_err(Failure::new)
    }
}

/// The files of the working tree that git tracks. Others may hold credentials.
pub struct Tracked<'a> {
    repository: &'a Repository,
    files: BTreeSet<PathBuf>,
}

impl Source for Tracked<'_> {
    fn read(&self, path: &Path) -> Result<Vec<u8>, Failure> {
        match self.files.contains(&self.repository.on_disk(path)?) {
            true => self.repository.read(path),
            false => Err("git does not track it".into()),
        }
    }

    fn list(&self, path: &Path) -> Result<Option<Vec<Entry>>, Failure> {
        let is_tracked = |entry: &Entry| {
            !entry.is_file
                || self.repository.on_disk(&path.join(&entry.name)).is_ok_and(|file| self.files.contains(&file))
        };
        Ok(self.repository.list(path)?.map(|entries| entries.into_iter().filter(is_tracked).collect()))
    }
}

/// The repository at one commit.
pub struct Commit<'a> {
    repository: &'a Repository,
    id: String,
}

const ABSENT: &str = "it does not exist at that revision, or is in a submodule";

impl Commit<'_> {
    pub fn has(&self, path: &Path) -> bool {
        self.object(path) != Ok(None)
    }

    fn object(&self, path: &Path) -> Result<Option<GitObject>, Failure> {
        let inside = self.repository.within(path)?;
        let name =
            inside.to_str().filter(|name| !name.contains(['\n', '\r'])).ok_or("git cannot look up such a name")?;
        let mut reader = crate::util::lock(&self.repository.reader);
        let mut running = reader.take().map_or_else(|| ObjectReader::start(git(&self.repository.root)), Ok)?;
        let answer = running.read(&format!("{}:{name}", self.id)).map_err(|error| format!("git failed: {error}"))?;
        *reader = Some(running);
        match answer {
            GitObject::Missing => Ok(None),
            GitObject::LinkToOutside => Err(OUTSIDE.into()),
            GitObject::Other => Err("it is not a file at that revision".into()),
            found => Ok(Some(found)),
        }
    }
}

impl Source for Commit<'_> {
    fn read(&self, path: &Path) -> Result<Vec<u8>, Failure> {
        match self.object(path)?.ok_or(ABSENT)? {
            GitObject::File(bytes) => Ok(bytes),
            _ => Err("it is a folder at that revision".into()),
        }
    }

    fn list(&self, path: &Path) -> Result<Option<Vec<Entry>>, Failure> {
        let GitObject::Folder(entries) = self.object(path)?.ok_or(ABSENT)? else { return Ok(None) };
        let entry = |(name, mode): (String, Mode)| {
            let leads_to_folder = || matches!(self.object(&path.join(&name)), Ok(Some(GitObject::Folder(_))));
            Entry { is_file: mode == Mode::File || (mode == Mode::Link && !leads_to_folder()), name }
        };
        Ok(Some(entries.into_iter().map(entry).collect()))
    }
}
