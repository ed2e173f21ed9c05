//! Marking a running node as ours, and taking the mark off. Neither touches a file that K3s reads.

use std::sync::Arc;

use clusterplan_engine::names::Role;
use clusterplan_engine::observed::{Phase, Record};
use clusterplan_engine::world::Failure;

use super::Host;
use crate::k3s::config::join_file;
use crate::k3s::{layout, token};

impl Host<'_> {
    /// Notes as applied the files that would say the same as those that the node runs with.
    pub async fn adopt(&self, record: &Record) -> Result<(), Failure> {
        let found = self.findings.found.as_ref().ok_or_else(|| Failure::new("the node is gone; plan again"))?;
        let cluster = self.cluster;
        let peers: Vec<_> = cluster.all_visited().into_iter().filter_map(|it| it.findings.found).collect();
        let config = found.as_config(&peers, &self.step.desired.cluster, self.declared()?, &cluster.k3s.secrets)?;

        let (token, agent_token, url) = match (self.node.role, &self.findings.keys) {
            (Role::Server, Some(keys)) => {
                let url = keys.etcd.is_some().then(|| self.own_url()).transpose()?;
                (token::password(&keys.token).to_owned(), token::password(&keys.agent_token).to_owned(), url)
            }
            (Role::Server, None) => return Err(Failure::new("the server has never started; start it first")),
            (Role::Agent, _) => {
                let (peer, url) = self.healthy_peer().await?.ok_or_else(|| Failure::new("no server is healthy"))?;
                (token::for_agents(&peer.keys.agent_token), String::new(), Some(found.server.clone().unwrap_or(url)))
            }
        };
        let script = self
            .script()
            .set("seen_stamp", &found.stamp)
            .set("config", config)
            .set("unit", layout::unit(self.node.role))
            .set("token", token)
            .set("agent_token", agent_token)
            .set("join", url.map_or("{}\n".into(), |url| join_file(Some(&url), std::iter::empty())))
            .set("protect", record.protect.to_string())
            .set("joined_marker", self.marker(&found.foreign.cluster_id, Phase::Joined));
        self.run(script.then(include_str!("../scripts/adopt.sh"))).await?;

        cluster.inspect(&self.target.host, Arc::clone(&self.link), self.declared().ok()).await?;
        cluster.enlist(&self.target.host)?;
        // What the file adds to the Node is for the next plan to show.
        let node = cluster.kubernetes.node(&self.node.kube_name).await?.unwrap_or_default();
        let mut record = record.clone();
        record.labels.retain(|key, value| node.labels.get(key) == Some(value));
        record.annotations.retain(|key, value| node.annotations.get(key) == Some(value));
        record.taints.retain(|taint| node.taints.contains(taint));
        cluster.kubernetes.write_record(&record).await
    }

    pub async fn release(&self) -> Result<(), Failure> {
        let remove = r#"[ -e "$ours/marker.json" ] || exit 0; guard
            for part in "$replaced" "$originals"; do
                [ -z "$(ls -A "$part" 2>/dev/null)" ] || { mkdir -p "$ours-originals" && cp -a "$part" "$ours-originals/"; }
            done
            find "$ours" -mindepth 1 -maxdepth 1 ! -name marker.json -exec rm -rf {} +; rm -rf "${ours:?}""#;
        self.run(self.script().then(remove)).await.map(drop)
    }
}
