//! Which host to connect to, and as whom, before `ssh_config` has had its say.

use std::path::PathBuf;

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

/// Equal routes share one connection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    pub guest: Option<Guest>,
    pub destination: Destination,
    pub credentials: Credentials,
    pub hop: Hop,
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
