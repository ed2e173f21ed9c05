//! What the cluster file asks of one node, and what its distribution makes of that.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Serialize;

use super::talos::TalosNode;
use super::tuning::Tuning;
use crate::types::addressing::{Addressing, Attachment};
use crate::types::connection::Connection;
use crate::types::document::{Configuration, Documents};
use crate::types::firewall::Opening;
use crate::types::machine::MachineSpec;
use crate::types::names::{HostKey, Identity, NodeName, Zone};
use crate::types::options::PlanOptions;
use crate::types::requirement::HostRequirement;
use crate::types::secret::{Fingerprint, SecretRef};
use crate::types::taint::Taint;
use crate::types::version::Version;

pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

pub const POOL_LABEL: &str = "clusterplan/pool";

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    pub count: usize,
    pub zones: Vec<Zone>,
    /// The members that it gives up, and never makes.
    pub without: BTreeSet<NodeName>,
    pub template: Node,
}

impl Pool {
    /// The number of the member that has this name.
    pub(crate) fn number_in(&self, name: &str) -> Option<usize> {
        let digits = name.strip_prefix(&self.name)?.strip_prefix('-')?;
        digits.parse().ok().filter(|number: &usize| number.to_string() == digits)
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub identity: Identity,
    /// Its former name in the file.
    pub was: Option<NodeName>,
    pub connection: Connection,
    /// The key of `connection`'s destination.
    pub host: HostKey,
    pub version: Version,
    pub zone: Option<Zone>,
    pub protect: bool,
    pub skip: bool,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub taints: BTreeSet<Taint>,
    pub naming: Naming,
    pub addressing: Option<Addressing>,
    /// What `addressing` comes to, as far as that is known.
    pub attachment: Option<Attachment>,
    /// The one address at which a server's API listens. Absent if it listens at all of them.
    pub bind_address: Option<IpAddr>,
    /// An absolute path of letters, digits and `._-`.
    pub data_dir: Option<String>,
    pub tuning: Tuning,
    /// Present if a provider makes the machine.
    pub machine_spec: Option<MachineSpec>,
    pub needs: BTreeSet<HostRequirement>,
    pub tailnet_key: Option<SecretRef>,
    pub settings: Settings,
    pub talos: TalosNode,
    pub rendered: RenderedConfig,
    /// Why `rendered` could not be made again with the name and address that the machine gave.
    pub render_error: Option<String>,
}

/// Where a node's name in Kubernetes comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Naming {
    AsWritten,
    Hostname,
    Fqdn,
}

impl Node {
    /// Whether a marker with this identity is this node's, before or after its rename.
    pub fn answers_to(&self, marked: &Identity) -> bool {
        (marked.role, marked.only, &marked.kube_name)
            == (self.identity.role, self.identity.only, &self.identity.kube_name)
            && (marked.name == self.identity.name || Some(&marked.name) == self.was.as_ref())
    }

    /// Whether its machine is made with the node's configuration, and then joins by itself.
    pub fn joins_at_boot(&self) -> bool {
        self.machine_spec.as_ref().is_some_and(|spec| spec.takes_boot_data)
    }

    /// Whether its provider may have no machine to spare.
    pub fn is_scarce(&self) -> bool {
        self.machine_spec.as_ref().is_some_and(|spec| spec.is_scarce)
    }

    /// Whether the run's reboots and rotations are asked of this node.
    pub fn is_selected_by(&self, options: &PlanOptions) -> bool {
        options.selects(&self.identity.name, self.labels.get(POOL_LABEL))
            && !options.served.contains(&self.identity.name)
    }

    /// Why it must not be installed on an empty machine.
    pub fn install_obstacle(&self) -> Option<&String> {
        self.render_error.as_ref().or(self.rendered.system.as_ref().and_then(|system| system.disk_conflict.as_ref()))
    }

    /// The interface on which it reaches other nodes, if that is not left to the distribution.
    pub fn interface(&self) -> Option<&str> {
        self.needs
            .contains(&HostRequirement::Tailnet)
            .then_some("tailscale0")
            .or_else(|| self.attachment.as_ref()?.interface.as_deref())
            .or_else(|| self.addressing.as_ref()?.interface.as_deref())
            .or_else(|| self.machine_spec.as_ref()?.interface.as_deref())
    }
}

/// A node's settings for its distribution, as the file gives them.
pub type Settings = BTreeMap<String, Setting>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setting {
    Text(String),
    Integer(i64),
    Boolean(bool),
    Secret(SecretRef),
    List(Vec<Setting>),
}

/// What a distribution makes of a node's settings.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RenderedConfig {
    pub configuration: Configuration,
    /// Those that change without a restart.
    pub files: Documents,
    pub openings: Vec<Opening>,
    /// Of the token that the file gives a server.
    pub token: Option<Fingerprint>,
    /// Present if the distribution is the machine's whole operating system, so that nothing is installed or staged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<System>,
    /// Whether the node reaches the API through a proxy of its own, whose list of servers the plan keeps.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_api_proxy: bool,
    /// Present if an earlier clusterplan rendered the same settings otherwise.
    #[serde(skip)]
    pub former: Option<FormerRendering>,
}

#[derive(Clone, Debug)]
pub struct FormerRendering {
    pub documents: Documents,
    pub files: Documents,
    /// What is wrong with it, as clauses.
    pub faults: Vec<&'static str>,
}

#[derive(Clone, Debug, Serialize)]
pub struct System {
    pub version: Version,
    /// The documents that only a reboot puts to use.
    pub reboots_for: &'static [&'static str],
    /// The disk that joining installs it on.
    pub wipes: Option<String>,
    /// Why installing it might wipe another disk than that.
    #[serde(skip)]
    pub disk_conflict: Option<String>,
}
