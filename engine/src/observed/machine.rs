//! What a machine says of itself.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::restores::{Generation, RestoreIntent};
use super::revision::Revision;
use super::seen::Seen;
use crate::types::addressing::Attachment;
use crate::types::document::{self, Configuration, Diff, Documents};
use crate::types::firewall::Rule;
use crate::types::interned;
use crate::types::keyring::{Keyring, SECRETS_ENCRYPTION, SecretsKey};
use crate::types::names::{ClusterId, ClusterName, HostKey, Identity, KubeName, MachineId, Role, ServerPart};
use crate::types::requirement::HostRequirement;
use crate::types::secret::Fingerprint;
use crate::types::version::Version;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub id: MachineId,
    /// False if its provider has yet to make it.
    pub exists: bool,
    pub instance_id: Option<String>,
    /// Where other nodes reach it: one address for each family of the pod network, once it has them.
    pub addresses: Vec<IpAddr>,
    /// Present if the node says how to choose them.
    pub attachment: Option<Seen<Attachment>>,
    pub hostname: Option<String>,
    #[serde(rename = "occupant")]
    pub ownership: Ownership,
    /// What any node would need on this host, whatever the file says.
    pub own_needs: BTreeSet<HostRequirement>,
    pub met: BTreeSet<HostRequirement>,
    /// The settings that we made. No other is ever undone.
    pub ours: BTreeSet<HostRequirement>,
    pub packaging: Packaging,
    /// Releases that are on the machine, checked and ready to be switched to.
    pub staged: BTreeSet<Version>,
    /// Present if a firewall is on.
    pub firewall: Option<Firewall>,
    /// Why it could not become a node.
    pub obstacles: Vec<String>,
    /// Files that change the node's settings, and that we did not write.
    pub foreign_files: Vec<String>,
    /// The systemd drop-ins of the node's service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drop_ins: Vec<String>,
    /// Its system has updates that only a reboot puts to use.
    pub wants_reboot: bool,
    pub snapshots: Vec<Snapshot>,
    /// The volumes for users' data that its system has made, and that an uninstall wipes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<String>,
    /// Present until a restore has ended.
    pub restore: Option<RestoreIntent>,
    /// The restore that its data comes from, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<Generation>,
    /// A server's copy of the cluster's, for when that does not answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// Present if it is `Unmanaged`, and runs a node that could be imported.
    pub foreign: Option<Foreign>,
}

/// A snapshot of etcd.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub name: String,
    pub bytes: u64,
    pub taken_at: Timestamp,
}

impl Snapshot {
    /// Every distribution ends a snapshot's name in the second or millisecond at which it was taken. A file's own time changes with a copy.
    pub fn time_in(name: &str) -> Option<Timestamp> {
        let digits = |separator, length| {
            name.rsplit_once(separator)?.1.split('.').next().filter(|digits| digits.len() == length)?.parse().ok()
        };
        let seconds = digits('-', 10).and_then(|seconds| Timestamp::from_second(seconds).ok());
        seconds.or_else(|| Timestamp::from_millisecond(digits('_', 13)?).ok())
    }
}

/// A node that another tool installed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Foreign {
    pub cluster_id: ClusterId,
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<ServerPart>,
    pub kube_name: KubeName,
    /// Why it cannot be adopted.
    pub obstacles: Vec<String>,
}

impl Machine {
    /// A machine with all that a node needs, and no node.
    pub fn empty(id: MachineId, address: Option<IpAddr>) -> Self {
        Machine {
            id,
            exists: true,
            instance_id: None,
            addresses: address.into_iter().collect(),
            attachment: None,
            hostname: None,
            ownership: Ownership::Nobody,
            own_needs: BTreeSet::new(),
            met: BTreeSet::new(),
            ours: BTreeSet::new(),
            packaging: Packaging::Live,
            staged: BTreeSet::new(),
            firewall: None,
            obstacles: Vec::new(),
            foreign_files: Vec::new(),
            drop_ins: Vec::new(),
            wants_reboot: false,
            snapshots: Vec::new(),
            volumes: Vec::new(),
            restore: None,
            generation: None,
            revision: None,
            foreign: None,
        }
    }

    pub fn unmade(host: &HostKey) -> Self {
        Machine { exists: false, ..Machine::empty(MachineId::unmade(host), None) }
    }

    /// Notes that we have seen to these needs.
    pub fn meet(&mut self, needs: impl Iterator<Item = HostRequirement>) {
        for need in needs {
            self.ours.extend(need.is_undone_when_dropped().then(|| need.clone()));
            self.met.insert(need);
        }
    }

    pub fn installation_of(&self, cluster: &ClusterName) -> Option<&Installation> {
        match &self.ownership {
            Ownership::Node(installation) if installation.cluster == *cluster => Some(installation),
            _ => None,
        }
    }
}

