//! The servers through which we reach Kubernetes, each at its own address.

use std::net::{IpAddr, SocketAddr};

use clusterplan_engine::types::failure::Failure;

use crate::kubernetes::failover::{self, ServerList};
use crate::transport::tunnel::{self, ClientIdentity, HttpClient, Protocol, Route};

#[derive(Default)]
pub struct Servers(ServerList<(SocketAddr, HttpClient)>);

impl Servers {
    pub fn add(&self, api: SocketAddr, admin: &ClientIdentity) -> Result<(), Failure> {
        let client = tunnel::client(Route::Direct(api), admin, Protocol::Http1)
            .map_err(|error| Failure::new(format!("the kubeconfig that Talos gave is unusable: {error}")))?;
        self.forget(api.ip());
        self.0.add((api, client));
        Ok(())
    }

    pub fn forget(&self, address: IpAddr) {
        self.0.retain(|(api, _)| api.ip() != address);
    }

    pub fn put_last(&self, address: IpAddr) {
        self.0.put_last(|(api, _)| api.ip() == address);
    }

    pub fn apis(&self) -> Vec<SocketAddr> {
        self.0.all().into_iter().map(|(api, _)| api).collect()
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        self.apis().iter().map(SocketAddr::ip).collect()
    }
}

impl failover::Servers for Servers {
    /// Every API server's certificate holds this name.
    fn url(&self) -> &'static str {
        "https://kubernetes"
    }

    fn clients(&self) -> Vec<(usize, HttpClient)> {
        self.0.numbered().into_iter().map(|(number, (_, client))| (number, client)).collect()
    }

    fn demote(&self, failed: usize) {
        self.0.demote(failed);
    }
}
