//! Opens a snapshot, which is the tar file that `scripts/snapshots.sh` writes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::ClusterId;

use crate::kubernetes::certificates::cluster_of;
use crate::live::snapshots::{Contents, Verification};
use crate::local::digest::sha256;

const KEYS: [&str; 8] =
    ["ca.crt", "ca.key", "sa.pub", "sa.key", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key"];
/// The limit on all entries but etcd's data, together.
const MAX_BYTES: u64 = 16 << 20;
const BLOCK: u64 = 512;

type Entries = BTreeMap<String, String>;

pub fn verify(path: &Path, authority: Option<ClusterId>) -> Verification {
    let mut entries = Entries::new();
    let database = unpack(path, &mut entries).and_then(|database| check_sums(&entries).map(|()| database));
    Verification::of(database, authority, |contents| check_keys(&entries, contents))
}

/// Returns etcd's data.
fn unpack(path: &Path, entries: &mut Entries) -> Result<File, Failure> {
    let file = crate::local::open(path).map_err(Failure::new)?;
    let (length, mut end) = (file.metadata().map_err(Failure::new)?.len(), [1; 2 * BLOCK as usize]);
    let has_end =
        file.read_exact_at(&mut end, length.saturating_sub(2 * BLOCK)).is_ok() && end.iter().all(|byte| *byte == 0);
    if !has_end || length % BLOCK != 0 {
        return Err(
            "it does not end as a tar file does: it was cut short, or is no snapshot of a kubeadm cluster".into()
        );
    }
    let (mut database, mut room) = (tempfile::tempfile().map_err(Failure::local)?, MAX_BYTES);
    let mut read = || {
        for entry in tar::Archive::new(&file).entries()? {
            let (mut entry, mut text) = (entry?, String::new());
            let name = entry.path()?.to_string_lossy().trim_start_matches("./").to_owned();
            if name == "etcd.db" {
                io::copy(&mut entry, &mut database)?;
            } else if entry.header().entry_type().is_file() {
                room -= entry.take(room).read_to_string(&mut text)? as u64;
                entries.insert(name, text);
            }
        }
        Ok::<_, io::Error>(())
    };
    read().map_err(|error| format!("it was cut short or damaged: {error}"))?;
    match entries.get("format").map(|format| format.trim()) {
        Some("1") => Ok(database),
        Some(_) => Err("a newer clusterplan saved it; upgrade this one".into()),
        None => Err("it is no snapshot of a kubeadm cluster that clusterplan saved".into()),
    }
}

/// The first release wrote no sums.
fn check_sums(entries: &Entries) -> Result<(), Failure> {
    for line in entries.get("sums").iter().flat_map(|sums| sums.lines()) {
        let (sum, name) = line.split_once("  ./").unwrap_or((line, "sums"));
        if entries.get(name).and_then(|text| sha256(text.as_bytes()).ok()).as_deref() != Some(sum) {
            return Err(format!("its {name} does not match its SHA-256: it has been damaged").into());
        }
    }
    Ok(())
}

fn check_keys(entries: &Entries, contents: &Contents) -> Result<String, Failure> {
    let in_pki = |name: &str| entries.get(&format!("pki/{name}")).filter(|text| !text.is_empty());
    if let Some(lacking) = KEYS.into_iter().find(|name| in_pki(name).is_none()) {
        return Err(format!("it lacks pki/{lacking}").into());
    }
    let authority = in_pki("ca.crt").and_then(|certificate| cluster_of(certificate));
    if authority.is_none_or(|authority| contents.trusts(&authority) == Some(false)) {
        return Err("its keys are not those of the cluster whose data it holds".into());
    }
    let encryption = in_pki("encryption.json");
    contents.require_keys_in(&encryption.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default())?;
    Ok(format!(
        "it holds its own keys; restore it with `version` at {}{}",
        entries.get("version").map_or("its release", |version| version.trim()),
        if encryption.is_some() { " and `api.secrets_encryption` at true" } else { "" }
    ))
}
