//! The operator's own machine: files, git and secrets.

pub(crate) mod digest;
mod git;
mod git_objects;
mod key_file;
mod prompter;
mod random;
mod secrets;
pub(crate) mod sops;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clusterplan_engine::config::load::{Entry, MAX_FILE_BYTES, Source};
use clusterplan_engine::types::failure::Failure;

pub use self::git::{Commit, Repository, Tracked};
pub use self::key_file::KeyFile;
pub use self::prompter::Prompter;
pub use self::random::{random, random_hex};
pub use self::secrets::Secrets;

/// The cluster file's folder, from which relative paths start.
#[derive(Clone, Debug)]
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn locate(&self, path: &Path) -> PathBuf {
        self.0.join(expand_home(path))
    }
}

impl Source for Folder {
    fn read(&self, path: &Path) -> Result<Vec<u8>, Failure> {
        read_bounded(&self.locate(path), MAX_FILE_BYTES).map_err(Failure::new)
    }

    fn list(&self, path: &Path) -> Result<Option<Vec<Entry>>, Failure> {
        list(&self.locate(path)).map_err(Failure::new)
    }
}

fn list(path: &Path) -> io::Result<Option<Vec<Entry>>> {
    let entry = |entry: io::Result<fs::DirEntry>| {
        entry.map(|entry| Entry {
            name: entry.file_name().to_string_lossy().into_owned(),
            is_file: !entry.path().is_dir(),
        })
    };
    path.metadata()?.is_dir().then(|| fs::read_dir(path)?.map(entry).collect()).transpose()
}

pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// Refuses a FIFO or a device, which could keep us waiting for ever. A path that leads nowhere passes.
pub fn require_ordinary(path: &Path) -> io::Result<()> {
    // What the caller hands over, as with `<(…)`, has a writer.
    let is_harmless =
        ["/dev/stdin", "/dev/fd", "/proc/self/fd", "/dev/null"].iter().any(|place| path.starts_with(place));
    match is_harmless || path.metadata().ok().is_none_or(|found| found.is_file() || found.is_dir()) {
        true => Ok(()),
        false => Err(io::Error::other("it is a FIFO, a socket or a device; name an ordinary file")),
    }
}

/// Opens a file that the user has named.
pub fn open(path: &Path) -> io::Result<File> {
    require_ordinary(path).and_then(|()| File::open(path))
}

pub fn read_text(path: &Path) -> io::Result<String> {
    io::read_to_string(open(path)?)
}

/// Reads at most one byte more than `limit`, so that the caller can refuse an endless file.
pub fn read_bounded(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn temporary_beside(path: &Path, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Replaces a file whole or not at all, through a symbolic link, readable by its owner alone.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or(path.to_owned());
    if path.exists() && !path.is_file() {
        return write_in_place(&path, content);
    }
    temporary_beside(&path, content)?.persist(path)?;
    Ok(())
}

/// For a device or a pipe, such as `/dev/stdout`.
fn write_in_place(path: &Path, content: &[u8]) -> io::Result<()> {
    // A plain open of a FIFO waits for ever for a reader. The probe stays open, or the reader would see the end.
    match File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path) {
        Ok(_probe) => fs::write(path, content),
        Err(error) if error.raw_os_error() == Some(libc::ENXIO) => {
            Err(io::Error::other("it is a FIFO, a socket or a device that nothing reads; name an ordinary file"))
        }
        Err(error) => Err(error),
    }
}

/// Never replaces a file, and leaves no part of one that would be in the way of the next try.
pub fn write_new(path: &Path, content: &[u8]) -> io::Result<()> {
    File::create_new(path)?.write_all(content).inspect_err(|_| drop(fs::remove_file(path)))
}
