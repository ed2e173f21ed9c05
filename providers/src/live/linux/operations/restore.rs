//! The steps of a restore that every distribution takes.

use std::path::Path;

use clusterplan_engine::observed::{Phase, RestoreIntent};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, Role};
use clusterplan_engine::types::options::Restore;

use crate::linux::{RESTORE, Script};
use crate::live::linux::{LinuxDistribution, NodeSession};
use crate::local::random;
use crate::util::wait;

impl<D: LinuxDistribution> NodeSession<'_, D> {
    pub fn source(&self) -> Result<&Restore, Failure> {
        self.step.desired.options.restore.as_ref().ok_or_else(|| Failure::new("no restore was asked for"))
    }

    pub fn restoring(&self, script: Script) -> Result<Script, Failure> {
        let source = self.source()?;
        let kind = match source {
            Restore::File(_) => "upload",
            Restore::Named(_) if self.name_in_s3()?.is_some() => "s3",
            Restore::Named(_) => "local",
            Restore::Server(_) => "own",
        };

        Ok(script.set("kind", kind).set("snapshot", source.argument()).then(RESTORE).then(D::RESTORE))
    }

    /// The snapshot's name, if this server does not have it.
    pub fn name_in_s3(&self) -> Result<Option<&str>, Failure> {
        let Restore::Named(name) = self.source()? else { return Ok(None) };
        Ok(self.findings.machine.snapshots.iter().all(|snapshot| snapshot.name != *name).then_some(name))
    }

    /// The snapshot, if it is a file on this machine.
    pub fn upload(&self) -> Result<Option<&Path>, Failure> {
        Ok(if let Restore::File(path) = self.source()? { Some(path) } else { None })
    }

    /// Waits for the restored server, and then has any other put its former data aside.
    pub async fn clear_server(&self) -> Result<(), Failure> {
        let (peer, _) = wait::until(self.step, "the restored server", || self.healthy_peer()).await?;
        if self.node.role == Role::Server {
            let marker = self.marker(&peer.keys.cluster_id, Phase::Joining);
            self.run(self.restoring(self.script())?.set("entering_marker", marker).then("claim; clear_server")).await?;
        }
        Ok(())
    }

    pub async fn mark_restore(&self, intent: &RestoreIntent) -> Result<(), Failure> {
        let script = self.restoring(self.script())?.set("intent", format!("{}\n", serde_json::json!(intent)));
        self.run(script.then(r#"claim; put "$intent_file" 600 "$intent"; prevent_restart"#)).await.map(drop)
    }

    /// A server that joins with a restore on its marker was left behind by a later one. A join sets aside the data of
    /// a server that is marked as joined.
    pub async fn give_up_stale_restore(&self) -> Result<(), Failure> {
        if self.findings.machine.restore.is_none() {
            return Ok(());
        }
        let marker = self.installation().map(|server| self.marker(&server.cluster_id, Phase::Joined));
        let script = self.script().set("joined_marker", marker.unwrap_or_default()).then(RESTORE);
        self.run(script.then("guard; give_up_restore")).await.map(drop)
    }

    pub async fn end_restore(&self) -> Result<(), Failure> {
        // Each server joined before those that follow it.
        D::update_proxy(self).await?;
        self.run(self.restoring(self.script())?.then(r#"guard; rm -rf "$staging" "$intent_file""#)).await.map(drop)
    }

    /// The id that the restored cluster goes by: that of any host's marker, or a new one.
    pub fn restored_id(&self) -> Result<ClusterId, Failure> {
        self.driver.id_in_use(&self.target.host).map_or_else(|| random(16).map(ClusterId::new), Ok)
    }

    /// Has the API be reached through this server alone, which has just been restored.
    pub async fn reconnect(&self) -> Result<(), Failure> {
        self.driver.control_plane.clear();
        self.inspect().await?;
        self.driver.enlist(&self.target.host)
    }
}
