//! A host's settings, as `ssh -G` gives them. OpenSSH resolves Include, Match and wildcards itself.

use std::path::PathBuf;
use std::time::Duration;

use clusterplan_engine::types::connection::Credentials;
use clusterplan_engine::types::destination::Destination;

/// What a provider says about logging in to a machine that it made. It can hold a key, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Guest {
    /// The host from which its address is meant, if not this machine.
    pub through: Option<Destination>,
    pub key: Option<GuestKey>,
    pub host_key: HostKeyRule,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum GuestKey {
    File(PathBuf),
    Text(String),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum HostKeyRule {
    KnownHosts,
    Pinned(String),
    Any,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    pub guest: Option<Guest>,
    pub destination: Destination,
    pub credentials: Credentials,
    pub role: Hop,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hop {
    Target,
    /// `through` is the part of a ProxyJump list that comes before this host.
    Jump {
        through: Option<String>,
        depth: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnknownKeys {
    Accept,
    Ask,
    Refuse,
}

#[derive(Debug)]
pub enum Proxy {
    Jump(String),
    Through(Destination),
    Command(String),
}

#[derive(Debug)]
pub struct Settings {
    pub hostname: String,
    pub port: u16,
    pub user: String,
    pub proxy: Option<Proxy>,
    pub connect_timeout: Duration,
    pub identity_files: Vec<PathBuf>,
    pub certificate_files: Vec<PathBuf>,
    pub identities_only: bool,
    pub agent: Option<PathBuf>,
    /// The name under which known_hosts lists it.
    pub known_as: String,
    /// A new key is added to the first.
    pub known_hosts: Vec<PathBuf>,
    pub hash_known_hosts: bool,
    pub unknown_keys: UnknownKeys,
}
