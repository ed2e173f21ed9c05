//! Runs `sops`. What it decrypts stays in memory, and is hidden in all output from then on.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::masking::remember;
use clusterplan_engine::types::sops;
use clusterplan_engine::types::stacks::{Object, manifest};
use serde_json::Value;

use crate::util::process;

const NEEDED: &str = "it is encrypted, and that needs `sops` 3.7 or later on PATH";

pub fn require() -> Result<(), Failure> {
    process::find_anywhere("sops").map(drop).ok_or_else(|| ErrorCode::MissingProgram.because(NEEDED))
}

/// As `sops` tells it, by the file's name.
pub fn format_of(path: &Path) -> &'static str {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("yaml" | "yml") => "yaml",
        Some("json") => "json",
        Some("env") => "dotenv",
        Some("ini") => "ini",
        _ => "binary",
    }
}

/// It has no time limit, because it may be asking a person for a passphrase.
pub fn decrypt(text: &[u8], [input, output]: [&str; 2], flags: &[&str]) -> Result<Vec<u8>, Failure> {
    let run = || {
        let mut command = Command::new("sops");
        command.args(["--decrypt", "--input-type", input, "--output-type", output]).args(flags).arg("/dev/stdin");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        // It reads all its input before it prints.
        drop(child.stdin.take().map(|mut stdin| stdin.write_all(text)));
        child.wait_with_output()
    };
    let ended = run().map_err(|error| match error.kind() {
        ErrorKind::NotFound => ErrorCode::MissingProgram.because(NEEDED),
        _ => process::cannot_run("sops", &error),
    })?;
    // Its own messages can quote the file.
    match ended.status.code() {
        Some(0) => Ok(ended.stdout),
        Some(128) => Err("no key here decrypts it; give sops one, such as by SOPS_AGE_KEY_FILE".into()),
        Some(25 | 51) => Err("it was edited since sops encrypted it; undo that, and edit it with `sops edit`".into()),
        _ => Err(format!("sops failed ({}); `sops --decrypt` on it tells why", ended.status).into()),
    }
}

/// Kustomize edits an object after its checksum was made, so for what it has built only each value is verified.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    File,
    Built,
}

pub fn objects(text: &str, origin: Origin) -> Result<Vec<Object>, Failure> {
    let encrypted = manifest::documents(text)?;
    let format = if serde_json::from_str::<Value>(text).is_ok() { "json" } else { "yaml" };
    let plain =
        decrypt(text.as_bytes(), [format, format], if origin == Origin::Built { &["--ignore-mac"] } else { &[] })?;
    let unreadable = |_| "once decrypted, it does not hold Kubernetes objects; see `sops --decrypt` on it";
    let documents = manifest::documents(&String::from_utf8_lossy(&plain)).map_err(unreadable)?;
    let mut readable = sops::readable(&encrypted.into_iter().map(sops::without_metadata).collect());
    let mut objects = manifest::objects_in(documents.clone()).map_err(unreadable)?;
    // A plan names each object, and must say what it is.
    for Object { id, body, .. } in &objects {
        let identity = [&body["apiVersion"], &body["kind"], &body["type"]].into_iter().flat_map(sops::scalars);
        readable.extend(identity.chain([id.name.clone()]).chain(id.namespace.clone()));
    }
    let values = documents.iter().flat_map(sops::scalars).filter(|value| !readable.contains(value));
    values.for_each(|value| remember(&value));
    for data in documents.iter().filter(|document| document["kind"] == "Secret").map(|secret| &secret["data"]) {
        sops::scalars(data)
            .iter()
            .filter_map(|encoded| crate::util::decoded(encoded))
            .for_each(|value| remember(&value));
    }
    let readable = Arc::new(readable);
    objects.iter_mut().for_each(|object| object.readable = Some(Arc::clone(&readable)));
    Ok(objects)
}
