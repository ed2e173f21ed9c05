//! Founding the cluster, and joining it.

use clusterplan_engine::observed::{Phase, Record};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, Role};

use crate::distro::k3s::config::join_file;
use crate::distro::k3s::distribution::K3s;
use crate::distro::k3s::token;
use crate::live::linux::{LinuxDistribution, NodeSession};
use crate::local::random;
use crate::util::wait;

/// What a node needs to get in.
pub struct JoinConfig {
    pub cluster_id: ClusterId,
    pub phase: Phase,
    pub token: String,
    pub agent_token: String,
    /// The server that it is pointed at. A founder is pointed at itself once it is up: it starts
    /// from its data all the same, and without its data it fails instead of founding a second driver.
    pub url: String,
}

impl NodeSession<'_, K3s> {
    pub async fn bootstrap(&self, record: &Record) -> Result<(), Failure> {
        let chosen = self
            .step
            .desired
            .cluster
            .token
            .as_ref()
            .map(|token| self.driver.context.secrets.reveal(token).map_err(Failure::new));

        let join = JoinConfig {
            cluster_id: self.founding_id()?,
            phase: Phase::Founding,
            token: chosen.unwrap_or_else(|| random(32))? + "\n",
            agent_token: random(32)? + "\n",
            url: self.own_url()?,
        };
        self.join_with(&join, record).await
    }

    pub async fn join(&self, record: &Record) -> Result<(), Failure> {
        let (server, url) = wait::until(self.step, "a healthy server to join through", || self.healthy_peer()).await?;
        let (is_server, tokens) = (self.node.role == Role::Server, self.driver.tokens_of(&server)?);
        let join = JoinConfig {
            cluster_id: server.keys.cluster_id.clone(),
            phase: Phase::Joining,
            token: if is_server { tokens.server.clone() } else { token::for_agents(&tokens.agent) + "\n" },
            // A server takes all of this file for the password.
            agent_token: if is_server { format!("{}\n", token::password(&tokens.agent)) } else { String::new() },
            url,
        };
        // First, so that a join that is cut short can be found and undone from any clone.
        self.driver.context.kubernetes.write_record(record).await?;
        self.join_with(&join, record).await
    }

    pub async fn join_with(&self, join: &JoinConfig, record: &Record) -> Result<(), Failure> {
        let marker = |phase| self.marker(&join.cluster_id, phase);
        let founds = join.phase == Phase::Founding;
        let first_join = join_file((!founds).then_some(&join.url), record.taints.iter().map(ToString::to_string));
        self.note("starting K3s");
        let script = K3s::script_with_files(self)?
            .set("entering_marker", marker(join.phase))
            .set("founds", founds.to_string())
            .set("token", &join.token)
            .set("agent_token", &join.agent_token)
            .set("first_join", first_join)
            .then(include_str!("../scripts/join.sh"));
        self.run_until_healthy(script).await?;

        let script = K3s::script_with_files(self)?.set("join", join_file(Some(&join.url), std::iter::empty()));
        self.finish_join(script.then(r#"guard; keep "$join_file" "$join""#), &join.cluster_id, record).await
    }
}
