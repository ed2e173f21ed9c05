//! What every machine provider does.

use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use clusterplan_engine::backend::Step;
use clusterplan_engine::config::{Node, ProviderContext, SettingError};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::types::destination::Destination;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{Instance, MachineSettings, MachineSpec, State};
use clusterplan_engine::types::names::{ClusterName, Role, Zone};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;

use crate::kubernetes::management::Management;
use crate::transport::ssh::{Guest, Link};

#[async_trait]
pub(crate) trait Provider: Send + Sync {
    fn schema(&self) -> Option<serde_json::Value>;

    /// Fills in defaults. The settings fit the schema.
    fn machine_spec(
        &self,
        settings: MachineSettings,
        context: ProviderContext,
    ) -> Result<MachineSpec, Vec<SettingError>>;

    async fn observe(&self, at: &ProviderSession) -> Result<Vec<Listed>, Failure>;

    /// Fails if the machine that is to replace one could not be made, or the old one not deleted.
    async fn preflight_replacement(&self, _at: &ProviderSession, _order: &Order<'_>) -> Result<(), Failure> {
        Ok(())
    }

    /// For each order, why there would be no machine for it. The plan deletes the `deleted` ones.
    async fn shortages(
        &self,
        _at: &ProviderSession,
        _orders: &[Order<'_>],
        _deleted: &[&str],
        _desired: &Desired,
    ) -> Result<Vec<Option<String>>, Failure> {
        Ok(Vec::new())
    }

    /// Safe to repeat. Leaves the machine running.
    async fn create(&self, at: &ProviderSession, order: &Order<'_>, step: &Step<'_>) -> Result<(), Failure>;

    /// Notes that an unfinished machine has answered.
    async fn confirm(&self, _at: &ProviderSession, _name: &str) -> Result<(), Failure> {
        Ok(())
    }

    /// Gives the machine these settings, and leaves it running.
    async fn update(&self, at: &ProviderSession, order: &Order<'_>) -> Result<(), Failure>;

    /// Succeeds if the machine is absent.
    async fn delete(&self, at: &ProviderSession, name: &str, step: &Step<'_>) -> Result<(), Failure>;
}

/// For whom a provider works, and where.
#[derive(Clone)]
pub(crate) struct ProviderSession {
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
        let address = node.attachment.as_ref().and_then(|attachment| attachment.addresses.first().copied());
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

pub fn schema_of<Settings: JsonSchema>() -> serde_json::Value {
    let generator = SchemaSettings::draft07()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None))
        .into_generator();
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
