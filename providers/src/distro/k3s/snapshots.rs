//! What K3s keeps beside its snapshots, and in S3.

use clusterplan_engine::observed::Snapshot;
use clusterplan_engine::types::failure::Failure;
use serde_json::Value;

use super::distribution::K3s;
use crate::live::linux::LinuxDriver;

/// Of the files beside a downloaded snapshot.
pub const TOKEN_ENDINGS: [&str; 2] = ["token", "agent-token"];

impl LinuxDriver<K3s> {
    /// What the bucket holds. Only a running server can tell.
    pub async fn snapshots_in_s3(&self) -> Result<Vec<Snapshot>, Failure> {
        let server = self.snapshot_server(None).await?;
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
}
