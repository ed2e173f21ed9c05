//! The servers through which we reach Kubernetes, each at its own address.

use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use clusterplan_engine::types::failure::Failure;

use crate::kubernetes::failover;
use crate::transport::tunnel::{self, ClientIdentity, HttpClient, Protocol, Route};

#[derive(Default)]
pub struct Servers {
    /// The one that failed last is last.
    all: Mutex<Vec<(usize, SocketAddr, HttpClient)>>,
    added: AtomicUsize,
}

impl Servers {
    pub fn add(&self, api: SocketAddr, admin: &ClientIdentity) -> Result<(), Failure> {
        let client = tunnel::client(Route::Direct(api), admin, Protocol::Http1)
            .map_err(|error| Failure::new(format!("the kubeconfig that Talos gave is unusable: {error}")))?;
        self.forget(api.ip());
        crate::util::lock(&self.all).push((self.added.fetch_add(1, Ordering::Relaxed), api, client));
        Ok(())
    }

    pub fn forget(&self, address: IpAddr) {
        crate::util::lock(&self.all).retain(|(_, api, _)| api.ip() != address);
    }

    pub fn put_last(&self, address: IpAddr) {
        crate::util::lock(&self.all).sort_by_key(|(_, api, _)| api.ip() == address);
    }

    pub fn apis(&self) -> Vec<SocketAddr> {
        crate::util::lock(&self.all).iter().map(|(_, api, _)| *api).collect()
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
        crate::util::lock(&self.all).iter().map(|(number, _, client)| (*number, client.clone())).collect()
    }

    fn demote(&self, failed: usize) {
        crate::util::lock(&self.all).sort_by_key(|(number, ..)| *number == failed);
    }
}
