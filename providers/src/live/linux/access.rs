//! Ways to the API for the user's own tools. They need only SSH, and no working API.

use std::collections::BTreeMap;

use clusterplan_engine::observed::{Machine, Seen};
use clusterplan_engine::types::destination::Hostname;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::HostKey;
use clusterplan_engine::types::requirement::HostRequirement;

use super::findings::ServerKeys;
use super::{LinuxDistribution, LinuxDriver, Visited};
use crate::kubernetes::kubeconfig::Kubeconfig;
use crate::live::access::Access;

impl<D: LinuxDistribution> LinuxDriver<D> {
    pub async fn access_through(&self, hosts: &BTreeMap<HostKey, Seen<Machine>>) -> Result<Access, Failure> {
        let mut found: Vec<_> = hosts.keys().filter_map(|host| Some((host, self.visited(host).ok()?))).collect();
        found
            .retain(|(_, server)| server.findings.machine.installation_of(&self.context.config.cluster.name).is_some());
        found.sort_by_key(|(_, server)| {
            (!self.runs_on(&server.findings.machine), server.findings.machine.firewall.is_some())
        });
        found.iter().try_for_each(|(host, _)| self.enlist(host))?;
        let Some((keys, server)) = found
            .into_iter()
            .find_map(|(_, server)| Some((server.findings.keys.clone().filter(ServerKeys::serves_api)?, server)))
        else {
            return Err(Access::lacking(hosts));
        };
        let cluster = &self.context.config.cluster;
        let (host, port, caveat) = match &cluster.endpoint {
            Some(endpoint) => (endpoint.host.clone(), endpoint.port, None),
            None if !keys.listener.ip().is_loopback() => (keys.listener.ip().into(), None, None),
            None => self.address_of(&server).await?,
        };
        let is_certified = cluster.endpoint.is_some()
            || server.findings.machine.addresses.iter().any(|&address| Hostname::from(address) == host);
        let is_guarded = server.findings.machine.firewall.is_some() && cluster.network.api_sources.is_empty();
        let url = format!("https://{}:{}", host.bracketed(), port.unwrap_or(keys.listener.port()));
        Ok(Access {
            certifies_loopback: D::CERTIFIES_LOOPBACK,
            kubeconfig: Kubeconfig { name: cluster.name.clone(), user: None, identity: keys.admin, url, is_certified },
            caveat: caveat.or(is_guarded.then_some(
                "The server's firewall admits only nodes to the API. Set `network.api_sources`, or use --tunnel.",
            )),
        })
    }

    async fn address_of(
        &self,
        server: &Visited<D::Details>,
    ) -> Result<(Hostname, Option<u16>, Option<&'static str>), Failure> {
        let as_ssh_has_it = server.link.hostname().await?.parse().map_err(Failure::new)?;
        let Some(instance) = server.node.as_ref().and_then(|node| node.connection.place.instance()) else {
            return Ok((as_ssh_has_it, None, None));
        };
        let is_on_tailnet = server.node.as_ref().is_some_and(|node| node.needs.contains(&HostRequirement::Tailnet));
        let own = server.findings.machine.addresses.first().copied().map(Hostname::from);
        Ok(match self.context.fleet.listed(instance).and_then(|listed| listed.api_port) {
            Some(port) if instance.site.host.is_none() => (as_ssh_has_it, Some(port), None),
            Some(_) if !is_on_tailnet => (
                own.unwrap_or(as_ssh_has_it),
                None,
                Some("The server is on a private network of another machine. Use --tunnel."),
            ),
            _ if server.link.is_tunnelled() => (own.unwrap_or(as_ssh_has_it), None, None),
            _ => (as_ssh_has_it, None, None),
        })
    }
}
