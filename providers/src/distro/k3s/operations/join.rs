//! Founding the cluster, and joining it.

use clusterplan_engine::observed::{Phase, Record};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, Role};
use jiff::Timestamp;

use crate::distro::k3s::config::{join_file, join_file_for};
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
    /// from its data all the same, and without its data it fails instead of founding a second cluster.
    pub url: String,
}

impl NodeSession<'_, K3s> {
    pub async fn bootstrap(&self, record: &Record) -> Result<(), Failure> {
        let chosen = self.step.desired.cluster.token.as_ref().map(|token| self.driver.context.secrets.reveal(token));

        let join = JoinConfig {
            cluster_id: self.founding_id()?,
            phase: Phase::Founding,
            token: chosen.unwrap_or_else(|| random(32))? + "\n",
            agent_token: random(32)? + "\n",
            url: self.own_url()?,
        };
        self.lead(&join, record).await
    }

    pub async fn join(&self, record: &Record) -> Result<(), Failure> {
        // It may be etcd's only member, with nobody to join through.
        if self.awaits_registration() && self.installation().is_some_and(|server| server.phase == Phase::Founding) {
            self.run(self.script().then("guard; start_service")).await?;
            return self.register(record).await;
        }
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
        let brings_api = self.node.serves_api()
            && !server.keys.serves_api()
            && self.driver.control_plane.ready_api_server(|_| true).await.is_none();
        // First, so that a join that is cut short can be found and undone from any clone.
        if !brings_api {
            self.introduce(record).await?;
        }
        let since = self.start_joining(&join, record).await?;
        if brings_api {
            self.until_serving().await?;
            self.introduce(record).await?;
        }
        self.complete_join(&join.cluster_id, &join.url, since, record).await
    }

    /// Begins a cluster, new or restored, on this server.
    pub async fn lead(&self, join: &JoinConfig, record: &Record) -> Result<(), Failure> {
        let since = self.start_joining(join, record).await?;
        match self.node.serves_api() {
            true => self.complete_join(&join.cluster_id, &join.url, since, record).await,
            false => self.until_serving().await,
        }
    }

    pub async fn register(&self, record: &Record) -> Result<(), Failure> {
        let cluster_id = self.installation().ok_or("the node is gone; plan again")?.cluster_id.clone();
        self.introduce(record).await?;
        let since = self.run_start_script(self.script().then("print_start")).await?;
        self.complete_join(&cluster_id, &self.own_url()?, since, record).await
    }

    /// Writes the node's record, after clearing any password that a restored snapshot has for its name.
    async fn introduce(&self, record: &Record) -> Result<(), Failure> {
        if self.step.desired.options.restore.is_some() {
            self.forget_password().await?;
        }
        self.driver.context.kubernetes.write_record(record).await
    }

    /// Returns the time from which the node's heartbeats count.
    async fn start_joining(&self, join: &JoinConfig, record: &Record) -> Result<Option<Timestamp>, Failure> {
        let founds = join.phase == Phase::Founding;
        let first_join = join_file((!founds).then_some(&join.url), record.taints.iter().map(ToString::to_string));
        self.note("starting K3s");
        let script = K3s::script_with_files(self)?
            .set("entering_marker", self.marker(&join.cluster_id, join.phase))
            .set("founds", founds.to_string())
            .set("token", &join.token)
            .set("agent_token", &join.agent_token)
            .set("first_join", first_join)
            .then(include_str!("../scripts/join.sh"));
        self.run_start_script(script).await
    }

    async fn complete_join(
        &self,
        cluster_id: &ClusterId,
        url: &str,
        since: Option<Timestamp>,
        record: &Record,
    ) -> Result<(), Failure> {
        self.until_healthy(since).await?;
        let script = K3s::script_with_files(self)?.set("join", join_file_for(url));
        self.finish_join(script.then(r#"guard; keep "$join_file" "$join""#), cluster_id, record).await
    }
}
