//! What the cluster file needs of the machine providers.

use std::collections::HashMap;

use super::distribution::SettingError;
use crate::types::machine::{MachineSettings, MachineSpec, ProviderAccess, Site};
use crate::types::names::ProviderName;

/// The half of the machine providers that needs no machine.
pub trait Providers {
    /// The JSON Schema of a provider's settings. Absent if it cannot be asked.
    fn schema(&self, provider: &ProviderName) -> Option<serde_json::Value>;

    /// The keys of its table that say how to reach it. They are no settings of a machine.
    fn access_keys(&self, provider: &ProviderName) -> Vec<(String, AccessKey)>;

    /// Is given settings that fit the schema, with the access keys as they are written.
    fn machine_spec(
        &self,
        provider: &ProviderName,
        settings: MachineSettings,
        context: ProviderContext,
    ) -> Result<MachineSpec, Vec<SettingError>>;
}

/// What a provider may base its defaults on.
#[derive(Clone, Copy, Debug)]
pub struct ProviderContext {
    /// The cluster also has machines that this provider does not make.
    pub is_mixed: bool,
    pub on_tailnet: bool,
    /// The distribution's machines boot with their configuration, and take no login.
    pub boots_from_data: bool,
    /// Present if the settings are those of a pool with a `count`.
    pub count: Option<usize>,
}

/// What the value of an access key is.
#[derive(Clone, Copy, Debug)]
pub enum AccessKey {
    Text,
    /// A path, which stands for that file's text.
    File,
    Secret,
}

#[derive(Clone, Default)]
pub struct AccessBySite {
    pub(super) sites: HashMap<Site, ProviderAccess>,
    /// From `[defaults]`, for a site whose nodes have all left the file.
    pub(super) defaults: HashMap<ProviderName, ProviderAccess>,
}

impl AccessBySite {
    pub fn at(&self, site: &Site) -> ProviderAccess {
        self.sites.get(site).or(self.defaults.get(&site.provider)).cloned().unwrap_or_default()
    }
}
