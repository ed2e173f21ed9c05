//! Founding the cluster, and joining it.

use std::sync::Arc;

use clusterplan_engine::names::{ClusterId, Role};
use clusterplan_engine::observed::{Phase, Record};
use clusterplan_engine::world::Failure;

use super::{Host, wait};
use crate::k3s::config::join_file;
use crate::k3s::control_plane::{Server, url_at};
use crate::k3s::token;
use crate::local::random_hex;

/// What a node needs to get in.
pub struct Ticket {
    pub cluster_id: ClusterId,
    pub phase: Phase,
    pub token: String,
    pub agent_token: String,
    /// The server that it is pointed at. A founder is pointed at itself once it is up: it starts
    /// from its data all the same, and without its data it fails instead of founding a second cluster.
    pub url: String,
}

pub fn random(bytes: usize) -> Result<String, Failure> {
    random_hex(bytes).map_err(|error| Failure::new(format!("cannot make a token: {error}")))
}

impl Host<'_> {
    pub async fn found(&self, record: &Record) -> Result<(), Failure> {
        let chosen = self
            .step
            .desired
            .cluster
            .token
            .as_ref()
            .map(|it| self.cluster.k3s.secrets.reveal(it).map_err(Failure::new));
        let begun = self.findings.machine.installation_of(&self.cluster.desired.cluster.name);
        let ticket = Ticket {
            cluster_id: begun.map_or(ClusterId::new(random(16)?), |installation| installation.cluster_id.clone()),
            phase: Phase::Founding,
            token: chosen.unwrap_or_else(|| random(32))? + "\n",
            agent_token: random(32)? + "\n",
            url: self.own_url()?,
        };
        self.enter(&ticket, record).await
    }

    pub async fn join(&self, record: &Record) -> Result<(), Failure> {
        let (server, url) = wait::until(self.step, "a healthy server to join through", || self.healthy_peer()).await?;
        let is_server = self.node.role == Role::Server;
        let ticket = Ticket {
            cluster_id: server.keys.cluster_id.clone(),
            phase: Phase::Joining,
            token: if is_server {
                server.keys.token.clone()
            } else {
                token::for_agents(&server.keys.agent_token) + "\n"
            },
            // A server takes all of this file for the password.
            agent_token: if is_server {
                format!("{}\n", token::password(&server.keys.agent_token))
            } else {
                String::new()
            },
            url,
        };
        // First, so that a join that is cut short can be found and undone from any clone.
        self.cluster.kubernetes.write_record(record).await?;
        self.enter(&ticket, record).await
    }

    /// Another server that is healthy, and its URL. One that stays in the file is best: it has the settings of now.
    pub(super) async fn healthy_peer(&self) -> Result<Option<(Arc<Server>, String)>, Failure> {
        let (members, _) = self.cluster.control_plane.members().await?;
        let mut peers = self.cluster.control_plane.servers();
        peers.retain(|peer| {
            peer.name != self.node.kube_name
                && members.iter().any(|it| it.healthy && it.voter && it.node.as_ref() == Some(&peer.name))
        });
        peers.sort_by_key(|peer| {
            !self.step.desired.with_role(Role::Server).any(|it| it.identity.kube_name == peer.name)
        });
        Ok(peers.into_iter().find_map(|peer| peer.address.map(url_at).map(|url| (peer, url))))
    }

    pub async fn enter(&self, ticket: &Ticket, record: &Record) -> Result<(), Failure> {
        let marker = |phase| self.marker(&ticket.cluster_id, phase);
        let founds = ticket.phase == Phase::Founding;
        let first_join = join_file((!founds).then_some(&ticket.url), record.taints.iter().map(ToString::to_string));
        self.note("starting K3s");
        let script = self
            .script_with_files()?
            .set("entering_marker", marker(ticket.phase))
            .set("founds", founds.to_string())
            .set("token", &ticket.token)
            .set("agent_token", &ticket.agent_token)
            .set("first_join", first_join)
            .then(include_str!("../scripts/enter.sh"));
        self.come_up(script).await?;

        self.cluster.kubernetes.dress(record, None).await?;
        self.cluster.kubernetes.write_record(record).await?;
        let script = self
            .script_with_files()?
            .set("join", join_file(Some(&ticket.url), std::iter::empty()))
            .set("protect", record.protect.to_string())
            .set("joined_marker", marker(Phase::Joined))
            .then(r#"guard; keep "$join_file" "$join"; mark_applied; mark_protection; put "$ours/marker.json" 600 "$joined_marker""#);
        self.run(script).await.map(drop)
    }
}
