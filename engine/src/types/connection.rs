//! Where a machine is, and how to log in to it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::destination::Destination;
use super::machine::Instance;
use super::names::HostKey;
use super::secret::SecretRef;

/// Where a machine is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    Native(Destination),
    Provided(Instance),
}

impl Place {
    pub fn key(&self) -> HostKey {
        match self {
            Place::Native(destination) => destination.key(),
            Place::Provided(instance) => instance.key(),
        }
    }

    pub fn native(&self) -> Option<&Destination> {
        if let Place::Native(destination) = self { Some(destination) } else { None }
    }

    pub fn instance(&self) -> Option<&Instance> {
        if let Place::Provided(instance) = self { Some(instance) } else { None }
    }
}

/// The operator's side of a login. Paths are relative to the cluster file's folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub key: Option<PathBuf>,
    pub config: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    pub accept_new_host_keys: bool,
    pub passphrase: Option<SecretRef>,
    pub sudo_password: Option<SecretRef>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    pub place: Place,
    pub credentials: Credentials,
}
