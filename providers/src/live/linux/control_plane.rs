//! The servers through which we reach Kubernetes and etcd. None of them is special.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::config::Cluster;
use clusterplan_engine::observed::{Member, MemberId};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{HostKey, KubeName, ServerPart};

use super::findings::ServerKeys;
use crate::kubernetes::etcd::Etcd;
use crate::kubernetes::failover::{ServerList, Servers};
use crate::kubernetes::kubeconfig;
use crate::transport::ssh::Link;
use crate::transport::tunnel::{self, HttpClient, Protocol};
use crate::util::wait;

pub struct Server {
    pub host: HostKey,
    pub name: KubeName,
    pub address: Option<IpAddr>,
    pub link: Arc<Link>,
    pub keys: ServerKeys,
    /// Absent on SQLite.
    pub etcd: Option<Etcd>,
    api: HttpClient,
}

pub fn url_at(address: IpAddr, cluster: &Cluster) -> String {
    format!("https://{}", SocketAddr::new(address, cluster.api_port()))
}

fn etcd_url(address: IpAddr) -> String {
    format!("https://{}", SocketAddr::new(address, 2379))
}

impl Server {
    /// A server on SQLite counts as the only member, for as long as its API is ready.
    async fn members(&self, node_of: fn(&str) -> Option<KubeName>) -> Result<Vec<Member>, Failure> {
        if let Some(etcd) = &self.etcd {
            return etcd.members(node_of).await;
        }
        match self.is_api_ready().await {
            true => Ok(vec![Member {
                id: MemberId(0),
                node: Some(self.name.clone()),
                healthy: true,
                voter: true,
                address: None,
                leader: true,
            }]),
            false => Err(Failure::new("the API is not ready")),
        }
    }

    pub async fn is_api_ready(&self) -> bool {
        let Ok(url) = format!("{}/readyz", ControlPlane::URL).parse() else { return false };
        let reply = tokio::time::timeout(Duration::from_secs(10), self.api.get(url)).await;
        matches!(reply, Ok(Ok(response)) if response.status().is_success())
    }

    pub fn etcd(&self) -> Result<&Etcd, Failure> {
        self.etcd.as_ref().ok_or_else(|| Failure::new("the server is on SQLite"))
    }
}

pub struct ControlPlane {
    /// Gives the node in an etcd member's name.
    node_of: fn(&str) -> Option<KubeName>,
    certifies_loopback: bool,
    alarm_cure: &'static str,
    servers: ServerList<Arc<Server>>,
}

impl ControlPlane {
    /// The URL that requests name. Each server's own `listener` says where they really go.
    pub const URL: &str = "https://127.0.0.1:6443";

    pub fn new(node_of: fn(&str) -> Option<KubeName>, certifies_loopback: bool, alarm_cure: &'static str) -> Self {
        ControlPlane { node_of, certifies_loopback, alarm_cure, servers: ServerList::default() }
    }

    pub fn add(
        &self,
        host: HostKey,
        name: KubeName,
        address: Option<IpAddr>,
        link: Arc<Link>,
        keys: ServerKeys,
    ) -> Result<(), Failure> {
        let client = |identity, protocol| {
            let route = match protocol {
                Protocol::Http1 => self.route_to_api(&link, &keys),
                Protocol::Http2 => tunnel::Route::Through(Arc::clone(&link)),
            };
            tunnel::client(route, identity, protocol)
                .map_err(|error| Failure::new(format!("the certificates on {name} are unusable: {error}")))
        };
        // In an IPv6 cluster etcd does not listen at 127.0.0.1.
        let local = address.filter(IpAddr::is_ipv6).unwrap_or(std::net::Ipv4Addr::LOCALHOST.into());
        let etcd = keys
            .etcd
            .as_ref()
            .map(|identity| client(identity, Protocol::Http2))
            .transpose()?
            .map(|client| Etcd { client, url: etcd_url(local), alarm_cure: self.alarm_cure });
        let api = client(&keys.admin, Protocol::Http1)?;
        self.forget(&name);
        self.servers.add(Arc::new(Server { host, name, address, link, keys, etcd, api }));
        Ok(())
    }

    pub fn route_to_api(&self, link: &Arc<Link>, keys: &ServerKeys) -> tunnel::Route {
        let name = if self.certifies_loopback { "127.0.0.1" } else { kubeconfig::UNIVERSAL_NAME };
        tunnel::Route::ThroughTo(Arc::clone(link), keys.listener, name)
    }

    pub fn forget(&self, name: &KubeName) {
        self.servers.retain(|server| server.name != *name);
    }

    pub fn clear(&self) {
        self.servers.retain(|_| false);
    }

    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.servers.all()
    }

    pub fn api_servers(&self) -> impl Iterator<Item = Arc<Server>> {
        self.servers().into_iter().filter(|server| server.keys.serves_api())
    }

    /// The first whose API is ready, among those that `is_wanted` picks.
    pub async fn ready_api_server(&self, is_wanted: impl Fn(&Server) -> bool) -> Option<Arc<Server>> {
        for server in self.api_servers() {
            if is_wanted(&server) && server.is_api_ready().await {
                return Some(server);
            }
        }
        None
    }

    /// Has the server that is asked first open its connections to the members that are known already.
    pub fn connect_to_members(&self) {
        let members: Vec<_> = self.servers().into_iter().filter(|server| server.etcd.is_some()).collect();
        if let Some(etcd) = members.first().and_then(|first| first.etcd.as_ref()) {
            members
                .iter()
                .filter_map(|member| member.address)
                .for_each(|address| etcd.connect_early(etcd_url(address)));
        }
    }

    /// Outlasts an election, or a lone server's restart.
    pub async fn until_members(&self, step: &Step<'_>, limit: Duration) -> Result<Vec<Member>, Failure> {
        wait::within(limit, step, "etcd's members", || async { Ok(Some(self.members().await?.0)) }).await
    }

    /// etcd's members, and the server that told. An answer proves a quorum.
    pub async fn members(&self) -> Result<(Vec<Member>, Arc<Server>), Failure> {
        let none = if self.servers().is_empty() {
            "none of its servers has started yet"
        } else {
            "no server with etcd was found"
        };
        let mut failure = Failure::new(none);
        for (number, server) in self.servers.numbered() {
            if server.keys.only == Some(ServerPart::ControlPlane) {
                continue;
            }
            match server.members(self.node_of).await {
                Ok(members) => return Ok((members, server)),
                Err(error) => failure = error,
            }
            self.demote(number);
        }
        Err(failure)
    }
}

impl Servers for ControlPlane {
    fn url(&self) -> &'static str {
        Self::URL
    }

    fn clients(&self) -> Vec<(usize, HttpClient)> {
        let serving = self.servers.numbered().into_iter().filter(|(_, server)| server.keys.serves_api());
        serving.map(|(number, server)| (number, server.api.clone())).collect()
    }

    fn demote(&self, number: usize) {
        self.servers.demote(number);
    }
}
