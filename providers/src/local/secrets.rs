//! Fetches the secrets that the cluster file refers to, each at most once.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Mutex;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::masking::{HIDDEN, remember};
use clusterplan_engine::types::secret::SecretRef;
use clusterplan_engine::types::sops::{is_encrypted, scalars, value_at};
use clusterplan_engine::types::stacks::{Chart, manifest, nested, overlay};
use serde_json::{Value, json};

use super::{Folder, read_bounded, sops};
use crate::util::process::cannot_run;

const MAX_SECRET_BYTES: usize = 1 << 20;

pub struct Secrets {
    /// Absent offline.
    folder: Option<Folder>,
    fetched: Mutex<BTreeMap<SecretRef, Result<String, Failure>>>,
    decrypted: Mutex<BTreeMap<PathBuf, Result<Value, Failure>>>,
}

impl Secrets {
    pub fn live(folder: Folder) -> Self {
        Secrets { folder: Some(folder), ..Secrets::offline() }
    }

    /// Reads and runs nothing: each secret stands for itself by where it is kept.
    pub fn offline() -> Self {
        Secrets { folder: None, fetched: Mutex::default(), decrypted: Mutex::default() }
    }

    pub fn is_offline(&self) -> bool {
        self.folder.is_none()
    }

    /// Fails if the secret needs a program that is missing. It fetches nothing.
    pub fn preflight(secret: &SecretRef) -> Result<(), Failure> {
        match secret {
            SecretRef::Sops { .. } => sops::require(),
            SecretRef::Env(_) | SecretRef::File(_) | SecretRef::Command { .. } => Ok(()),
        }
    }

    pub fn reveal(&self, secret: &SecretRef) -> Result<String, Failure> {
        let Some(folder) = &self.folder else { return Ok(json!(secret).to_string()) };
        let fetch = || self.fetch(secret, folder).inspect(|value| remember(value));
        crate::util::lock(&self.fetched).entry(secret.clone()).or_insert_with(fetch).clone()
    }

    /// As [`reveal`](Self::reveal), for a YAML document that may itself be encrypted with SOPS.
    pub fn reveal_document(&self, secret: &SecretRef) -> Result<String, Failure> {
        let text = self.reveal(secret)?;
        if !manifest::documents(&text).is_ok_and(|documents| documents.iter().any(is_encrypted)) {
            return Ok(text);
        }
        let plain = String::from_utf8_lossy(&sops::decrypt(text.as_bytes(), ["yaml"; 2], &[])?).into_owned();
        remember(&plain);
        Ok(plain)
    }

    /// A chart's secret values alone. One from a SOPS file keeps its type. The error names the key.
    pub fn values_of(&self, chart: &Chart) -> Result<Value, (String, Failure)> {
        let mut values = json!({});
        for (keys, secret) in &chart.secret_values {
            let value = match (secret, &self.folder) {
                (SecretRef::Sops { file, key, .. }, Some(folder)) if !key.is_empty() => {
                    self.in_sops_file(file, key, folder)
                }
                _ => self.reveal(secret).map(Value::from),
            };
            overlay(&mut values, nested(keys, value.map_err(|cause| (keys.join("."), cause))?));
        }
        Ok(values)
    }

    /// All that Helm is given. Offline, a secret that has no ciphertext among the values reads as hidden.
    pub fn all_values_of(&self, chart: &Chart) -> Result<Value, Failure> {
        let mut values = chart.values.clone();
        if !self.is_offline() {
            overlay(&mut values, self.values_of(chart).map_err(|(key, cause)| format!("`{key}`: {cause}"))?);
        }
        for keys in
            chart.secret_values.keys().filter(|keys| self.is_offline() && value_at(&chart.values, keys).is_none())
        {
            overlay(&mut values, nested(keys, HIDDEN.into()));
        }
        Ok(values)
    }

    fn in_sops_file(&self, file: &Path, key: &[String], folder: &Folder) -> Result<Value, Failure> {
        let decrypt =
            || serde_json::from_slice(&decrypt_file(file, "json", folder)?).map_err(|_| "sops printed no JSON".into());
        let mut files = crate::util::lock(&self.decrypted);
        let document = files.entry(file.to_owned()).or_insert_with(decrypt).as_ref().map_err(Failure::clone)?;
        let value = value_at(document, key).ok_or(format!("{} has no key `{}`", file.display(), key.join(".")))?;
        scalars(value).iter().for_each(|text| remember(text));
        Ok(value.clone())
    }

    fn fetch(&self, secret: &SecretRef, folder: &Folder) -> Result<String, Failure> {
        let (source, bytes) = match secret {
            SecretRef::Env(name) => {
                let source = format!("the environment variable {name}");
                let value = std::env::var_os(name).ok_or(format!("{source} is not set"))?;
                (source, value.into_encoded_bytes())
            }
            SecretRef::File(path) => {
                let source = format!("the file {}", path.display());
                let bytes = read_bounded(&folder.locate(path), MAX_SECRET_BYTES)
                    .map_err(|error| format!("cannot read {source}: {error}"))?;
                (source, bytes)
            }
            SecretRef::Command { words, folder: place } => {
                let program = words.first().map_or("", String::as_str);
                let (status, bytes) =
                    run(Command::new(program).args(words.iter().skip(1)).current_dir(folder.locate(place)))
                        .map_err(|error| cannot_run(&format!("`{program}`"), &error))?;
                if !status.success() && bytes.len() <= MAX_SECRET_BYTES {
                    return Err(format!("`{program}` failed ({status})").into());
                }
                (format!("the output of `{program}`"), bytes)
            }
            SecretRef::Sops { file, key, .. } if key.is_empty() => {
                (file.display().to_string(), decrypt_file(file, sops::format_of(file), folder)?)
            }
            SecretRef::Sops { file, key, .. } => {
                let value = self.in_sops_file(file, key, folder)?;
                let text = value.as_str().map_or(value.to_string(), str::to_owned);
                (format!("`{}` in {}", key.join("."), file.display()), text.into_bytes())
            }
        };
        if bytes.len() > MAX_SECRET_BYTES {
            return Err(format!("{source} is larger than 1 MiB").into());
        }
        let text = String::from_utf8(bytes).map_err(|_| format!("{source} is not UTF-8"))?;
        match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
            "" => Err(format!("{source} is empty").into()),
            value => Ok(value.to_owned()),
        }
    }
}

fn decrypt_file(file: &Path, output: &str, folder: &Folder) -> Result<Vec<u8>, Failure> {
    let text = read_bounded(&folder.locate(file), 4 * MAX_SECRET_BYTES).map_err(Failure::new);
    let plain = text.and_then(|text| sops::decrypt(&text, [sops::format_of(file), output], &[]));
    plain.map_err(|failure| failure.context(file.display()))
}

/// It has no time limit, because it may be asking a person. It is killed one byte past the largest secret.
fn run(command: &mut Command) -> io::Result<(ExitStatus, Vec<u8>)> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut bytes = Vec::new();
    child
        .stdout
        .as_mut()
        .ok_or(io::ErrorKind::BrokenPipe)?
        .take(MAX_SECRET_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > MAX_SECRET_BYTES {
        child.kill()?;
    }
    drop(child.stdout.take());
    Ok((child.wait()?, bytes))
}
