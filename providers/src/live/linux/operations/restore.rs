//! The steps of a restore that every distribution takes.

use clusterplan_engine::observed::RestoreIntent;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::ClusterId;
use clusterplan_engine::types::options::Restore;

use crate::linux::{RESTORE, Script};
use crate::live::linux::distribution::{LinuxDistribution, NodeSession};
use crate::local::random;

impl<D: LinuxDistribution> NodeSession<'_, D> {
    pub fn source(&self) -> Result<&Restore, Failure> {
        self.step.desired.options.restore.as_ref().ok_or_else(|| Failure::new("no restore was asked for"))
    }

    pub fn restoring(&self, script: Script) -> Result<Script, Failure> {
        let source = self.source()?;
        let kind = match source {
            Restore::File { .. } => "upload",
            Restore::Named(name) if self.findings.machine.snapshots.iter().any(|it| it.name == *name) => "local",
            Restore::Named(_) => "s3",
            Restore::Server(_) => "own",
        };

        Ok(script.set("kind", kind).set("snapshot", source.argument()).then(RESTORE).then(D::RESTORE))
    }

    pub async fn mark_restore(&self, intent: &RestoreIntent) -> Result<(), Failure> {
        let script = self.restoring(self.script())?.set("intent", format!("{}\n", serde_json::json!(intent)));
        self.run(script.then(r#"claim; put "$intent_file" 600 "$intent"; prevent_restart"#)).await.map(drop)
    }

    pub async fn end_restore(&self) -> Result<(), Failure> {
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
