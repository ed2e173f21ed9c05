//! What one run is asked for beyond the cluster file.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::names::{NodeName, StackName};
use super::secret::FingerprintKey;
use super::stacks::Stacks;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlanOptions {
    pub reboot: Option<Reboot>,
    /// The text of a script to run on each node before its reboot.
    pub script: Option<String>,
    pub rotate_certs: bool,
    /// Consent to taking down what `rollout.keep_up` names.
    pub allows_downtime: bool,
    pub replace: BTreeSet<NodeName>,
    /// Names of nodes and pools. Empty means all.
    pub only: BTreeSet<String>,
    pub restore: Option<Restore>,
    /// Nodes for which an earlier plan of this run, or an interrupted run, has done what was asked.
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
    File(PathBuf),
    /// What this server holds now. Only etcd's membership is reset.
    Server(NodeName),
}

impl Restore {
    /// As it is given to `snapshot restore`.
    pub fn argument(&self) -> String {
        match self {
            Restore::Named(name) => name.clone(),
            Restore::File(path) => path.display().to_string(),
            Restore::Server(node) => format!("--from-server {node}"),
        }
    }
}

impl PlanOptions {
    pub fn selects(&self, name: &NodeName, pool: Option<&String>) -> bool {
        self.only.is_empty() || self.only.contains(name.as_str()) || pool.is_some_and(|pool| self.only.contains(pool))
    }

    pub fn selects_stack(&self, name: &StackName, declared: &Stacks) -> bool {
        let group = declared.get(name).and_then(|stack| stack.group.as_ref());
        self.only.is_empty() || std::iter::once(name).chain(group).any(|name| self.only.contains(name.as_str()))
    }

    /// Whether the run has to do with any stack, declared or recorded.
    pub fn concerns_stacks<'a>(&self, declared: &'a Stacks, recorded: impl Iterator<Item = &'a StackName>) -> bool {
        declared.keys().chain(recorded).any(|name| self.selects_stack(name, declared))
    }

    /// Whether it asks something of each node that no observation shows to have been done.
    pub fn needs_progress_record(&self) -> bool {
        self.reboot == Some(Reboot::Always) || self.script.is_some() || self.rotate_certs
    }

    /// The flags that ask for it, with the script by its digest.
    pub fn flags(&self) -> String {
        let mut flags = Vec::new();
        flags.extend(
            self.reboot.map(|reboot| if reboot == Reboot::Always { "--reboot" } else { "--reboot=needed" }.into()),
        );
        let digest = |text| FingerprintKey::new(b"").fingerprint(text);
        flags.extend(self.script.as_ref().map(|text| format!("--run (a script with the digest {})", digest(text))));
        flags.extend(self.rotate_certs.then(|| "--rotate-certs".into()));
        flags.extend(self.replace.iter().map(|name| format!("--replace {name}")));
        flags.extend(self.only.iter().map(|name| format!("--only {name}")));
        flags.join(" ")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Converge,
    Destroy,
    Restore,
    Release,
}

impl Goal {
    pub fn command(self) -> &'static str {
        match self {
            Goal::Converge => "apply",
            Goal::Destroy => "destroy",
            Goal::Restore => "snapshot restore",
            Goal::Release => "release",
        }
    }
}
