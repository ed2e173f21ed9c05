//! Fetches the secrets that the cluster file refers to, each at most once.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Mutex;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::secret::SecretRef;

use super::{Folder, read_bounded};

const LARGEST_SECRET: usize = 1 << 20;

pub struct Secrets {
    /// Absent offline.
    folder: Option<Folder>,
    fetched: Mutex<BTreeMap<SecretRef, Result<String, Failure>>>,
}

impl Secrets {
    pub fn live(folder: Folder) -> Self {
        Secrets { folder: Some(folder), fetched: Mutex::default() }
    }

    /// Reads and runs nothing: each secret stands for itself by where it is kept.
    pub fn offline() -> Self {
        Secrets { folder: None, fetched: Mutex::default() }
    }

    pub fn reveal(&self, secret: &SecretRef) -> Result<String, Failure> {
        let Some(folder) = &self.folder else { return Ok(serde_json::json!(secret).to_string()) };
        crate::util::lock(&self.fetched).entry(secret.clone()).or_insert_with(|| fetch(secret, folder)).clone()
    }
}

fn fetch(secret: &SecretRef, folder: &Folder) -> Result<String, Failure> {
    let (source, bytes) = match secret {
        SecretRef::Env(name) => {
            let source = format!("the environment variable {name}");
            let value = std::env::var_os(name).ok_or(format!("{source} is not set"))?;
            (source, value.into_encoded_bytes())
        }
        SecretRef::File(path) => {
            let source = format!("the file {}", path.display());
            let bytes = read_bounded(&folder.locate(path), LARGEST_SECRET)
                .map_err(|error| format!("cannot read {source}: {error}"))?;
            (source, bytes)
        }
        SecretRef::Command { words, folder: place } => {
            let program = words.first().map_or("", String::as_str);
            let (status, bytes) =
                run(Command::new(program).args(words.iter().skip(1)).current_dir(folder.locate(place)))
                    .map_err(|error| format!("cannot run `{program}`: {error}"))?;
            if !status.success() && bytes.len() <= LARGEST_SECRET {
                return Err(format!("`{program}` failed ({status})").into());
            }
            (format!("the output of `{program}`"), bytes)
        }
    };
    if bytes.len() > LARGEST_SECRET {
        return Err(format!("{source} is larger than 1 MiB").into());
    }
    let text = String::from_utf8(bytes).map_err(|_| format!("{source} is not UTF-8"))?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err(format!("{source} is empty").into()),
        value => Ok(value.to_owned()),
    }
}

/// It has no time limit, because it may be asking a person. It is killed one byte past the largest secret.
fn run(command: &mut Command) -> io::Result<(ExitStatus, Vec<u8>)> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut bytes = Vec::new();
    child.stdout.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.take(LARGEST_SECRET as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > LARGEST_SECRET {
        child.kill()?;
    }
    drop(child.stdout.take());
    Ok((child.wait()?, bytes))
}
