//! What one run is asked for beyond the cluster file.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;

use crate::desired::{Node, POOL_LABEL};
use crate::names::NodeName;
use crate::operation::Kind;
use crate::plan::Plan;
use crate::secret::FingerprintKey;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub reboot: Option<Reboot>,
    /// The text of a script to run on each node before its reboot.
    pub script: Option<String>,
    pub rotate_certs: bool,
    pub replace: BTreeSet<NodeName>,
    /// Names of nodes and pools. Empty means all.
    pub only: BTreeSet<String>,
    pub restore: Option<Restore>,
    /// Nodes for which an earlier plan of this run has done what was asked.
    pub served: BTreeSet<NodeName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reboot {
    Always,
    IfNeeded,
}

/// Where the cluster's data is to come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Restore {
    /// A snapshot on one of the servers, or in S3.
    Named(String),
    /// A downloaded snapshot.
    File { path: PathBuf, taken_at: Option<Timestamp> },
    /// What this server holds now. Only etcd's membership is reset.
    Server(NodeName),
}

impl Restore {
    /// As it is given to `snapshot restore`.
    pub fn argument(&self) -> String {
        match self {
            Restore::Named(name) => name.clone(),
            Restore::File { path, .. } => path.display().to_string(),
            Restore::Server(node) => format!("--from-server {node}"),
        }
    }
}

impl Request {
    pub fn selects(&self, name: &NodeName, pool: Option<&String>) -> bool {
        self.only.is_empty() || self.only.contains(name.as_str()) || pool.is_some_and(|pool| self.only.contains(pool))
    }

    /// Whether reboots and rotations are asked of this node.
    pub fn concerns(&self, node: &Node) -> bool {
        self.selects(&node.identity.name, node.labels.get(POOL_LABEL)) && !self.served.contains(&node.identity.name)
    }

    /// What is left to ask for once `plan` has run.
    pub fn after(&self, plan: &Plan) -> Self {
        let serving = plan.operations.iter().filter(|operation| match operation.kind() {
            Kind::Reboot | Kind::JoinServer | Kind::JoinAgent => true,
            Kind::Restart => self.reboot.is_none(),
            _ => false,
        });
        let mut rest = self.clone();
        rest.served.extend(serving.filter_map(|operation| Some(operation.node.as_ref()?.name.clone())));
        rest.replace.retain(|name| !rest.served.contains(name));
        rest
    }

    /// The flags that ask for it, with the script by its digest.
    pub fn flags(&self) -> String {
        let mut flags = Vec::new();
        flags.extend(self.reboot.map(|it| if it == Reboot::Always { "--reboot" } else { "--reboot=needed" }.into()));
        let digest = |text| FingerprintKey::new(b"").fingerprint(text);
        flags.extend(self.script.as_ref().map(|text| format!("--run (a script with the digest {})", digest(text))));
        flags.extend(self.rotate_certs.then(|| "--rotate-certs".into()));
        flags.extend(self.replace.iter().map(|name| format!("--replace {name}")));
        flags.extend(self.only.iter().map(|name| format!("--only {name}")));
        flags.join(" ")
    }
}
