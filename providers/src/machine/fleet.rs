//! The machines that providers have listed, and the way to any machine.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use clusterplan_engine::types::connection::{Connection, Credentials, Place};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{Instance, MachineStatus, Site};
use clusterplan_engine::types::names::ClusterName;

use super::Registry;
use super::provider::{Listed, Provider, ProviderSession};
use crate::kubernetes::management::Management;
use crate::transport::ssh::{Link, Ssh};

pub(crate) struct Fleet {
    registry: Registry,
    cluster: ClusterName,
    ssh: Arc<Ssh>,
    management: Option<Arc<Management>>,
    sites: Mutex<HashMap<Site, (ProviderSession, Vec<Listed>)>>,
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.ssh.close();
    }
}

impl Fleet {
    pub fn new(registry: Registry, cluster: ClusterName, ssh: Arc<Ssh>, management: Option<Arc<Management>>) -> Self {
        Fleet { registry, cluster, ssh, management, sites: Mutex::default() }
    }

    /// Lists a site for the first time.
    pub async fn visit(&self, site: &Site, credentials: &Credentials) -> Result<Vec<MachineStatus>, Failure> {
        let host = site.host.as_ref().map(|host| (host.clone(), self.ssh.link(host, credentials, None)));
        crate::util::lock(&self.sites).insert(
            site.clone(),
            (ProviderSession { cluster: self.cluster.clone(), host, management: self.management.clone() }, Vec::new()),
        );
        self.list(site).await
    }

    pub async fn list(&self, site: &Site) -> Result<Vec<MachineStatus>, Failure> {
        let (provider, session) = self.provider_at(site)?;
        let listing = provider.observe(&session).await?;
        let existing = |listed: &Listed| MachineStatus {
            instance: Instance { site: site.clone(), name: listed.name.clone() },
            id: listed.id.clone(),
            state: listed.state,
            settings: listed.settings.clone(),
        };
        let found = listing.iter().map(existing).collect();
        crate::util::lock(&self.sites).insert(site.clone(), (session, listing));
        Ok(found)
    }

    pub fn provider_at(&self, site: &Site) -> Result<(Arc<dyn Provider>, ProviderSession), Failure> {
        let session = crate::util::lock(&self.sites).get(site).map(|(session, _)| session.clone());
        Ok((
            self.registry.get(&site.provider),
            session.ok_or_else(|| Failure::new("its provider was not asked; plan again"))?,
        ))
    }

    pub fn listed(&self, instance: &Instance) -> Option<Listed> {
        crate::util::lock(&self.sites)
            .get(&instance.site)?
            .1
            .iter()
            .find(|listed| listed.name == instance.name)
            .cloned()
    }

    pub fn all_listed(&self) -> Vec<Listed> {
        crate::util::lock(&self.sites).values().flat_map(|(_, listing)| listing.clone()).collect()
    }

    pub fn link(&self, connection: &Connection) -> Result<Arc<Link>, Failure> {
        match &connection.place {
            Place::Native(destination) => Ok(self.ssh.link(destination, &connection.credentials, None)),
            Place::Provided(instance) => {
                let login = self
                    .listed(instance)
                    .and_then(|listed| listed.login)
                    .ok_or_else(|| Failure::new("its provider gives no way to log in"))?;
                Ok(self.ssh.link(&login.0, &connection.credentials, Some(login.1)))
            }
        }
    }
}
