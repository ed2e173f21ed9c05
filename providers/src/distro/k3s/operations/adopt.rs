//! Marking a running K3s node as ours.

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;

use crate::distro::k3s::config::join_file_for;
use crate::distro::k3s::distribution::K3s;
use crate::distro::k3s::{layout, token};
use crate::linux::Script;
use crate::live::linux::NodeSession;

impl NodeSession<'_, K3s> {
    /// Notes as applied the files that would say the same as those that the node runs with.
    pub async fn adoption_script(&self) -> Result<Script, Failure> {
        let found = self.findings.details.found.as_ref().ok_or_else(|| Failure::new("the node is gone; plan again"))?;
        let driver = self.driver;
        let peers: Vec<_> = driver.all_visited().into_iter().filter_map(|host| host.findings.details.found).collect();
        let config = found.as_config(&peers, &self.step.desired.cluster, self.declared()?, &driver.context.secrets)?;

        let (token, agent_token, url) =
            match (self.node.role, self.findings.keys.as_ref().zip(self.findings.details.tokens.as_ref())) {
                (Role::Server, Some((keys, tokens))) => {
                    let url = keys.etcd.is_some().then(|| self.own_url()).transpose()?;
                    let url = url.or(found.server.clone().filter(|_| !self.node.runs_etcd()));
                    (token::password(&tokens.server).to_owned(), token::password(&tokens.agent).to_owned(), url)
                }
                (Role::Server, None) => return Err(Failure::new("the server has never started; start it first")),
                (Role::Agent, _) => {
                    let (peer, url) = self.healthy_peer().await?.ok_or_else(|| Failure::new("no server is healthy"))?;
                    (
                        token::for_agents(&driver.tokens_of(&peer)?.agent),
                        String::new(),
                        Some(found.server.clone().unwrap_or(url)),
                    )
                }
            };
        let script = self
            .script()
            .set("seen_stamp", &found.stamp)
            .set("config", config)
            .set("unit", layout::unit(self.node.role))
            .set("token", token)
            .set("agent_token", agent_token)
            .set("join", url.map_or("{}\n".into(), |url| join_file_for(&url)));
        Ok(script.then(include_str!("../scripts/adopt.sh")))
    }
}
