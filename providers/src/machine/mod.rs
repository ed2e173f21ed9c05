//! Machine providers. Each makes machines exist and says how to log in to them; a plugin is one like any other.

pub(crate) mod fleet;
mod libvirt;
mod lima;
mod metal3;
mod plugin;
pub(crate) mod provider;
mod proxmox;
pub mod vm;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use clusterplan_engine::config::{AccessKey, ProviderContext, Providers, SettingError};
use clusterplan_engine::types::machine::{MachineSettings, MachineSpec};
use clusterplan_engine::types::names::ProviderName;

use self::provider::Provider;

type BuiltIn = (&'static str, fn() -> Arc<dyn Provider>);
const BUILT_IN: &[BuiltIn] = &[
    // In the order of their names.
    ("libvirt", || Arc::new(libvirt::Libvirt)),
    ("lima", || Arc::new(lima::Lima::default())),
    ("metal3", || Arc::new(metal3::Metal3::default())),
    ("proxmox", || Arc::new(proxmox::Proxmox::default())),
];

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
        Arc::clone(crate::util::lock(&self.known).entry(name.clone()).or_insert_with(make))
    }
}

impl Providers for Registry {
    fn schema(&self, provider: &ProviderName) -> Option<serde_json::Value> {
        self.get(provider).schema()
    }

    fn access_keys(&self, provider: &ProviderName) -> Vec<(String, AccessKey)> {
        self.get(provider).access_keys()
    }

    fn machine_spec(
        &self,
        provider: &ProviderName,
        settings: MachineSettings,
        context: ProviderContext,
    ) -> Result<MachineSpec, Vec<SettingError>> {
        self.get(provider).machine_spec(settings, context)
    }
}
