//! A host's settings, as `ssh -G` gives them. OpenSSH resolves Include, Match and wildcards itself.

use std::path::PathBuf;
use std::time::Duration;

use clusterplan_engine::types::destination::Destination;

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
    /// The name under which known_hosts lists the host.
    pub known_as: String,
    /// A new key is added to the first.
    pub known_hosts: Vec<PathBuf>,
    pub hash_known_hosts: bool,
    pub unknown_keys: UnknownKeys,
}
