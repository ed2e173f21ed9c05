//! Ways to the API for the user's own tools. They need only SSH, and no working API.

use clusterplan_engine::observe::observe_servers;

use clusterplan_engine::reach::Host;
use clusterplan_engine::world::Failure;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::net::TcpListener;

use super::cluster::Visited;
use super::{API_PORT, LiveCluster};
use crate::kubernetes::kubeconfig::Kubeconfig;
use crate::kubernetes::{Access, Entrance, Kubernetes};

#[async_trait::async_trait]
impl Entrance for LiveCluster {
    fn api(&self) -> &Kubernetes {
        &self.kubernetes_now
    }

    async fn access(&self) -> Result<Access, Failure> {
        let hosts = observe_servers(self, &self.desired).await;
        let mut found: Vec<_> = hosts.keys().filter_map(|host| Some((host, self.visited(host).ok()?))).collect();
        found.retain(|(_, it)| it.findings.machine.installation_of(&self.desired.cluster.name).is_some());
        found.sort_by_key(|(_, it)| (!self.runs_on(&it.findings.machine), it.findings.machine.firewall.is_some()));
        found.iter().try_for_each(|(host, _)| self.enlist(host))?;
        let Some((keys, server)) = found.into_iter().find_map(|(_, it)| Some((it.findings.keys.clone()?, it))) else {
            return Err(Access::lacking(&hosts));
        };
        let cluster = &self.desired.cluster;
        let (host, port, caveat) = match &cluster.endpoint {
            Some(endpoint) => (endpoint.host.clone(), endpoint.port, None),
            None => self.address_of(&server).await?,
        };
        let is_certified =
            cluster.endpoint.is_some() || server.findings.machine.addresses.iter().any(|&it| Host::from(it) == host);
        let is_guarded = server.findings.machine.firewall.is_some() && cluster.network.api_sources.is_empty();
        let url = format!("https://{}:{}", host.bracketed(), port.unwrap_or(API_PORT));
        Ok(Access {
            kubeconfig: Kubeconfig { name: cluster.name.clone(), user: None, identity: keys.admin, url, is_certified },
            caveat: caveat.or(is_guarded.then_some(
                "The server's firewall admits only nodes to the API. Set `network.api_sources`, or use --tunnel.",
            )),
        })
    }
}

impl LiveCluster {
    async fn address_of(&self, server: &Visited) -> Result<(Host, Option<u16>, Option<&'static str>), Failure> {
        let as_ssh_has_it = server.link.hostname().await?.parse().map_err(Failure::new)?;
        let Some(instance) = server.node.as_ref().and_then(|node| node.reach.place.instance()) else {
            return Ok((as_ssh_has_it, None, None));
        };
        let is_on_tailnet =
            server.node.as_ref().is_some_and(|node| node.needs.contains(&clusterplan_engine::need::Need::Tailnet));
        let own = server.findings.machine.addresses.first().copied().map(Host::from);
        Ok(match self.fleet.listed(instance).and_then(|it| it.api_port) {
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

    /// Carries connections to the API until the listener fails. Follows [`access`](Entrance::access), or an observation.
    pub async fn serve(&self, listener: &TcpListener, complain: &(dyn Fn(Failure) + Sync)) -> std::io::Error {
        let mut relays = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((client, _)) => relays.push(self.relay(client)),
                    Err(error) => return error,
                },
                Some(relayed) = relays.next() => relayed.unwrap_or_else(complain),
            }
        }
    }

    /// Goes through the first server that takes the connection.
    async fn relay(&self, mut client: tokio::net::TcpStream) -> Result<(), Failure> {
        let mut failure = Failure::new("no server is known");
        for server in self.control_plane.servers() {
            match server.link.forward("127.0.0.1", API_PORT).await {
                // Either side may hang up at any time, and that is no fault.
                Ok(mut api) => return tokio::io::copy_bidirectional(&mut client, &mut api).await.map(drop).or(Ok(())),
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }
}
