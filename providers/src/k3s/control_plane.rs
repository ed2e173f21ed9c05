//! The servers through which we reach Kubernetes and etcd. None of them is special.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use clusterplan_engine::names::KubeName;
use clusterplan_engine::observed::{Member, MemberId};
use clusterplan_engine::reach::Host;
use clusterplan_engine::world::Failure;

use super::API_PORT;
use super::probe::ServerKeys;
use crate::etcd::Etcd;
use crate::kubernetes::failover::Servers;
use crate::ssh::Link;
use crate::tunnel::{self, HttpClient, Protocol};

pub struct Server {
    number: usize,
    pub name: KubeName,
    pub address: Option<IpAddr>,
    pub link: Arc<Link>,
    pub keys: ServerKeys,
    /// Absent on SQLite.
    pub etcd: Option<Etcd>,
    api: HttpClient,
}

pub fn url_at(address: IpAddr) -> String {
    format!("https://{}:{API_PORT}", Host::from(address).bracketed())
}

/// K3s names a member `NODE-` and eight hex digits.
fn node_of(member: &str) -> Option<KubeName> {
    member.rsplit_once('-')?.0.parse().ok()
}

impl Server {
    /// A server on SQLite counts as the only member, for as long as its API is ready.
    async fn members(&self) -> Result<Vec<Member>, Failure> {
        if let Some(etcd) = &self.etcd {
            return etcd.members(node_of).await;
        }
        let url = format!("{}/readyz", ControlPlane::URL).parse().map_err(|_| Failure::new("the API has no URL"))?;
        match tokio::time::timeout(std::time::Duration::from_secs(10), self.api.get(url)).await {
            Ok(Ok(response)) if response.status().is_success() => Ok(vec![Member {
                id: MemberId(0),
                node: Some(self.name.clone()),
                healthy: true,
                voter: true,
                leader: true,
            }]),
            _ => Err(Failure::new("the API is not ready")),
        }
    }

    pub fn etcd(&self) -> Result<&Etcd, Failure> {
        self.etcd.as_ref().ok_or_else(|| Failure::new("the server is on SQLite"))
    }
}

#[derive(Default)]
pub struct ControlPlane {
    /// The one that failed last is last.
    servers: Mutex<Vec<Arc<Server>>>,
    added: AtomicUsize,
}

impl ControlPlane {
    pub fn add(
        &self,
        name: KubeName,
        address: Option<IpAddr>,
        link: Arc<Link>,
        keys: ServerKeys,
    ) -> Result<(), Failure> {
        let client = |identity, protocol| {
            tunnel::client(tunnel::Route::Through(Arc::clone(&link)), identity, protocol)
                .map_err(|error| Failure::new(format!("the certificates on {name} are unusable: {error}")))
        };
        // In an IPv6 cluster etcd does not listen at 127.0.0.1.
        let local = address.filter(IpAddr::is_ipv6).unwrap_or(std::net::Ipv4Addr::LOCALHOST.into());
        let url = format!("https://{}:2379", Host::from(local).bracketed());
        let etcd =
            keys.etcd.as_ref().map(|it| client(it, Protocol::Http2)).transpose()?.map(|client| Etcd { client, url });
        let api = client(&keys.admin, Protocol::Http1)?;
        self.forget(&name);
        let number = self.added.fetch_add(1, Ordering::Relaxed);
        crate::lock(&self.servers).push(Arc::new(Server { number, name, address, link, keys, etcd, api }));
        Ok(())
    }

    pub fn forget(&self, name: &KubeName) {
        crate::lock(&self.servers).retain(|server| server.name != *name);
    }

    pub fn clear(&self) {
        crate::lock(&self.servers).clear();
    }

    pub fn servers(&self) -> Vec<Arc<Server>> {
        crate::lock(&self.servers).clone()
    }

    /// etcd's members, and the server that told. An answer proves a quorum.
    pub async fn members(&self) -> Result<(Vec<Member>, Arc<Server>), Failure> {
        let mut failure = Failure::new("none of its servers has started yet");
        for server in self.servers() {
            match server.members().await {
                Ok(members) => return Ok((members, server)),
                Err(error) => failure = error,
            }
            self.demote(server.number);
        }
        Err(failure)
    }
}

impl Servers for ControlPlane {
    const URL: &str = "https://127.0.0.1:6443";

    fn clients(&self) -> Vec<(usize, HttpClient)> {
        self.servers().iter().map(|server| (server.number, server.api.clone())).collect()
    }

    fn demote(&self, number: usize) {
        crate::lock(&self.servers).sort_by_key(|server| server.number == number);
    }
}
