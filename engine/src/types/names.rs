//! Identifiers. Each has a type of its own, so that one cannot stand in for another.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! identifier {
    ($(#[$attribute:meta])* $name:ident) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        $(#[$attribute])*
        #[schemars(inline)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

/// A name that is checked wherever it is read, so it is safe in a path, a URL or a label.
macro_rules! checked_name {
    ($(#[$attribute:meta])* $name:ident) => {
        identifier!($(#[$attribute])* #[serde(try_from = "String")] $name);

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                is_dns_name(text, MAX_NAME_LENGTH).then(|| Self(text.into())).ok_or(InvalidName)
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, InvalidName> {
                text.parse()
            }
        }
    };
}

macro_rules! opaque_id {
    ($(#[$attribute:meta])* $name:ident) => {
        identifier!($(#[$attribute])* $name);

        impl $name {
            pub fn new(text: impl Into<Arc<str>>) -> Self {
                Self(text.into())
            }
        }
    };
}

checked_name!(
    /// A cluster's name.
    ClusterName
);
checked_name!(
    /// A node's key in the cluster file.
    NodeName
);
checked_name!(
    /// A node's name in Kubernetes.
    KubeName
);
checked_name!(
    /// The name of a stack or a chart.
    StackName
);
checked_name!(
    /// What makes a machine exist: a built-in provider, or a plugin.
    ProviderName
);
opaque_id!(
/// Tells apart two clusters of one name. Chosen at random when a cluster is founded.
    ClusterId
);
opaque_id!(
    /// Tells apart two machines at one address, and finds one machine at two.
    MachineId
);
opaque_id!(
    /// Where a machine is looked for: its host, and its port unless that is the usual one.
    HostKey
);
opaque_id!(
    /// A failure domain.
    Zone
);
opaque_id!(
    /// `KIND/NODE`, with a suffix only on a clash.
    OperationId
);

impl MachineId {
    /// Stands for the id of the machine that is to be made at `host`.
    pub fn unmade(host: &HostKey) -> Self {
        Self::new(format!("unmade {host}"))
    }

    pub fn is_unmade(&self) -> bool {
        self.0.starts_with("unmade ")
    }
}

impl KubeName {
    /// From a host's name, as people give them.
    pub fn normalised(text: &str) -> Result<Self, InvalidName> {
        text.trim().trim_matches(['.', '-', '_']).to_lowercase().replace('_', "-").parse()
    }
}

impl From<&NodeName> for KubeName {
    fn from(name: &NodeName) -> Self {
        Self(name.0.clone())
    }
}

/// A node's name is also the value of its hostname label, which holds no more.
const MAX_NAME_LENGTH: usize = 63;

#[derive(Debug, thiserror::Error)]
#[error("use at most 63 lowercase letters, digits, `-` and `.`, with a letter or digit at each end")]
pub struct InvalidName;

/// Whether `text` is a lowercase RFC 1123 subdomain.
pub fn is_dns_name(text: &str, longest: usize) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    text.len() <= longest && text.split('.').all(is_label)
}

/// What a node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Server,
    Agent,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Role::Server => "server",
            Role::Agent => "agent",
        }
    }

    pub fn with(self, only: Option<ServerPart>) -> &'static str {
        match only {
            Some(ServerPart::Etcd) => "etcd-only server",
            Some(ServerPart::ControlPlane) => "control-plane-only server",
            None => self.as_str(),
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "server" | "control-plane" => Ok(Role::Server),
            "agent" | "worker" => Ok(Role::Agent),
            _ => Err("write \"server\" or \"agent\""),
        }
    }
}

/// Who a node is. Only `name` can change while the node is in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub name: NodeName,
    pub kube_name: KubeName,
    pub role: Role,
    /// Present for a server that runs one half of what others do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<ServerPart>,
}

impl Identity {
    pub fn runs_etcd(&self) -> bool {
        self.role == Role::Server && self.only != Some(ServerPart::ControlPlane)
    }

    pub fn serves_api(&self) -> bool {
        self.role == Role::Server && self.only != Some(ServerPart::Etcd)
    }

    /// Its role, for a sentence.
    pub fn kind(&self) -> &'static str {
        self.role.with(self.only)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ServerPart {
    Etcd,
    /// The API server, the controller manager and the scheduler.
    ControlPlane,
}

impl FromStr for ServerPart {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "etcd" => Ok(ServerPart::Etcd),
            "control-plane" => Ok(ServerPart::ControlPlane),
            _ => Err("write \"etcd\" or \"control-plane\""),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DistributionKind {
    #[default]
    K3s,
    Kubeadm,
    Talos,
}

impl DistributionKind {
    pub const ALL: [DistributionKind; 3] = [DistributionKind::K3s, DistributionKind::Kubeadm, DistributionKind::Talos];

    /// As the cluster file spells it.
    pub fn key(self) -> &'static str {
        match self {
            DistributionKind::K3s => "k3s",
            DistributionKind::Kubeadm => "kubeadm",
            DistributionKind::Talos => "talos",
        }
    }
}

impl fmt::Display for DistributionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            DistributionKind::K3s => "K3s",
            DistributionKind::Kubeadm => "kubeadm",
            DistributionKind::Talos => "Talos",
        })
    }
}
