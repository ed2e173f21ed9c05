//! The steps of a join that every distribution takes.

use std::sync::Arc;

use clusterplan_engine::observed::{Generation, Phase, Record};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, Role};

use crate::linux::Script;
use crate::live::linux::control_plane::{Server, url_at};
use crate::live::linux::{LinuxDistribution, NodeSession};
use crate::local::random;

impl<D: LinuxDistribution> NodeSession<'_, D> {
    /// Another server that is healthy, and its URL. One that stays in the file is best: it has the settings of now.
    pub async fn healthy_peer(&self) -> Result<Option<(Arc<Server>, String)>, Failure> {
        let (members, _) = self.driver.control_plane.members().await?;
        let mut peers = self.driver.control_plane.servers();
        peers.retain(|peer| {
            peer.name != self.node.kube_name && members.iter().any(|member| member.is_healthy_voter_of(&peer.name))
        });
        peers.sort_by_key(|peer| {
            !self.step.desired.with_role(Role::Server).any(|server| server.identity.kube_name == peer.name)
        });
        // An agent learns of the API servers from one of them.
        if self.node.role == Role::Agent && peers.iter().any(|peer| !peer.keys.serves_api()) {
            peers.retain(|peer| peer.keys.serves_api());
            peers.extend(self.driver.control_plane.ready_api_server(|server| server.keys.only.is_some()).await);
        }
        let cluster = &self.step.desired.cluster;
        Ok(peers.into_iter().find_map(|peer| peer.address.map(|address| (peer, url_at(address, cluster)))))
    }

    /// The cluster's id: the one that an unfinished founding chose, or a new one.
    pub fn founding_id(&self) -> Result<ClusterId, Failure> {
        self.installation().map_or_else(|| random(16).map(ClusterId::new), |begun| Ok(begun.cluster_id.clone()))
    }

    /// The restore that the data of a server comes from, once it has joined.
    fn generation(&self) -> Option<Generation> {
        let peers = self.driver.control_plane.servers().into_iter().filter(|_| self.node.role == Role::Server);
        peers.filter_map(|peer| self.driver.visited(&peer.host).ok()?.findings.machine.generation).max()
    }

    /// Records a node that has come up. `script` knows its files, and has called `guard`.
    pub async fn finish_join(&self, script: Script, cluster_id: &ClusterId, record: &Record) -> Result<(), Failure> {
        self.driver.context.kubernetes.set_metadata(record, None).await?;
        self.driver.context.kubernetes.write_record(record).await?;
        let script = script
            .set("protect", record.protect.to_string())
            .set(
                "generation",
                self.generation().map(|latest| format!("{}\n", serde_json::json!(latest))).unwrap_or_default(),
            )
            .set("joined_marker", self.marker(cluster_id, Phase::Joined))
            .then(r#"[ -z "$generation" ] || put "$ours/generation.json" 600 "$generation""#);
        self.run(script.then(r#"mark_applied; mark_protection; put "$ours/marker.json" 600 "$joined_marker""#))
            .await
            .map(drop)
    }
}
