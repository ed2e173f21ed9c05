//! Snapshots of etcd. Talos keeps none, so they are streamed to the operator's machine.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;

use clusterplan_engine::observed::Snapshot;
use clusterplan_engine::types::failure::Failure;

use super::cluster::TalosDriver;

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
