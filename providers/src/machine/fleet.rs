//! The machines that providers have listed, and the way to any machine.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use clusterplan_engine::config::{Config, Node};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::plan::{Action, Blocked, Kind, Plan};
use clusterplan_engine::types::connection::{Connection, Credentials, Place};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{Instance, MachineStatus, ProviderNotes, Site, State};
use clusterplan_engine::types::names::HostKey;

use super::Registry;
use super::provider::{Listed, Order, Provider, ProviderSession, SiteNotes};
use crate::kubernetes::management::Management;
use crate::local::Secrets;
use crate::transport::ssh::{Link, Ssh};

pub(crate) struct Fleet {
    registry: Registry,
    config: Arc<Config>,
    ssh: Arc<Ssh>,
    secrets: Arc<Secrets>,
    management: Option<Arc<Management>>,
    sites: Mutex<HashMap<Site, (ProviderSession, Vec<Listed>)>>,
}

fn deletions(plan: &Plan) -> Vec<&str> {
    let names = plan.operations.iter().filter_map(|operation| match &operation.action {
        Action::DeleteMachine { instance } => Some(instance.name.as_str()),
        _ => None,
    });
    names.collect()
}

fn creations<'a>(plan: &Plan, desired: &'a Desired) -> Vec<&'a Node> {
    let creations = plan.operations.iter().filter(|operation| operation.kind() == Kind::CreateMachine);
    creations.filter_map(|operation| desired.nodes.get(&operation.node.as_ref()?.name)).collect()
}

/// Each site's nodes by name, and the orders for their machines.
fn orders_by_site(mut nodes: Vec<&Node>) -> HashMap<&Site, (Vec<&Node>, Vec<Order<'_>>)> {
    nodes.sort_by_key(|node| &node.identity.name);
    let mut sites = HashMap::<_, (Vec<_>, Vec<_>)>::new();
    for node in nodes {
        if let Some((instance, spec)) = node.connection.place.instance().zip(node.machine_spec.as_ref()) {
            sites.entry(&instance.site).or_default().extend([(node, Order::new(node, instance, &spec.settings))]);
        }
    }
    sites
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.ssh.close();
    }
}

impl Fleet {
    pub fn new(
        registry: Registry,
        config: Arc<Config>,
        ssh: Arc<Ssh>,
        secrets: Arc<Secrets>,
        management: Option<Arc<Management>>,
    ) -> Self {
        Fleet { registry, config, ssh, secrets, management, sites: Mutex::default() }
    }

    /// Lists a site for the first time.
    pub async fn visit(&self, site: &Site, credentials: &Credentials) -> Result<Vec<MachineStatus>, Failure> {
        let host = site.host.as_ref().map(|host| (host.clone(), self.ssh.link(host, credentials, None)));
        let session = ProviderSession {
            cluster: self.config.cluster.name.clone(),
            api_port: self.config.cluster.api_port(),
            host,
            management: self.management.clone(),
            access: self.config.provider_access.at(site),
            secrets: Arc::clone(&self.secrets),
            ssh: Arc::clone(&self.ssh),
        };
        crate::util::lock(&self.sites).insert(site.clone(), (session, Vec::new()));
        self.list(site).await
    }

