//! What every machine provider does.

use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use clusterplan_engine::backend::Step;
use clusterplan_engine::config::{AccessKey, Node, ProviderContext, SettingError};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::types::connection::Credentials;
use clusterplan_engine::types::destination::Destination;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::machine::{
    Instance, MachineDetail, MachineSettings, MachineSpec, ProviderAccess, State,
};
use clusterplan_engine::types::names::{ClusterName, Role, Zone};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;

use crate::kubernetes::management::Management;
use crate::linux::Script;
use crate::local::Secrets;
use crate::transport::ssh::{Guest, Input, Link, Ssh};
use crate::util::process;

#[derive(Default)]
pub(crate) struct SiteNotes {
    /// For each order, the disks of which it would overwrite one.
    pub overwrites: Vec<Vec<String>>,
    pub warnings: Vec<String>,
}

#[async_trait]
pub(crate) trait Provider: Send + Sync {
    fn schema(&self) -> Option<serde_json::Value>;

    /// The keys of its table that reach [`ProviderSession::access`], and no machine's settings.
    fn access_keys(&self) -> Vec<(String, AccessKey)> {
        Vec::new()
    }

    /// Fills in defaults. The settings fit the schema, and still hold the access keys as they are written.
    fn machine_spec(
        &self,
        settings: MachineSettings,
        context: ProviderContext,
    ) -> Result<MachineSpec, Vec<SettingError>>;

    async fn observe(&self, at: &ProviderSession) -> Result<Vec<Listed>, Failure>;

    /// Fails if the machine could not be deleted.
    async fn preflight_deletion(&self, _at: &ProviderSession, _name: &str) -> Result<(), Failure> {
        Ok(())
    }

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

    /// What a reviewer should know of these orders. The plan deletes the `deleted` machines.
    async fn notes(
        &self,
        _at: &ProviderSession,
        _orders: &[Order<'_>],
        _deleted: &[&str],
        _desired: &Desired,
    ) -> Result<SiteNotes, Failure> {
        Ok(SiteNotes::default())
    }

    /// Labels what an earlier release kept for its machines without labels.
    async fn label(&self, _at: &ProviderSession) -> Result<(), Failure> {
        Ok(())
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
    pub api_port: u16,
    /// Absent for this machine.
    pub host: Option<(Destination, Arc<Link>)>,
    pub management: Option<Arc<Management>>,
    pub access: ProviderAccess,
    pub secrets: Arc<Secrets>,
    pub ssh: Arc<Ssh>,
}

impl ProviderSession {
    /// Runs a script that drives `program` on the site's host, without sudo. Returns what it printed.
    pub async fn run_as_user(&self, program: &str, script: Script) -> Result<String, Failure> {
        // The braces make the shell read all of the script before any command can read its input.
        let (text, time_limit) = (format!("{{\n{}\n}} </dev/null\n", script.text()), script.time_limit);
        Script::conclude(match &self.host {
            Some((_, link)) => link.run_as_user(Input { script: &text, upload: None, time_limit }).await?,
            None => process::run("sh", &text, time_limit).await.map_err(|cause| format!("{program} {cause}"))?,
        })
    }

    /// The value of an access key that is a secret. From then on it is masked in all that is printed.
    pub fn secret(&self, key: &str) -> Result<String, Failure> {
        let secret = self.access.secrets.get(key).ok_or_else(|| {
            ErrorCode::InvalidInput.because(format!(
                "the file has no `{key}` for its provider; keep that in [defaults] until the machine is gone"
            ))
        })?;
        self.secrets.reveal(secret).map_err(|cause| ErrorCode::InvalidInput.because(format!("`{key}`: {cause}")))
    }
}

pub(crate) struct Order<'a> {
    pub name: &'a str,
    pub role: Role,
    pub zone: Option<&'a Zone>,
    pub settings: &'a MachineSettings,
    /// What the operator will log in with. Absent for a machine that takes no login.
    pub credentials: Option<&'a Credentials>,
    /// The one that the file declares.
    pub address: Option<IpAddr>,
    /// For a provider that takes any. It holds secrets.
    pub boot_data: Option<&'a str>,
    /// The disk that the file expects the system on.
    pub disk: Option<&'a str>,
}

impl<'a> Order<'a> {
    pub fn new(node: &'a Node, instance: &'a Instance, settings: &'a MachineSettings) -> Self {
        let address = node.attachment.as_ref().and_then(|attachment| attachment.addresses.first().copied());
        Order {
            name: &instance.name,
            role: node.identity.role,
            zone: node.zone.as_ref(),
            settings,
            credentials: (!node.joins_at_boot()).then_some(&node.connection.credentials),
            address,
            boot_data: None,
            disk: node.talos.disk.as_deref(),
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
    /// Those that are deleted with it.
    pub disks: Vec<String>,
    /// Why it cannot be looked at, for one that may be ours.
    pub hidden_by: Option<String>,
    pub detail: MachineDetail,
}

impl Listed {
    /// A machine that only takes up a name.
    pub fn foreign(name: &str) -> Self {
        Listed {
            name: name.to_owned(),
            id: None,
            state: State::Foreign,
            settings: MachineSettings::new(),
            login: None,
            api_port: None,
            address: None,
            disks: Vec::new(),
            hidden_by: None,
            detail: Default::default(),
        }
    }
}
