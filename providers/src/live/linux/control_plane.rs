//! The servers through which we reach Kubernetes and etcd. None of them is special.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use clusterplan_engine::config::Cluster;
use clusterplan_engine::observed::{Member, MemberId};
use clusterplan_engine::types::destination::Hostname;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{HostKey, KubeName, ServerPart};

use super::findings::ServerKeys;
use crate::kubernetes::etcd::Etcd;
use crate::kubernetes::failover::Servers;
use crate::kubernetes::kubeconfig;
use crate::transport::ssh::Link;
use crate::transport::tunnel::{self, HttpClient, Protocol};

pub struct Server {
    number: usize,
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
        let reply = tokio::time::timeout(std::time::Duration::from_secs(10), self.api.get(url)).await;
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
    /// The one that failed last is last.
    servers: Mutex<Vec<Arc<Server>>>,
    added: AtomicUsize,
}

impl ControlPlane {
    /// For the requests alone. Each server's own `listener` says where they go.
    pub const URL: &str = "https://127.0.0.1:6443";

    pub fn new(node_of: fn(&str) -> Option<KubeName>, certifies_loopback: bool, alarm_cure: &'static str) -> Self {
        ControlPlane { node_of, certifies_loopback, alarm_cure, servers: Mutex::default(), added: AtomicUsize::new(0) }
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
        let url = format!("https://{}:2379", Hostname::from(local).bracketed());
        let etcd = keys
            .etcd
            .as_ref()
            .map(|identity| client(identity, Protocol::Http2))
            .transpose()?
            .map(|client| Etcd { client, url, alarm_cure: self.alarm_cure });
        let api = client(&keys.admin, Protocol::Http1)?;
        self.forget(&name);
        let number = self.added.fetch_add(1, Ordering::Relaxed);
        crate::util::lock(&self.servers).push(Arc::new(Server { number, host, name, address, link, keys, etcd, api }));
        Ok(())
    }

    pub fn route_to_api(&self, link: &Arc<Link>, keys: &ServerKeys) -> tunnel::Route {
        let name = if self.certifies_loopback { "127.0.0.1" } else { kubeconfig::UNIVERSAL_NAME };
        tunnel::Route::ThroughTo(Arc::clone(link), keys.listener, name)
    }

    pub fn forget(&self, name: &KubeName) {
        crate::util::lock(&self.servers).retain(|server| server.name != *name);
    }

    pub fn clear(&self) {
        crate::util::lock(&self.servers).clear();
    }

    pub fn servers(&self) -> Vec<Arc<Server>> {
        crate::util::lock(&self.servers).clone()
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

    /// etcd's members, and the server that told. An answer proves a quorum.
    pub async fn members(&self) -> Result<(Vec<Member>, Arc<Server>), Failure> {
        let none = if self.servers().is_empty() {
            "none of its servers has started yet"
        } else {
            "no server with etcd was found"
        };
        let mut failure = Failure::new(none);
        for server in self.servers() {
            if server.keys.only == Some(ServerPart::ControlPlane) {
                continue;
            }
            match server.members(self.node_of).await {
                Ok(members) => return Ok((members, server)),
                Err(error) => failure = error,
            }
            self.demote(server.number);
        }
        Err(failure)
    }
}

impl Servers for ControlPlane {
    fn url(&self) -> &'static str {
        Self::URL
    }

    fn clients(&self) -> Vec<(usize, HttpClient)> {
        self.api_servers().map(|server| (server.number, server.api.clone())).collect()
    }

    fn demote(&self, number: usize) {
        crate::util::lock(&self.servers).sort_by_key(|server| server.number == number);
    }
}
