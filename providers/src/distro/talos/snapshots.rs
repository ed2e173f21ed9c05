//! Snapshots of etcd. Talos keeps none, so they are streamed to the operator's machine.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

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
            let is_ours = name.strip_suffix(".db")?.split_once('_')?.0 == self.context.config.cluster.name.as_str();
            is_ours.then_some(Snapshot { name, bytes: file.len(), taken_at: file.modified().ok()?.try_into().ok()? })
        };
        let mut all: Vec<_> = fs::read_dir(&self.snapshots).into_iter().flatten().flatten().filter_map(read).collect();
        all.sort_by_key(|snapshot| snapshot.taken_at);
        all
    }

    pub(super) fn backups(&self) -> Backups {
        let (place, all) = (self.snapshots.display().to_string(), self.snapshots());
        let mut backups = Backups { off_servers: Some(OffServers::of(&place, Ok(all.clone()))), ..Backups::default() };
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
        Verification::of(File::open(path).map_err(Failure::new), authority.clone().ok(), |contents| {
            match contents.trusts(&authority?) {
                Some(true) => Ok("the secrets bundle is at hand, and has its authority".into()),
                _ => Err("the secrets bundle is not the one that it was saved under".into()),
            }
        })
    }

    /// Returns the file's path.
    pub(super) async fn take_snapshot(&self, occasion: &str) -> Result<String, Failure> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.snapshots);
        made.map_err(|error| Failure::new(format!("cannot create {}: {error}", self.snapshots.display())))?;
        let name =
            format!("{}_{occasion}_{}.db", self.context.config.cluster.name, jiff::Timestamp::now().as_millisecond());
        let path = self.snapshots.join(name).display().to_string();
        let call = self.bundle().await?.call(self.members().await?.1, "etcd snapshot");
        call.argument(&path).within(self.talos.timeout).run().await.map(|_| path)
    }

    pub(super) async fn snapshot_before_change(&self) -> Result<String, Failure> {
        let path = self.take_snapshot(BEFORE_CHANGE).await?;
        let former = self
            .snapshots()
            .into_iter()
            .rev()
            .filter(|snapshot| snapshot.name.split('_').nth(1) == Some(BEFORE_CHANGE));
        former.skip(KEPT_BEFORE_CHANGES).for_each(|snapshot| drop(fs::remove_file(self.snapshots.join(snapshot.name))));
        Ok(path)
    }
}
