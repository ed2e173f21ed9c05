//! K3s's snapshots, and the tokens that open them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use clusterplan_engine::observed::Snapshot;
use clusterplan_engine::types::failure::Failure;
use serde_json::Value;

use super::bootstrap;
use super::distribution::K3s;
use super::token::password;
use crate::live::linux::LinuxDriver;
use crate::live::snapshots::{Contents, Verification};
use crate::local::read_bounded;

/// The endings of the files beside a downloaded snapshot: the servers' token, and the agents'.
pub const TOKEN_ENDINGS: [&str; 2] = ["token", "agent-token"];
const TOKEN_HINT: &str =
    "`snapshot download` saves it as NAME.token while a server remembers it, or set `cluster.token`";

impl LinuxDriver<K3s> {
    /// What the bucket holds. Only a running server can tell.
    pub async fn ask_k3s_for_bucket(&self) -> Result<Vec<Snapshot>, Failure> {
        let server = self.snapshot_server(None).await?;
        let script = self.snapshot_script(&server).then("etcd_snapshot ls --output json");
        let listing: Value = serde_json::from_str(&script.run(&server.link).await?)
            .map_err(|error| Failure::new(format!("K3s's list of snapshots cannot be read: {error}")))?;
        let read = |item: &Value| {
            item["spec"]["location"].as_str()?.strip_prefix("s3://")?;
            Some(Snapshot {
                name: item["spec"]["snapshotName"].as_str()?.to_owned(),
                bytes: item["status"]["size"].as_str().and_then(|size| size.parse().ok()).unwrap_or(0),
                taken_at: item["status"]["creationTime"].as_str()?.parse().ok()?,
            })
        };
        Ok(listing["items"].as_array().into_iter().flatten().filter_map(read).collect())
    }

    pub fn verify(&self, path: &Path, named: &Path) -> Verification {
        Verification::of(unpack(path), self.authority(), |contents| {
            let [beside, agents_beside] = tokens_beside(named);
            let (token, source) = match (beside, &self.context.config.cluster.token) {
                (Some(token), _) => (token, "the token that is kept with it"),
                (None, Some(secret)) => (self.context.secrets.reveal(secret)?, "`cluster.token`"),
                (None, None) => return Err(format!("its token is not at hand; {TOKEN_HINT}").into()),
            };
            let files = bootstrap::files_in(contents, &token)
                .ok_or_else(|| format!("{source} is another, and does not open it; {TOKEN_HINT}"))?;
            bootstrap::agent_password_in(&files)
                .or(agents_beside)
                .ok_or("the agents' token is not in it; put that beside it as NAME.agent-token")?;
            contents.require_keys_in(&bootstrap::encryption_in(&files).unwrap_or_default())?;
            Ok(format!("{source} opens it"))
        })
    }

    /// The servers' token and the agents', if any server remembers the token that opens the snapshot.
    pub async fn tokens_that_open(&self, path: &Path) -> Option<[String; 2]> {
        let contents = Contents::read(&unpack(path).ok()?).ok()?;
        for server in self.all_visited() {
            let printed = self.snapshot_script(&server).then("every_token").run(&server.link).await.unwrap_or_default();
            let opened = |token: String| {
                Some([token.clone(), bootstrap::agent_password_in(&bootstrap::files_in(&contents, &token)?)?])
            };
            if let Some(tokens) = printed.lines().filter_map(nonblank_password).find_map(opened) {
                return Some(tokens);
            }
        }
        None
    }
}

/// With `etcd-snapshot-compress`, a snapshot is the one file of a zip archive.
fn unpack(path: &Path) -> Result<File, Failure> {
    let (file, mut start) = (crate::local::open(path).map_err(Failure::new)?, [0; 2]);
    if file.read_exact_at(&mut start, 0).is_err() || &start != b"PK" {
        return Ok(file);
    }
    let damaged = |error| Failure::new(format!("its zip archive was cut short or damaged: {error}"));
    let mut archive = zip::ZipArchive::new(file).map_err(damaged)?;
    let mut plain = tempfile::tempfile().map_err(Failure::local)?;
    std::io::copy(&mut archive.by_index(0).map_err(damaged)?, &mut plain)
        .map_err(|error| format!("it cannot be unpacked: {error}"))?;
    Ok(plain)
}

/// The password in a token that is not blank.
pub fn nonblank_password(text: &str) -> Option<String> {
    Some(password(text.trim_start_matches('\u{feff}')).to_owned()).filter(|password| !password.is_empty())
}

/// The servers' token and the agents', as `snapshot download` left them.
pub fn tokens_beside(snapshot: &Path) -> [Option<String>; 2] {
    TOKEN_ENDINGS.map(|ending| {
        let bytes = read_bounded(&snapshot.with_added_extension(ending), 1 << 16).ok()?;
        nonblank_password(&String::from_utf8(bytes).ok()?)
    })
}
