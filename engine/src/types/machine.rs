//! Machines that a provider makes, as far as the planner knows of them. It never asks which provider.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::destination::Destination;
use super::names::{HostKey, ProviderName, Zone};
use super::secret::SecretRef;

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

/// How to reach a provider's service. It comes from the file alone, and is never shown or stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProviderAccess {
    /// Such as an API's URL, or the text of its CA.
    pub values: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, SecretRef>,
}

/// The static addresses of a node's machine, or of a pool's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct StaticAddresses {
    pub first: Ipv4Addr,
    pub last: Ipv4Addr,
    pub prefix_length: u8,
    /// For the extra server that covers for one being replaced.
    pub surge: Option<Ipv4Addr>,
}

impl StaticAddresses {
    /// The key of [`MachineSettings`] that holds one machine's own.
    pub const KEY: &str = "address";

    pub fn contains(&self, address: Ipv4Addr) -> bool {
        (self.first..=self.last).contains(&address)
    }
}

/// The machine that a node asks its provider for.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct MachineSpec {
    pub settings: MachineSettings,
    /// Keys that only a new machine can change.
    pub replace: Vec<String>,
    /// Keys that not even a new machine can change, because it could not reach the others.
    pub fixed: Vec<String>,
    /// Keys whose number may only rise. In a table, that holds for each entry, and none may go.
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
    /// There may be no spare machine, so a plan counts on one only if it was seen.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_scarce: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addresses: Option<StaticAddresses>,
    /// The node's zone, unless the file gives it one.
    #[serde(skip)]
    pub zone: Option<Zone>,
    /// The disks that it will have, for a plan that asks no provider.
    #[serde(skip)]
    pub disks: Vec<String>,
    /// The settings name one physical machine, which no other node can have.
    #[serde(skip)]
    pub is_pinned: bool,
    /// The provider works in the cluster that `[management]` names, and on no host.
    #[serde(skip)]
    pub needs_management: bool,
}

impl MachineSpec {
    fn with_address(&self, address: Ipv4Addr, addresses: StaticAddresses) -> Self {
        let mut spec = self.clone();
        spec.settings.insert(StaticAddresses::KEY.into(), format!("{address}/{}", addresses.prefix_length).into());
        spec
    }

    /// A pool's member has the address that its number says, from 1 up, so that no two runs choose differently.
    pub fn for_member(&self, number: usize) -> Self {
        let Some(addresses) = self.addresses else { return self.clone() };
        let offset = u32::try_from(number.saturating_sub(1)).unwrap_or(u32::MAX);
        self.with_address(addresses.first.to_bits().saturating_add(offset).into(), addresses)
    }

    /// Absent if there can be no machine, or is no address, for an extra server like this one.
    pub fn for_surge(&self) -> Option<Self> {
        match self.addresses {
            _ if self.is_pinned => None,
            Some(addresses) => Some(self.with_address(addresses.surge?, addresses)),
            None => Some(self.clone()),
        }
    }

    /// A member that outlived others may have a number that its pool's range no longer covers.
    pub fn address_out_of_range(&self) -> Option<Ipv4Addr> {
        let (addresses, written) = (self.addresses?, self.settings.get(StaticAddresses::KEY)?.as_str()?);
        let address = written.split('/').next()?.parse().ok()?;
        (!addresses.contains(address) && addresses.surge != Some(address)).then_some(address)
    }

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
        let number = |value: &Value| {
            value.as_u64().or_else(|| value.as_str()?.trim_end_matches(char::is_alphabetic).parse().ok())
        };
        let is_less = |new: &Value, old: &Value| number(new).zip(number(old)).is_some_and(|(new, old)| new < old);
        let falls = |key: &&str| match (self.settings.get(*key), present.get(*key)) {
            (new, Some(Value::Object(old))) => {
                old.iter().any(|(entry, old)| new.and_then(|new| new.get(entry)).is_none_or(|new| is_less(new, old)))
            }
            (new, old) => new.zip(old).is_some_and(|(new, old)| is_less(new, old)),
        };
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
    /// Those that are deleted with it, by their provider's names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<String>,
    /// Why its provider cannot look at it. Such a machine is unknown, whatever the other fields say.
    #[serde(skip)]
    pub hidden_by: Option<String>,
    #[serde(skip)]
    pub detail: MachineDetail,
}

/// A machine in its provider's own words. Only `status` shows it, and nothing is decided on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct MachineDetail {
    /// What it runs on, such as a BareMetalHost.
    pub hardware: Option<String>,
    pub provider_state: Option<String>,
    pub powered_on: Option<bool>,
    pub error: Option<String>,
}

/// For each machine that is to be made, the disks of which one is overwritten.
pub type Overwrites = BTreeMap<HostKey, Vec<String>>;

/// What providers know of a plan's effect, and the planner cannot.
#[derive(Clone, Debug, Default)]
pub struct ProviderNotes {
    pub overwrites: Overwrites,
    pub warnings: Vec<String>,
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
