//! The machines that providers have listed, and the way to any machine.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use clusterplan_engine::names::ClusterName;
use clusterplan_engine::provision::{Existing, Instance, Site};
use clusterplan_engine::reach::{Credentials, Place, Reach};
use clusterplan_engine::world::Failure;

use super::{Listed, Provider, Registry, Venue};
use crate::kubernetes::management::Management;
use crate::ssh::{Link, Ssh};

pub(crate) struct Fleet {
    registry: Registry,
    cluster: ClusterName,
    ssh: Arc<Ssh>,
    management: Option<Arc<Management>>,
    sites: Mutex<HashMap<Site, (Venue, Vec<Listed>)>>,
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
    pub async fn visit(&self, site: &Site, credentials: &Credentials) -> Result<Vec<Existing>, Failure> {
        let host = site.host.as_ref().map(|host| (host.clone(), self.ssh.link(host, credentials, None)));
        crate::lock(&self.sites).insert(
            site.clone(),
            (Venue { cluster: self.cluster.clone(), host, management: self.management.clone() }, Vec::new()),
        );
        self.list(site).await
    }

    pub async fn list(&self, site: &Site) -> Result<Vec<Existing>, Failure> {
        let (provider, venue) = self.provider_at(site)?;
        let listing = provider.observe(&venue).await?;
        let existing = |it: &Listed| Existing {
            instance: Instance { site: site.clone(), name: it.name.clone() },
            id: it.id.clone(),
            state: it.state,
            settings: it.settings.clone(),
        };
        let found = listing.iter().map(existing).collect();
        crate::lock(&self.sites).insert(site.clone(), (venue, listing));
        Ok(found)
    }

    pub fn provider_at(&self, site: &Site) -> Result<(Arc<dyn Provider>, Venue), Failure> {
        let venue = crate::lock(&self.sites).get(site).map(|(venue, _)| venue.clone());
        Ok((
            self.registry.get(&site.provider),
            venue.ok_or_else(|| Failure::new("its provider was not asked; plan again"))?,
        ))
    }

    pub fn listed(&self, instance: &Instance) -> Option<Listed> {
        crate::lock(&self.sites).get(&instance.site)?.1.iter().find(|it| it.name == instance.name).cloned()
    }

    pub fn all_listed(&self) -> Vec<Listed> {
        crate::lock(&self.sites).values().flat_map(|(_, listing)| listing.clone()).collect()
    }

    pub fn link(&self, reach: &Reach) -> Result<Arc<Link>, Failure> {
        match &reach.place {
            Place::Native(destination) => Ok(self.ssh.link(destination, &reach.credentials, None)),
            Place::Provided(instance) => {
                let login = self
                    .listed(instance)
                    .and_then(|it| it.login)
                    .ok_or_else(|| Failure::new("its provider gives no way to log in"))?;
                Ok(self.ssh.link(&login.0, &reach.credentials, Some(login.1)))
            }
        }
    }
}
