//! Saving, listing and downloading etcd's snapshots.

use std::path::Path;
use std::time::Duration;

use clusterplan_engine::desired::{Desired, Node};
use clusterplan_engine::names::{HostKey, NodeName};
use clusterplan_engine::observed::Snapshot;
use clusterplan_engine::world::Failure;
use serde_json::Value;

use super::LiveCluster;
use super::cluster::Visited;
use crate::download::digest_of;
use crate::host::{Report, Script};
use crate::local::write_private;

/// Of the files beside a downloaded snapshot.
pub const TOKEN_ENDINGS: [&str; 2] = ["token", "agent-token"];

const TIME_LIMIT: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Asked,
    /// Only the last few of these are kept.
    BeforeChange,
}

/// From a line that `list_snapshots` printed.
pub fn parse(line: &str) -> Option<Snapshot> {
    let [seconds, bytes, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
    Some(Snapshot {
        name: name.to_owned(),
        bytes: bytes.parse().ok()?,
        taken_at: jiff::Timestamp::from_second(seconds.parse().ok()?).ok()?,
    })
}

impl LiveCluster {
    /// A healthy server, at best one that stays in the file.
    async fn snapshot_server(&self, desired: &Desired) -> Result<Visited, Failure> {
        let (members, _) = self.control_plane.members().await?;
        let is_healthy = |server: &Visited| {
            let installed = server.findings.machine.installation_of(&self.desired.cluster.name);
            installed.is_some_and(|it| {
                it.has_etcd_data
                    && members
                        .iter()
                        .any(|member| member.healthy && member.node.as_ref() == Some(&it.identity.kube_name))
            })
        };
        let healthy = self.all_visited().into_iter().filter(is_healthy);
        let stays = |node: &Node| {
            let present = node.reach.place.instance().and_then(|instance| self.fleet.listed(instance));
            let is_outdated = present
                .zip(node.provision.as_ref())
                .is_some_and(|(it, wanted)| wanted.forces_replacement(&it.settings).is_some());
            desired.nodes.contains_key(&node.identity.name)
                && !is_outdated
                && !desired.request.replace.contains(&node.identity.name)
        };
        let server = healthy
            .min_by_key(|it| !it.node.as_ref().is_some_and(stays))
            .ok_or_else(|| Failure::new("no server is healthy"))?;
        match server.findings.keys.as_ref().is_some_and(|keys| keys.etcd.is_none()) {
            true => {
                Err(Failure::new("a server on SQLite has no snapshots; copy /var/lib/rancher/k3s/server/db instead"))
            }
            false => Ok(server),
        }
    }

    fn snapshot_script(&self, server: &Visited) -> Script {
        self.script(server.node.as_ref(), TIME_LIMIT)
    }

    pub(super) async fn take_snapshot(&self, occasion: Occasion, desired: &Desired) -> Result<String, Failure> {
        let server = self.snapshot_server(desired).await?;
        let installed = self.all_visited().into_iter().filter_map(|it| {
            it.findings
                .machine
                .installation_of(&self.desired.cluster.name)
                .filter(|it| it.has_etcd_data)?
                .newest_version()
        });
        let release = installed.max().map(|it| it.to_string().replace(['.', '+'], "-")).unwrap_or_default();
        let script = self.snapshot_script(&server);
        let script = match occasion {
            Occasion::Asked => script.then("save_snapshot on-demand"),
            Occasion::BeforeChange => script
                .set("base", format!("pre-change-{release}"))
                .then(r#"save_snapshot "$base"; prune_snapshots "$base""#),
        };
        let printed = script.run(&server.link).await?;
        let name = Report::parse(&printed).one("saved").map(str::to_owned);
        name.ok_or_else(|| Failure::new("K3s reported a snapshot, and none is in its folder"))
    }

    /// What the bucket holds. Only a running server can tell.
    pub async fn snapshots_in_s3(&self) -> Result<Vec<Snapshot>, Failure> {
        let server = self.snapshot_server(&self.desired).await?;
        let script = self.snapshot_script(&server).then(r#""$binary" etcd-snapshot ls --output json </dev/null"#);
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

    /// Writes the snapshot to `path`, which does not exist, and its tokens beside it.
    pub async fn download(
        &self,
        holder: &NodeName,
        host: &HostKey,
        snapshot: &Snapshot,
        path: &Path,
    ) -> Result<(), Failure> {
        let server = self.visited(host)?;
        let script =
            || self.snapshot_script(&server).set("snapshot", &snapshot.name).then(r#"path=$(path_of "$snapshot")"#);
        let facts =
            script().then(r#"sha256sum <"$path" | tag sum; tokens_for "$path" | tag token"#).run(&server.link).await?;
        let facts = Report::parse(&facts);
        let mut stream = server.link.stream_as_root(&script().then(r#"cat "$path""#).text()).await?;

        let save = async {
            let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
            std::fs::create_dir_all(folder)?;
            let draft = tempfile::NamedTempFile::new_in(folder)?;
            let mut file = tokio::fs::File::from_std(draft.reopen()?);
            tokio::io::copy(&mut tokio::io::AsyncReadExt::take(&mut stream, snapshot.bytes), &mut file).await?;
            file.sync_all().await?;
            if facts.one("sum").and_then(|line| line.split(' ').next()) != Some(&digest_of(draft.path()).await?) {
                return Err(std::io::Error::other(format!("it was cut short on its way from {holder}; try again")));
            }
            // The time tells a restore what it loses.
            draft.as_file().set_modified(snapshot.taken_at.into())?;
            for (ending, token) in TOKEN_ENDINGS.iter().zip(facts.all("token")).filter(|(_, token)| !token.is_empty()) {
                write_private(
                    &path.with_added_extension(ending),
                    format!("{}\n", super::token::password(token)).as_bytes(),
                )?;
            }
            draft.persist_noclobber(path).map(drop).map_err(|error| error.error)
        };
        save.await.map_err(|error| Failure::new(format!("cannot write {}: {error}", path.display())))
    }
}
