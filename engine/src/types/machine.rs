//! Machines that a provider makes, as far as the planner knows of them. It never asks which provider.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::destination::Destination;
use super::names::{HostKey, ProviderName};

/// A provider, on one physical machine.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    pub provider: ProviderName,
    /// Absent for the operator's own machine.
    pub host: Option<Destination>,
}

impl Site {
    pub fn key(&self) -> String {
        self.host.as_ref().map_or("this machine".into(), |host| host.key().to_string())
    }
}

/// One machine at a site.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Instance {
    pub site: Site,
    pub name: String,
}

impl Instance {
    pub fn key(&self) -> HostKey {
        let place = self.site.host.as_ref().map(|host| format!("@{}", host.key())).unwrap_or_default();
        HostKey::new(format!("{}:{}{place}", self.site.provider, self.name))
    }
}

/// They hold no secret: they are shown in plans.
pub type MachineSettings = Map<String, Value>;

/// The machine that a node asks its provider for.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct MachineSpec {
    pub settings: MachineSettings,
    /// Keys that only a new machine can change.
    pub replace: Vec<String>,
    /// Keys that not even a new machine can change, because it could not reach the others.
    pub fixed: Vec<String>,
    /// Keys whose number may only rise.
    pub grow: Vec<String>,
    /// The interface on which machines reach each other, if not that of the default route.
    pub interface: Option<String>,
    /// Set if only machines on this network of this site can reach it.
    pub private_network: Option<String>,
    /// Whether all the machines of a site run on one physical machine.
    pub shares_hardware: bool,
    /// Keys that matter only when a machine is made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub initial: Vec<String>,
    /// The machine boots with the distribution's configuration, and has no login.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub takes_boot_data: bool,
    /// There may be no spare machine, so no plan counts on one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_scarce: bool,
}

impl MachineSpec {
    pub fn differs_from(&self, present: &MachineSettings) -> bool {
        let mut keys = self.settings.keys().chain(present.keys());
        keys.any(|key| !self.initial.contains(key) && self.settings.get(key) != present.get(key))
    }

    /// The first key that would take a new machine to change.
    pub fn forces_replacement(&self, present: &MachineSettings) -> Option<&str> {
        self.replace.iter().map(String::as_str).find(|key| self.settings.get(*key) != present.get(*key))
    }

    /// The first key that would fall and may not. A provider gives each such key in one unit.
    pub fn shrinks(&self, present: &MachineSettings) -> Option<&str> {
        let number = |settings: &MachineSettings, key: &str| {
            let value = settings.get(key)?;
            value.as_u64().or_else(|| value.as_str()?.trim_end_matches(char::is_alphabetic).parse().ok())
        };
        let falls =
            |key: &&str| number(&self.settings, key).zip(number(present, key)).is_some_and(|(new, old)| new < old);
        self.grow.iter().map(String::as_str).find(falls)
    }
}

/// A machine that a provider has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineStatus {
    pub instance: Instance,
    /// Tells it from another of the same name, if its provider can.
    pub id: Option<String>,
    pub state: State,
    pub settings: MachineSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Running,
    Stopped,
    /// It has been begun, and has never answered. Making it again picks up from there.
    Unfinished,
    /// It lacks this cluster's mark, and is never touched.
    Foreign,
}
