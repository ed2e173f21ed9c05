//! What a node needs of its host's operating system.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// As text it is a line that the host's scripts read and report back. Every name in it has been
/// checked to be one plain word.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum HostRequirement {
    Package(String),
    /// A package whose name depends on the distribution.
    Software(Software),
    Service(String),
    Module(String),
    Sysctl {
        key: String,
        value: String,
    },
    KeepAwake,
    PermissiveSelinux,
    Tailnet,
    /// The node's pod network is advertised on the tailnet. It is known only once the node has joined.
    TailnetRoutes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Software {
    Iscsi,
    Nfs,
    Docker,
}

const PLAIN: [(&str, HostRequirement); 7] = [
    ("software iscsi", HostRequirement::Software(Software::Iscsi)),
    ("software nfs", HostRequirement::Software(Software::Nfs)),
    ("software docker", HostRequirement::Software(Software::Docker)),
    ("keep-awake", HostRequirement::KeepAwake),
    ("permissive-selinux", HostRequirement::PermissiveSelinux),
    ("tailnet", HostRequirement::Tailnet),
    ("tailnet-routes", HostRequirement::TailnetRoutes),
];

impl HostRequirement {
    /// Packages, their services and the tailnet stay, because other things may have come to rely on them.
    pub fn is_undone_when_dropped(&self) -> bool {
        !self.is_installed() && !matches!(self, HostRequirement::Service(_) | HostRequirement::Tailnet)
    }

    pub fn is_installed(&self) -> bool {
        matches!(self, HostRequirement::Package(_) | HostRequirement::Software(_))
    }
}

impl fmt::Display for HostRequirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            HostRequirement::Package(name) => write!(f, "package {name}"),
            HostRequirement::Service(name) => write!(f, "service {name}"),
            HostRequirement::Module(name) => write!(f, "module {name}"),
            HostRequirement::Sysctl { key, value } => write!(f, "sysctl {key} {value}"),
            plain => f.write_str(PLAIN.iter().find(|(_, need)| need == plain).map_or("", |(text, _)| text)),
        }
    }
}

impl FromStr for HostRequirement {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-_.".contains(c))
        };
        let is_value = |value: &str| !value.is_empty() && value.chars().all(|c| c == ' ' || c.is_ascii_graphic());
        match text.splitn(3, ' ').collect::<Vec<_>>()[..] {
            // apt takes a final dash to mean "remove".
            ["package", name] if is_name(name) && !name.ends_with('-') => Ok(HostRequirement::Package(name.into())),
            ["service", name] if is_name(name) => Ok(HostRequirement::Service(name.into())),
            ["module", name] if is_name(name) => Ok(HostRequirement::Module(name.replace('-', "_"))),
            ["sysctl", key, value] if is_name(key) && is_value(value) => {
                Ok(HostRequirement::Sysctl { key: key.into(), value: value.into() })
            }
            _ => PLAIN
                .into_iter()
                .find(|(known, _)| *known == text)
                .map(|(_, need)| need)
                .ok_or("use letters, digits, `+`, `-`, `_` and `.` in a name"),
        }
    }
}

impl TryFrom<String> for HostRequirement {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<HostRequirement> for String {
    fn from(need: HostRequirement) -> String {
        need.to_string()
    }
}
