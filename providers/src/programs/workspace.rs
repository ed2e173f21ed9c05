//! A private folder in which programs run, with no more of the environment than they may have.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use clusterplan_engine::types::failure::Failure;
use tempfile::TempDir;
use tokio::process::Command;

/// What a download needs to get through a proxy, and to trust the machine's authorities.
const FOR_DOWNLOADS: [&str; 9] = [
    "PATH",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "https_proxy",
    "http_proxy",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];
/// Nothing can listen on port 0, so Go's programs fail to fetch whatever our own checks have missed.
const NO_WAY_OUT: &str = "http://127.0.0.1:0";

/// Whose files a program works on.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    Own,
    Stranger,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Open,
    Closed,
}

pub struct Workspace {
    folder: TempDir,
    trust: Trust,
    made: AtomicUsize,
}

pub fn cannot_write(error: std::io::Error) -> Failure {
    Failure::local(format!("cannot write a temporary file: {error}"))
}

pub fn write(path: &Path, content: &[u8]) -> Result<(), Failure> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| std::fs::write(path, content))
        .map_err(cannot_write)
}

impl Workspace {
    pub fn new(trust: Trust) -> Result<Self, Failure> {
        Ok(Workspace { folder: tempfile::tempdir().map_err(cannot_write)?, trust, made: AtomicUsize::new(0) })
    }

    pub fn new_folder(&self) -> Result<PathBuf, Failure> {
        let path = self.folder.path().join(self.made.fetch_add(1, Ordering::Relaxed).to_string());
        std::fs::create_dir(&path).map(|()| path).map_err(cannot_write)
    }

    /// It starts in an empty folder of its own, which for a stranger's files is its home too.
    pub fn command(&self, program: impl AsRef<OsStr>, network: Network) -> Result<(Command, PathBuf), Failure> {
        let (mut command, home) = (Command::new(program), self.new_folder()?);
        command.current_dir(&home);
        if self.trust == Trust::Stranger {
            command.env_clear().env("HOME", &home).env("TMPDIR", &home);
            match network {
                Network::Open => {
                    command.envs(FOR_DOWNLOADS.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
                }
                Network::Closed => {
                    command.env("PATH", &home).env("HTTPS_PROXY", NO_WAY_OUT).env("HTTP_PROXY", NO_WAY_OUT)
                }
            };
        }
        Ok((command, home))
    }
}
