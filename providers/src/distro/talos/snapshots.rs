//! Snapshots of etcd. Talos keeps none, so they are streamed to the operator's machine, and from there to S3.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use clusterplan_engine::observed::Snapshot;
use clusterplan_engine::report::status::{Backups, OffServers};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::stacks::manifest;

use super::cluster::TalosDriver;
use crate::kubernetes::certificates::cluster_of;
use crate::live::snapshots::{Verification, check_hash};
use crate::util::decoded;

const BEFORE_CHANGE: &str = "pre-change";
const KEPT_BEFORE_CHANGES: usize = 5;

impl TalosDriver {
    /// The oldest first.
    pub fn snapshots(&self) -> Vec<Snapshot> {
        let read = |entry: fs::DirEntry| {
            let (name, file) = (entry.file_name().into_string().ok()?, entry.metadata().ok()?);
            self.is_ours(&name).then_some(Snapshot {
                name,
                bytes: file.len(),
                taken_at: file.modified().ok()?.try_into().ok()?,
            })
        };
        let mut all: Vec<_> = fs::read_dir(&self.snapshots).into_iter().flatten().flatten().filter_map(read).collect();
        all.sort_by_key(|snapshot| snapshot.taken_at);
        all
    }

    /// Absent if the file names no bucket.
    pub(super) async fn list_bucket(&self) -> Option<Result<Vec<Snapshot>, Failure>> {
        let list = async {
            let all = self.context.s3()?.list().await?;
            Ok(all.into_iter().filter(|snapshot| self.is_ours(&snapshot.name)).collect())
        };
        if self.context.has_bucket() { Some(list.await) } else { None }
    }

    pub(super) async fn fetch_snapshot(&self, name: &str, path: &Path) -> Result<(), Failure> {
        self.context.s3()?.fetch(name, path).await
    }

    fn is_ours(&self, name: &str) -> bool {
        let cluster = name.strip_suffix(".db").and_then(|name| name.split_once('_')).map(|(cluster, _)| cluster);
        cluster == Some(self.context.config.cluster.name.as_str())
    }

    pub(super) async fn backups(&self) -> Backups {
        let (place, all) = (self.snapshots.display().to_string(), self.snapshots());
        let in_bucket = self.list_bucket().await.map(|listed| OffServers::of("S3", listed));
        let off_servers = in_bucket.or_else(|| Some(OffServers::of(&place, Ok(all.clone()))));
        let mut backups = Backups { off_servers, ..Backups::default() };
        for snapshot in all.iter().rev().take(Backups::MAX_OPENED) {
            let Ok(file) = File::open(self.snapshots.join(&snapshot.name)) else { continue };
            if backups.note(snapshot, check_hash(&file).is_ok()) {
                break;
            }
        }
        backups
    }

    /// A Talos cluster is its secrets bundle, so that is what the snapshot is compared with.
    pub(super) async fn verify(&self, path: &Path) -> Verification {
        let authority = self.stored_bundle().await.and_then(|bundle| {
            let bundle = bundle.ok_or_else(|| self.lost_bundle())?;
            let documents = manifest::documents(&bundle).unwrap_or_default();
            let certificate = documents.first().and_then(|bundle| decoded(bundle["certs"]["k8s"]["crt"].as_str()?));
            let authority = certificate.and_then(|certificate| cluster_of(&certificate));
            authority.ok_or("the secrets bundle is not the output of `talosctl gen secrets`".into())
        });
        Verification::of(crate::local::open(path).map_err(Failure::new), authority.clone().ok(), |contents| {
            match contents.trusts(&authority?) {
                Some(true) => Ok("the secrets bundle is at hand, and has its authority".into()),
                _ => Err("the secrets bundle is not the one that it was saved under".into()),
            }
        })
    }

    pub(super) fn path_for_snapshot(&self, occasion: &str) -> Result<PathBuf, Failure> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.snapshots);
        made.map_err(|error| Failure::local(format!("cannot create {}: {error}", self.snapshots.display())))?;
        let (cluster, time) = (&self.context.config.cluster.name, jiff::Timestamp::now().as_millisecond());
        Ok(self.snapshots.join(format!("{cluster}_{occasion}_{time}.db")))
    }

    pub(super) async fn take_snapshot(&self, occasion: &str) -> Result<PathBuf, Failure> {
        let path = self.path_for_snapshot(occasion)?;
        let call = self.bundle().await?.call(self.members().await?.1, "etcd snapshot");
        call.argument(path.display().to_string()).within(self.talos.timeout).run().await.map(|_| path)
    }

    /// Copies it to the bucket, if the file names one. Returns its path.
    pub(super) async fn upload(&self, path: &Path) -> Result<String, Failure> {
        if self.context.has_bucket() {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let stored = async { self.context.s3()?.store(&name, path, self.talos.timeout).await }.await;
            stored.map_err(|failure| failure.context(format!("{} is saved, but did not reach S3", path.display())))?;
        }
        Ok(path.display().to_string())
    }

    pub(super) async fn snapshot_on_demand(&self) -> Result<String, Failure> {
        self.upload(&self.take_snapshot("on-demand").await?).await
    }

    pub(super) async fn snapshot_before_change(&self) -> Result<String, Failure> {
        let path = self.upload(&self.take_snapshot(BEFORE_CHANGE).await?).await?;
        let former = self
            .snapshots()
            .into_iter()
            .rev()
            .filter(|snapshot| snapshot.name.split('_').nth(1) == Some(BEFORE_CHANGE));
        former.skip(KEPT_BEFORE_CHANGES).for_each(|snapshot| drop(fs::remove_file(self.snapshots.join(snapshot.name))));
        Ok(path)
    }
}