/// How a package comes to be there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Packaging {
    Live,
    /// Onto an image, where some take a reboot.
    Layered,
    /// We have layered one that does.
    AwaitsReboot,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ownership {
    Nobody,
    /// We have staged files or opened ports for this cluster, and started nothing.
    Prepared(ClusterName),
    Node(Box<Installation>),
    /// Something that we must not touch.
    #[serde(rename = "stranger")]
    Unmanaged {
        what: String,
        /// It has a marker that cannot be trusted, and so may belong to this cluster.
        is_marked: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Installation {
    pub cluster: ClusterName,
    pub cluster_id: ClusterId,
    pub identity: Identity,
    pub phase: Phase,
    /// A copy of the record's, for when the cluster does not answer.
    pub protect: bool,
    /// What the service was last started with, successfully.
    pub applied: Configuration,
    pub applied_version: Option<Version>,
    /// What it would be started with now.
    #[serde(deserialize_with = "interned::documents")]
    pub on_disk: Documents,
    /// The files that change without a restart, as they were written and as they are.
    #[serde(deserialize_with = "interned::documents")]
    pub files: Documents,
    #[serde(deserialize_with = "interned::documents")]
    pub files_on_disk: Documents,
    pub binary_version: Option<Version>,
    pub service: Service,
    pub starts_at_boot: bool,
    /// True on SQLite too: the server holds the cluster.
    pub has_etcd_data: bool,
    pub is_on_sqlite: bool,
    /// Of the token that a server would start with.
    pub token: Option<Fingerprint>,
    /// It has been given a token that it has not yet started with.
    pub awaits_restart: bool,
    /// Of the certificate that ends first.
    pub certificates: Option<Expiry>,
    /// It was adopted, and has not been restarted onto our files since.
    pub has_imported_files: bool,
    /// The release of its operating system, if the distribution is that too.
    #[serde(default)]
    pub system_version: Option<Version>,
    /// What applying the file would change, where only the distribution's own tools can tell.
    #[serde(default)]
    pub forecast: Vec<Diff>,
    /// The servers that its proxy to the API lists, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_servers: Option<BTreeSet<IpAddr>>,
    /// A server's keys for Secrets, where the distribution can change them. Read it through `secrets_keys`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keyring: Option<Seen<Keyring>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiry {
    pub at: Timestamp,
    /// When it was observed. Negative once it has passed.
    pub days_left: i64,
}

impl Installation {
    /// What a restart onto this configuration changes.
    pub fn changes_to(&self, wanted: &Configuration) -> Vec<Diff> {
        [document::diff(&self.applied.documents, &wanted.documents), self.forecast.clone()].concat()
    }

    /// Whether it holds etcd's data, or has joined as a server that needs none.
    pub fn is_server(&self) -> bool {
        self.has_etcd_data || (self.identity.only == Some(ServerPart::ControlPlane) && self.phase == Phase::Joined)
    }

    pub fn encrypts_secrets(&self) -> bool {
        self.applied.bound.contains_key(SECRETS_ENCRYPTION)
    }

    /// The keys that a server has or, if it has yet to restart with encryption, will have then.
    pub fn secrets_keys(&self) -> Seen<Keyring> {
        let key = if self.encrypts_secrets() { SecretsKey::FIRST } else { SecretsKey::PLAINTEXT };
        self.keyring.clone().unwrap_or(Seen::Known(Keyring::only(key)))
    }

    /// All that tells whether the node is up while the cluster does not answer.
    pub fn may_be_serving(&self) -> bool {
        self.service == Service::Running && self.certificates.is_none_or(|expiry| expiry.days_left >= 0)
    }

    /// The oldest release that may be running.
    pub fn oldest_version(&self) -> Option<Version> {
        self.applied_version.into_iter().chain(self.binary_version).min()
    }

    /// The newest release that may have written its data. A patch release that never came up
    /// does not count, so that a failed upgrade can be taken back.
    pub fn newest_version(&self) -> Option<Version> {
        let never_came_up = |binary: &Version| {
            self.service != Service::Running
                && self.applied_version.is_some_and(|applied| binary.minors_after(applied) == 0)
        };
        self.applied_version.max(self.binary_version.filter(|binary| !never_came_up(binary)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// It has its configuration and no data, and joins by itself once there is a cluster.
    Waiting,
    Founding,
    Joining,
    Joined,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Service {
    Running,
    /// Started and not ready, or crashing in a loop.
    Starting,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Firewall {
    pub open: BTreeSet<Rule>,
    /// The rules that we added. No other is ever closed.
    pub ours: BTreeSet<Rule>,
}