    pub async fn list(&self, site: &Site) -> Result<Vec<MachineStatus>, Failure> {
        let (provider, session) = self.provider_at(site)?;
        let listing = provider.observe(&session).await?;
        let status = |listed: &Listed| MachineStatus {
            instance: Instance { site: site.clone(), name: listed.name.clone() },
            id: listed.id.clone(),
            state: listed.state,
            settings: listed.settings.clone(),
            disks: listed.disks.clone(),
            hidden_by: listed.hidden_by.clone(),
            detail: listed.detail.clone(),
        };
        let found = listing.iter().map(status).collect();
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

    /// Whether only a new machine can have the node's settings.
    pub fn is_outdated(&self, node: &Node) -> bool {
        let present = node.connection.place.instance().and_then(|instance| self.listed(instance));
        let both = present.zip(node.machine_spec.as_ref());
        both.is_some_and(|(existing, wanted)| wanted.forces_replacement(&existing.settings).is_some())
    }

    /// The machine with this key, if it had never answered when it was last listed.
    pub fn unfinished(&self, host: &HostKey) -> Option<Instance> {
        crate::util::lock(&self.sites).iter().find_map(|(site, (_, listing))| {
            let unfinished = listing.iter().filter(|listed| listed.state == State::Unfinished);
            unfinished
                .map(|listed| Instance { site: site.clone(), name: listed.name.clone() })
                .find(|instance| instance.key() == *host)
        })
    }

    /// Asks each provider whether it could make and delete the machines that the plan asks it to.
    pub async fn shortages(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        let (deleted, mut shortages) = (deletions(plan), self.undeletable(plan).await);
        for (site, (nodes, orders)) in orders_by_site(creations(plan, desired)) {
            let ask = async {
                let (provider, session) = self.provider_at(site)?;
                provider.shortages(&session, &orders, &deleted, desired).await
            };
            let causes: Vec<_> = match ask.await {
                Ok(causes) => nodes.into_iter().map(|node| Some(node.identity.name.clone())).zip(causes).collect(),
                Err(failure) => vec![(None, Some(failure.cause))],
            };
            shortages.extend(
                causes.into_iter().filter_map(|(node, cause)| Some(Blocked { node, stack: None, cause: cause? })),
            );
        }
        shortages.sort_by(|one, other| one.node.cmp(&other.node));
        shortages.dedup_by(|one, other| (&one.node, &one.cause) == (&other.node, &other.cause));
        shortages
    }

    async fn undeletable(&self, plan: &Plan) -> Vec<Blocked> {
        let mut obstacles = Vec::new();
        for operation in &plan.operations {
            let Action::DeleteMachine { instance } = &operation.action else { continue };
            let ask = async {
                let (provider, session) = self.provider_at(&instance.site)?;
                provider.preflight_deletion(&session, &instance.name).await
            };
            let node = operation.node.as_ref().map(|node| node.name.clone());
            obstacles.extend(ask.await.err().map(|failure| Blocked { node, stack: None, cause: failure.cause }));
        }
        obstacles
    }

    /// Whether each of these nodes could have a machine, while all others keep theirs.
    pub async fn can_supply(&self, nodes: &[&Node], desired: &Desired) -> bool {
        for (site, (_, orders)) in orders_by_site(nodes.to_vec()) {
            let Ok((provider, session)) = self.provider_at(site) else { return false };
            let shortages = provider.shortages(&session, &orders, &[], desired).await;
            if !shortages.is_ok_and(|causes| causes.iter().all(Option::is_none)) {
                return false;
            }
        }
        true
    }

    fn providers(&self) -> Vec<(Site, Arc<dyn Provider>, ProviderSession)> {
        let sites = crate::util::lock(&self.sites);
        let used =
            sites.iter().map(|(site, (session, _))| (site.clone(), self.registry.get(&site.provider), session.clone()));
        used.collect()
    }

    pub async fn notes(&self, plan: &Plan, desired: &Desired) -> ProviderNotes {
        let (deleted, mut notes) = (deletions(plan), ProviderNotes::default());
        let mut wanted = orders_by_site(creations(plan, desired));
        for (site, provider, session) in self.providers() {
            let (nodes, orders) = wanted.remove(&site).unwrap_or_default();
            match provider.notes(&session, &orders, &deleted, desired).await {
                Ok(SiteNotes { overwrites, warnings }) => {
                    notes.overwrites.extend(nodes.iter().map(|node| node.host.clone()).zip(overwrites));
                    notes.warnings.extend(warnings);
                }
                Err(failure) => {
                    notes.warnings.push(format!("{} did not say which disks are at stake: {failure}", site.provider))
                }
            }
        }
        notes
    }

    pub async fn label(&self) -> Result<(), Failure> {
        for (_, provider, session) in self.providers() {
            provider.label(&session).await?;
        }
        Ok(())
    }

    /// A node that leaves and is still in the file is about to get a new machine. Its provider is asked first whether that can work.
    pub async fn preflight_replacement(&self, node: &Node) -> Result<(), Failure> {
        let made = node.connection.place.instance().filter(|instance| self.listed(instance).is_some());
        let Some((instance, machine_spec)) = made.zip(node.machine_spec.as_ref()) else { return Ok(()) };
        let (provider, session) = self.provider_at(&instance.site)?;
        provider.preflight_replacement(&session, &Order::new(node, instance, &machine_spec.settings)).await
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
