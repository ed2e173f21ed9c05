//! Which of the servers' snapshots can be relied on.

use std::cmp::Reverse;

use clusterplan_engine::report::status::{Backups, OffServers};
use clusterplan_engine::types::names::ClusterId;

use super::{LinuxDistribution, LinuxDriver};
use crate::kubernetes::certificates::cluster_of;
use crate::linux::Report;

impl<D: LinuxDistribution> LinuxDriver<D> {
    pub async fn backups(&self) -> Backups {
        let mut backups = Backups {
            off_servers: self.snapshots_in_s3().await.map(|listed| OffServers::of("S3", listed)),
            ..Backups::default()
        };
        let servers = self.all_visited();
        let mut all: Vec<_> = servers
            .iter()
            .flat_map(|server| server.findings.machine.snapshots.iter().map(move |snapshot| (snapshot, server)))
            .collect();
        all.sort_by_key(|(snapshot, _)| Reverse(snapshot.taken_at));
        for (snapshot, server) in all.into_iter().take(Backups::MAX_OPENED) {
            let script =
                self.snapshot_script(server).set("snapshot", &snapshot.name).then(r#"report_hash "$snapshot""#);
            // One that was pruned meanwhile is neither good nor damaged.
            let Ok(printed) = script.run(&server.link).await else { continue };
            if backups.note(snapshot, Report::parse(&printed).one("hash") == Some("matches")) {
                break;
            }
        }
        backups
    }

    /// The certificate authority of the cluster that the servers hold now.
    pub fn authority(&self) -> Option<ClusterId> {
        self.all_visited().iter().find_map(|server| {
            self.server_on(&server.findings.machine)?;
            cluster_of(std::str::from_utf8(&server.findings.keys.as_ref()?.admin.authority).ok()?)
        })
    }
}
