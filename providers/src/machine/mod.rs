//! Machine providers. Each makes machines exist and says how to log in to them; a plugin is one like any other.

pub(crate) mod fleet;
mod lima;
mod metal3;
mod plugin;
pub(crate) mod process;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use clusterplan_engine::desired::{Desired, Node};
use clusterplan_engine::names::{ClusterName, ProviderName, Role, Zone};
use clusterplan_engine::provision::{Instance, MachineSettings, Provision, State};
use clusterplan_engine::reach::Destination;
use clusterplan_engine::resolve::{Circumstances, Providers, SettingError};
use clusterplan_engine::world::{Failure, Step};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;

use crate::kubernetes::management::Management;
use crate::ssh::{Guest, Link};

type BuiltIn = (&'static str, fn() -> Arc<dyn Provider>);
const BUILT_IN: [BuiltIn; 2] =
    [("lima", || Arc::new(lima::Lima::default())), ("metal3", || Arc::new(metal3::Metal3::default()))];

#[async_trait]
pub(crate) trait Provider: Send + Sync {
    fn schema(&self) -> Option<serde_json::Value>;

    /// Fills in defaults. The settings fit the schema.
    fn provision(
        &self,
        settings: MachineSettings,
        circumstances: Circumstances,
    ) -> Result<Provision, Vec<SettingError>>;

    async fn observe(&self, at: &Venue) -> Result<Vec<Listed>, Failure>;

    /// Fails if the machine that is to replace one could not be made, or the old one not deleted.
    async fn vet_replacement(&self, _at: &Venue, _order: &Order<'_>) -> Result<(), Failure> {
        Ok(())
    }

    /// For each order, why there would be no machine for it. The plan deletes the `deleted` ones.
    async fn shortages(
        &self,
        _at: &Venue,
        _orders: &[Order<'_>],
        _deleted: &[&str],
        _desired: &Desired,
    ) -> Result<Vec<Option<String>>, Failure> {
        Ok(Vec::new())
    }

    /// Safe to repeat. Leaves the machine running.
    async fn create(&self, at: &Venue, order: &Order<'_>, step: &Step<'_>) -> Result<(), Failure>;

    /// Notes that an unfinished machine has answered.
    async fn confirm(&self, _at: &Venue, _name: &str) -> Result<(), Failure> {
        Ok(())
    }

    /// Gives the machine these settings, and leaves it running.
    async fn update(&self, at: &Venue, order: &Order<'_>) -> Result<(), Failure>;

    /// Succeeds if the machine is absent.
    async fn delete(&self, at: &Venue, name: &str, step: &Step<'_>) -> Result<(), Failure>;
}

/// For whom a provider works, and where.
#[derive(Clone)]
pub(crate) struct Venue {
    pub cluster: ClusterName,
    /// Absent for this machine.
    pub host: Option<(Destination, Arc<Link>)>,
    pub management: Option<Arc<Management>>,
}

pub(crate) struct Order<'a> {
    pub name: &'a str,
    pub role: Role,
    pub zone: Option<&'a Zone>,
    pub settings: &'a MachineSettings,
    /// The one that the file declares.
    pub address: Option<IpAddr>,
    /// For a provider that takes any. It holds secrets.
    pub boot_data: Option<&'a str>,
}

impl<'a> Order<'a> {
    pub fn new(node: &'a Node, instance: &'a Instance, settings: &'a MachineSettings) -> Self {
        let address = node.attachment.as_ref().and_then(|it| it.addresses.first().copied());
        Order {
            name: &instance.name,
            role: node.identity.role,
            zone: node.zone.as_ref(),
            settings,
            address,
            boot_data: None,
        }
    }
}

fn schema_of<Settings: JsonSchema>() -> serde_json::Value {
    let generator =
        SchemaSettings::draft07().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None)).into_generator();
    generator.into_root_schema_for::<Settings>().to_value()
}

#[derive(Clone)]
pub(crate) struct Listed {
    pub name: String,
    pub id: Option<String>,
    pub state: State,
    pub settings: MachineSettings,
    /// Present while it runs.
    pub login: Option<(Destination, Guest)>,
    /// A port on its site's loopback that leads to its Kubernetes API.
    pub api_port: Option<u16>,
    /// Where a machine without a login is reached.
    pub address: Option<IpAddr>,
}

/// The providers by name.
pub struct Registry {
    may_run_plugins: bool,
    known: Mutex<HashMap<ProviderName, Arc<dyn Provider>>>,
}

impl Registry {
    /// Offline, a plugin's settings are taken as they are written.
    pub fn new(may_run_plugins: bool) -> Self {
        Registry { may_run_plugins, known: Mutex::default() }
    }

    pub fn built_in_schemas() -> Vec<(&'static str, serde_json::Value)> {
        BUILT_IN.iter().filter_map(|(name, make)| Some((*name, make().schema()?))).collect()
    }

    pub(crate) fn get(&self, name: &ProviderName) -> Arc<dyn Provider> {
        let make = || match BUILT_IN.iter().find(|(known, _)| *known == name.as_str()) {
            Some((_, make)) => make(),
            None => Arc::new(plugin::Plugin::new(name, self.may_run_plugins)),
        };
        Arc::clone(crate::lock(&self.known).entry(name.clone()).or_insert_with(make))
    }
}

impl Providers for Registry {
    fn schema(&self, provider: &ProviderName) -> Option<serde_json::Value> {
        self.get(provider).schema()
    }

    fn provision(
        &self,
        provider: &ProviderName,
        settings: MachineSettings,
        circumstances: Circumstances,
    ) -> Result<Provision, Vec<SettingError>> {
        self.get(provider).provision(settings, circumstances)
    }
}
