//! The steps of a restore on one host.

use std::path::Path;

use clusterplan_engine::observed::{Phase, Record};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::options::Restore;

use super::join::JoinConfig;
use crate::distro::k3s::config::join_file;
use crate::distro::k3s::distribution::K3s;
use crate::distro::k3s::snapshots::TOKEN_ENDINGS;
use crate::live::linux::{LinuxDistribution, NodeSession};
use crate::local::read_bounded;

impl NodeSession<'_, K3s> {
    pub async fn stage_snapshot(&self) -> Result<(), Failure> {
        let chosen = self.step.desired.cluster.token.as_ref().filter(|_| self.findings.keys.is_none());
        if let Restore::Named(name) = self.source()?
            && self.findings.machine.snapshots.iter().all(|snapshot| snapshot.name != *name)
            && self.driver.snapshots_in_s3().await.is_ok_and(|all| all.iter().all(|snapshot| snapshot.name != *name))
        {
            return Err(Failure::new(format!("neither a server nor S3 has a snapshot {name}; nothing was stopped")));
        }
        let tokens = match tokens_beside(Path::new(&self.source()?.argument())) {
            Some(tokens) => tokens,
            None => chosen
                .map(|token| self.driver.context.secrets.reveal(token))
                .transpose()
                .map_err(Failure::new)?
                .unwrap_or_default(),
        };
        let script = self.restoring(self.script())?.set("tokens", tokens).then("claim; stage_snapshot");
        self.run_with(script, self.upload()?).await.map(drop)
    }

    pub async fn reset(&self, record: &Record) -> Result<(), Failure> {
        let cluster_id = self.restored_id()?;
        let url = self.own_url()?;
        self.note("restoring etcd");
        let script = self
            .restoring(K3s::script_with_files(self)?)?
            .set("entering_marker", self.marker(&cluster_id, Phase::Joining))
            .set("founding_join", join_file(None, std::iter::empty()));
        self.run(script.then("claim; reset_server; start_service")).await?;
        let join =
            JoinConfig { cluster_id, phase: Phase::Joining, token: String::new(), agent_token: String::new(), url };

        self.reconnect().await?;
        self.forget_password().await?;
        self.join_with(&join, record).await
    }

    pub async fn rejoin(&self, record: &Record) -> Result<(), Failure> {
        self.clear_server().await?;
        self.forget_password().await?;
        self.join(record).await
    }

    /// The snapshot may know the name by another machine's password.
    async fn forget_password(&self) -> Result<(), Failure> {
        K3s::forget_node(self.driver, &self.node.kube_name).await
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
