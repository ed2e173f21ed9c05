//! The steps of a restore on one host.

use std::path::Path;
use std::sync::Arc;

use clusterplan_engine::names::{ClusterId, Role};
use clusterplan_engine::observed::{Phase, Record, RestoreIntent};
use clusterplan_engine::request::Restore;
use clusterplan_engine::world::Failure;

use super::enter::{Ticket, random};
use super::{Host, wait};
use crate::host::Script;
use crate::k3s::config::join_file;
use crate::k3s::snapshots::TOKEN_ENDINGS;
use crate::local::read_bounded;

impl Host<'_> {
    fn source(&self) -> Result<&Restore, Failure> {
        self.step.desired.request.restore.as_ref().ok_or_else(|| Failure::new("no restore was asked for"))
    }

    fn restoring(&self, script: Script) -> Result<Script, Failure> {
        let source = self.source()?;
        let kind = match source {
            Restore::File { .. } => "upload",
            Restore::Named(name) if self.findings.machine.snapshots.iter().any(|it| it.name == *name) => "local",
            Restore::Named(_) => "s3",
            Restore::Server(_) => "own",
        };

        Ok(script.set("kind", kind).set("snapshot", source.argument()).then(include_str!("../scripts/restore.sh")))
    }

    pub async fn stage_snapshot(&self) -> Result<(), Failure> {
        let upload = if let Restore::File { path, .. } = self.source()? { Some(path.as_path()) } else { None };
        let chosen = self.step.desired.cluster.token.as_ref().filter(|_| self.findings.keys.is_none());
        if let Restore::Named(name) = self.source()?
            && self.findings.machine.snapshots.iter().all(|it| it.name != *name)
            && self.cluster.snapshots_in_s3().await.is_ok_and(|all| all.iter().all(|it| it.name != *name))
        {
            return Err(Failure::new(format!("neither a server nor S3 has a snapshot {name}; nothing was stopped")));
        }
        let tokens = match tokens_beside(Path::new(&self.source()?.argument())) {
            Some(tokens) => tokens,
            None => chosen
                .map(|it| self.cluster.k3s.secrets.reveal(it))
                .transpose()
                .map_err(Failure::new)?
                .unwrap_or_default(),
        };
        let script = self.restoring(self.script())?.set("tokens", tokens).then("claim; stage_snapshot");
        self.run_with(script, upload).await.map(drop)
    }

    pub async fn mark_restore(&self, intent: &RestoreIntent) -> Result<(), Failure> {
        let script = self.restoring(self.script())?.set("intent", format!("{}\n", serde_json::json!(intent)));
        self.run(script.then(r#"claim; put "$intent_file" 600 "$intent"; prevent_restart"#)).await.map(drop)
    }

    pub async fn reset(&self, record: &Record) -> Result<(), Failure> {
        let cluster_id = match self.cluster.id_in_use(&self.target.host) {
            Some(id) => id,
            None => ClusterId::new(random(16)?),
        };
        let url = self.own_url()?;
        self.note("restoring etcd");
        let script = self
            .restoring(self.script_with_files()?)?
            .set("entering_marker", self.marker(&cluster_id, Phase::Joining))
            .set("founding_join", join_file(None, std::iter::empty()));
        self.run(script.then("claim; reset_server; start_service")).await?;
        let ticket =
            Ticket { cluster_id, phase: Phase::Joining, token: String::new(), agent_token: String::new(), url };

        self.cluster.control_plane.clear();
        self.cluster.inspect(&self.target.host, Arc::clone(&self.link), self.declared().ok()).await?;
        self.cluster.enlist(&self.target.host)?;
        self.forget_password().await?;
        self.enter(&ticket, record).await
    }

    pub async fn rejoin(&self, record: &Record) -> Result<(), Failure> {
        let (peer, _) = wait::until(self.step, "the restored server", || self.healthy_peer()).await?;
        if self.node.role == Role::Server {
            let marker = self.marker(&peer.keys.cluster_id, Phase::Joining);
            self.run(self.restoring(self.script())?.set("entering_marker", marker).then("claim; clear_server")).await?;
        }
        self.forget_password().await?;
        self.join(record).await
    }

    /// The snapshot may know the name by another machine's password.
    async fn forget_password(&self) -> Result<(), Failure> {
        super::leave::forget_password(self.cluster, &self.node.kube_name).await
    }

    pub async fn end_restore(&self) -> Result<(), Failure> {
        self.run(self.restoring(self.script())?.then(r#"guard; rm -rf "$staging" "$intent_file""#)).await.map(drop)
    }
}

/// A line each, as `snapshot download` left them.
fn tokens_beside(snapshot: &Path) -> Option<String> {
    let [token, agent_token] = TOKEN_ENDINGS.map(|ending| {
        let bytes = read_bounded(&snapshot.with_added_extension(ending), 1 << 16).ok()?;
        Some(String::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}').trim().to_owned())
    });
    Some(format!("{}\n{}", token?, agent_token.unwrap_or_default()))
}
