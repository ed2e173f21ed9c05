//! The steps of a restore on one host.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use clusterplan_engine::observed::{Phase, Record};
use clusterplan_engine::types::failure::Failure;

use super::join::JoinConfig;
use crate::distro::k3s::bootstrap;
use crate::distro::k3s::config::join_file;
use crate::distro::k3s::distribution::K3s;
use crate::distro::k3s::snapshots::{nonblank_password, tokens_beside};
use crate::distro::k3s::token::storage_key;
use crate::linux::Report;
use crate::live::linux::{LinuxDistribution, NodeSession};

impl NodeSession<'_, K3s> {
    pub async fn stage_snapshot(&self) -> Result<(), Failure> {
        if let Some(name) = self.name_in_s3()?
            && let Some(Ok(stored)) = self.driver.snapshots_in_s3().await
            && stored.iter().all(|snapshot| snapshot.name != name)
        {
            return Err(Failure::new(format!("neither a server nor S3 has a snapshot {name}; nothing was stopped")));
        }
        let script = self.restoring(self.script())?.then("claim; stage_snapshot");
        let printed = self.run_with(script, self.upload()?).await?;
        let on_host = Report::parse(&printed);
        let on_host = [0, 1].map(|line| on_host.all("token").get(line).copied().and_then(nonblank_password));
        let (token, agent_token) = self.tokens_of_snapshot(on_host).await?;
        let script = self.restoring(self.script())?.set("tokens", format!("{token}\n{agent_token}\n"));
        self.run(script.then(r#"guard; put "$staging/tokens" 600 "$tokens""#)).await.map(drop)
    }

    /// The passwords for servers and for agents. `on_host` are those that the server remembers for the snapshot.
    async fn tokens_of_snapshot(&self, on_host: [Option<String>; 2]) -> Result<(String, String), Failure> {
        let [beside, agents_beside] = tokens_beside(Path::new(&self.source()?.argument()));
        let [on_host, agents_on_host] = on_host;
        let chosen = self.step.desired.cluster.token.as_ref().filter(|_| beside.is_none());
        let chosen = chosen.map(|token| self.driver.context.secrets.reveal(token)).transpose()?;
        let candidates: Vec<String> = beside.map_or(on_host.into_iter().chain(chosen).collect(), |token| vec![token]);
        for token in &candidates {
            let script =
                self.restoring(self.script())?.set("key", storage_key(token)).then("guard; report_sealed_files");
            let printed = self.run(script).await?;
            let report = Report::parse(&printed);
            let excerpts: Vec<_> =
                report.all("excerpt").iter().filter_map(|text| BASE64_STANDARD.decode(text).ok()).collect();
            if report.one("staged").is_some() && excerpts.is_empty() {
                continue;
            }
            let agent_token = bootstrap::agent_password(&excerpts, token).or(agents_beside).or(agents_on_host).ok_or(
                "the agents' token is not known, and K3s would not start without it; put it in the present folder as \
                 NAME.agent-token (any agent has it in /etc/rancher/k3s/token), or fetch the snapshot and restore that file. \
                 Nothing was stopped",
            )?;
            return Ok((token.clone(), agent_token));
        }
        let fault = if candidates.is_empty() { "is not known" } else { "is another" };
        Err(Failure::new(format!(
            "the snapshot's token {fault}; put it beside the snapshot as NAME.token, or set `cluster.token`; nothing was stopped"
        )))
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
        if self.node.serves_api() {
            self.forget_password().await?;
        }
        self.lead(&join, record).await
    }

    pub async fn rejoin(&self, record: &Record) -> Result<(), Failure> {
        self.clear_server().await?;
        self.join(record).await
    }

    /// The snapshot may know the name by another machine's password.
    pub async fn forget_password(&self) -> Result<(), Failure> {
        K3s::forget_node(self.driver, &self.node.kube_name).await
    }
}
