//! Sorts the nodes into joiners, current nodes and leavers, and blocks the rest. It orders nothing.

mod ownership;
mod renames;
mod replacement;

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::builder::Builder;
use super::claims::Claims;
use super::cluster_state::{ClusterState, cluster_state};
use super::removal::Removal;
use super::stopped;
use crate::config::Node;
use crate::desired::Desired;
use crate::observed::{ClusterView, Installation, Machine, Observed, Phase, Record, Split};
use crate::plan::Target;
use crate::types::failure::Failure;
use crate::types::keyring::SECRETS_ENCRYPTION;
use crate::types::names::{Identity, NodeName, Role};
use crate::types::options::Reboot;
use crate::types::taint::TaintEffect;
use crate::types::version::Version;
use crate::types::words;

pub struct NodeGroups<'a> {
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    pub cluster_state: ClusterState<'a>,
    split: Option<Split<'a>>,
    pub joiners: Vec<Joiner<'a>>,
    pub current_nodes: Vec<CurrentNode<'a>>,
    pub leavers: Vec<Removal>,
    /// Records, labels and taints to bring up to date.
    pub updates: Vec<(&'a Node, Option<Target>, Record)>,
    /// For each role, a new node that cannot be added. Removals wait for it.
    pub unaddable: BTreeMap<Role, &'a NodeName>,
}

/// A node that must join, for the first time or again.
pub struct Joiner<'a> {
    pub node: &'a Node,
    pub machine: Cow<'a, Machine>,
    pub target: Target,
    /// What the machine already has of this node.
    pub begun: Option<&'a Installation>,
    /// What must leave before the name is free.
    pub former: Option<Removal>,
    /// Its machine is wiped, or deleted and made anew under the same name.
    pub replaces: bool,
    pub is_resized: bool,
    /// How many times in a row remediation has replaced its machine.
    pub replacements: u32,
}

/// A node that is in the cluster, and stays.
pub struct CurrentNode<'a> {
    pub node: &'a Node,
    pub machine: &'a Machine,
    pub target: Target,
    pub installation: &'a Installation,
    pub up: bool,
    pub cordoned_by_us: bool,
    pub upgrades_from: Option<Version>,
    pub is_outdated: bool,
    pub lacks_node: bool,
    pub is_resized: bool,
    /// It is on SQLite, and another server is to join.
    pub onto_etcd: bool,
    pub asked: Asked,
}

/// What the run's flags ask of one node.
#[derive(Default)]
pub struct Asked {
    pub reboot: Option<Reboot>,
    pub script: bool,
    pub new_certificates: bool,
}

impl<'a> NodeGroups<'a> {
    pub fn empty(desired: &'a Desired, observed: &'a Observed, cluster_state: ClusterState<'a>) -> Self {
        NodeGroups {
            desired,
            observed,
            cluster_state,
            split: observed.split(&desired.cluster.name),
            joiners: Vec::new(),
            current_nodes: Vec::new(),
            leavers: Vec::new(),
            updates: Vec::new(),
            unaddable: BTreeMap::new(),
        }
    }

    pub fn classify(desired: &'a Desired, observed: &'a Observed, builder: &mut Builder) -> Self {
        let mut groups = NodeGroups::empty(desired, observed, cluster_state(desired, observed));
        let claims = Claims::of(desired, observed, groups.view());
        groups.add_renames(builder);
        for node in desired.nodes.values() {
            if node.skip {
                builder.warn(format!("{} is skipped", node.identity.name));
                continue;
            }
            if stopped::machine_to_start(node, desired, observed).is_some() {
                builder.lingering.push(node.identity.name.clone());
                groups.note_unusable(node);
                continue;
            }
            if let Some(outcome) = groups.replacement(node, &claims) {
                let outcome = node.install_obstacle().map_or(outcome, |obstacle| Err(obstacle.clone().into()));
                outcome.map(|joiner| groups.joiners.push(joiner)).unwrap_or_else(|cause| {
                    builder.keep(&node.identity.name, cause);
                    groups.note_protection(node);
                });
                continue;
            }
            match groups.usable_machine(node, &claims) {
                Ok(machine) => {
                    if let Err(cause) = groups.add_current_or_joiner(node, machine, &claims, builder) {
                        builder.keep(&node.identity.name, cause);
                    }
                }
                Err(cause) => {
                    builder.keep(&node.identity.name, cause);
                    groups.note_unusable(node);
                }
            }
        }
        groups.find_leavers(&claims, builder);
        groups
    }

    pub fn view(&self) -> Option<&'a ClusterView> {
        match self.cluster_state {
            ClusterState::Answering(view) => Some(view),
            _ => None,
        }
    }

    fn record(&self, name: &NodeName) -> Option<&'a Record> {
        self.view()?.records.get(name)
    }

    fn missed_restore(&self, node: &Node) -> bool {
        self.split.as_ref().is_some_and(|split| split.leaves_behind(&node.identity.name))
    }

    fn replacements(&self, node: &Node) -> u32 {
        self.record(&node.identity.name).map_or(0, |record| record.replacements)
    }

    fn asked(&self, node: &Node) -> Asked {
        let options = &self.desired.options;
        let reboot = options.reboot.filter(|_| self.view().is_some());
        let asked = Asked {
            reboot,
            script: reboot.is_some() && options.script.is_some(),
            new_certificates: options.rotate_certs,
        };
        if node.is_selected_by(options) { asked } else { Asked::default() }
    }

    fn is_resized(&self, node: &Node) -> bool {
        node.machine_spec
            .as_ref()
            .zip(self.observed.instances.get(&node.host))
            .is_some_and(|(wanted, existing)| wanted.differs_from(&existing.settings))
    }

    fn note_unusable(&mut self, node: &'a Node) {
        if self.record(&node.identity.name).is_none() {
            self.unaddable.entry(node.identity.role).or_insert(&node.identity.name);
        }
        self.note_protection(node);
    }

    fn add_current_or_joiner(
        &mut self,
        node: &'a Node,
        machine: &'a Machine,
        claims: &Claims<'_>,
        builder: &mut Builder,
    ) -> Result<(), Failure> {
        let target = Target { host: node.host.clone(), machine: machine.id.clone() };
        let begun = machine.installation_of(&self.desired.cluster.name);
        let identity = &node.identity;
        let is_current = |installation: &Installation| match (&self.cluster_state, identity.runs_etcd()) {
            _ if self.missed_restore(node) => false,
            (ClusterState::Unfounded, _) => false,
            (ClusterState::Silent { .. }, true) => installation.has_etcd_data,
            (ClusterState::Silent { .. }, false) => installation.phase == Phase::Joined,
            (ClusterState::Answering(view), runs_etcd) => {
                let is_member = installation.has_etcd_data && view.members_of(&identity.kube_name).next().is_some();
                installation.phase == Phase::Joined
                    && if runs_etcd { is_member } else { view.nodes.contains_key(&identity.kube_name) }
            }
        };
        if let Some(installation) = begun.filter(|installation| is_current(installation)) {
            let was = self
                .record(&identity.name)
                .and_then(|record| record.addresses.first())
                .filter(|was| Some(*was) != machine.addresses.first());
            if let (Some(was), true, Some(false)) =
                (was, identity.runs_etcd(), self.view().map(|view| view.is_up(identity)))
            {
                return Err(format!(
                    "its address is no longer {was}, by which etcd knows it; give it that address again, or remove it and add it anew"
                ).into());
            }
            self.add_current(node, machine, target, installation, builder);
            return Ok(());
        }
        let former = match &self.cluster_state {
            ClusterState::Silent { cause } => return Err(format!("it cannot join, because {cause}").into()),
            ClusterState::Unfounded => None,
            ClusterState::Answering(view) => {
                self.former(node, &target, begun, view, claims).inspect_err(|_| self.note_protection(node))?
            }
        };
        if let Some(was) = node.was.as_ref().filter(|_| begun.is_none() && self.record(&identity.name).is_none()) {
            let Identity { name, kube_name, .. } = identity;
            builder
                .warn(format!("there is no node {was} to rename, so {name} is new, and is {kube_name} in Kubernetes"));
        }
        self.joiners.push(Joiner {
            node,
            machine: Cow::Borrowed(machine),
            target,
            begun,
            former,
            replaces: false,
            is_resized: self.is_resized(node),
            replacements: self.replacements(node),
        });
        Ok(())
    }

    /// Updates the record's `protect` without the machine, or a protected node that has died could never be removed.
    fn note_protection(&mut self, node: &'a Node) {
        if let Some(record) = self.record(&node.identity.name).filter(|record| record.protect != node.protect) {
            self.updates.push((node, None, Record { protect: node.protect, ..record.clone() }));
        }
    }

    fn add_current(
        &mut self,
        node: &'a Node,
        machine: &'a Machine,
        target: Target,
        installation: &'a Installation,
        builder: &mut Builder,
    ) {
        let name = &node.identity.name;
        let version = node.version;
        let documents = &node.rendered.configuration.documents;
        let kube_node = self.view().and_then(|view| view.nodes.get(&node.identity.kube_name));
        // Only a starting kubelet registers its Node.
        let lacks_node = self.view().is_some() && kube_node.is_none();
        let current = CurrentNode {
            lacks_node,
            node,
            machine,
            installation,
            up: self.view().map_or(installation.may_be_serving(), |view| view.is_up(&node.identity)),
            cordoned_by_us: kube_node.is_some_and(|node| node.cordoned_by_us),
            upgrades_from: installation.oldest_version().filter(|old| *old < version),
            is_outdated: [installation.applied_version, installation.binary_version] != [Some(version); 2]
                || installation.applied.documents != *documents
                || installation.on_disk != *documents
                || installation.awaits_restart
                || (node.rendered.configuration.bound.contains_key(SECRETS_ENCRYPTION)
                    && !installation.encrypts_secrets())
                || !installation.forecast.is_empty()
                || lacks_node,
            is_resized: self.is_resized(node),
            onto_etcd: installation.is_on_sqlite
                && self.view().is_some()
                && self.desired.with_role(Role::Server).count() > 1,
            asked: self.asked(node),
            target,
        };
        match &node.render_error {
            Some(error) if current.must_restart() => {
                builder.keep(name, error);
                return self.note_protection(node);
            }
            Some(error) => builder.warn(format!("{name} could not be restarted: {error}")),
            None => {}
        }
        for file in &machine.foreign_files {
            builder.warn(format!(
                "{name} has {file}, which clusterplan did not write and which may override its settings"
            ));
        }
        if self.view().is_some() {
            if !current.up && !current.must_restart() && !current.needs_start() {
                builder.warn(format!("{name} is running but not healthy, and no change in the file would mend that"));
            }
            let record = Record { replacements: self.replacements(node), ..Record::new(node, machine) };
            let recorded = self.record(name);
            let has_metadata = kube_node.is_none_or(|kube_node| {
                node.labels.iter().all(|(key, value)| kube_node.labels.get(key) == Some(value))
                    && node.annotations.iter().all(|(key, value)| kube_node.annotations.get(key) == Some(value))
                    && node.taints.is_subset(&kube_node.taints)
            });
            let new_taints =
                node.taints.iter().filter(|taint| kube_node.is_some_and(|kube_node| !kube_node.taints.contains(taint)));
            for taint in new_taints.filter(|taint| taint.effect == TaintEffect::NoExecute) {
                builder.warn(format!(
                    "the taint {taint} evicts every pod on {name} that does not tolerate it, whatever its budget"
                ));
            }
            if recorded != Some(&record) || !has_metadata || installation.protect != node.protect {
                self.updates.push((node, Some(current.target.clone()), record));
            }
        }
        self.current_nodes.push(current);
    }

    fn find_leavers(&mut self, claims: &Claims<'_>, builder: &mut Builder) {
        let Some(view) = self.view() else { return };
        for (name, record) in view.records.iter().filter(|(name, _)| !self.desired.nodes.contains_key(*name)) {
            if let Some(node) = claims.renamed_to(record) {
                match node.skip {
                    true => builder.lingering.push(name.clone()),
                    false => builder
                        .keep(name, format!("it is not removed, because it is to be renamed {}", node.identity.name)),
                }
                continue;
            }
            if let Some(heir) = claims.rival_of(record) {
                builder.keep(name, format!("it is not removed, because the file now calls its machine {heir}"));
                continue;
            }
            match Removal::of(record, None, &self.desired.cluster.name, self.observed, view) {
                Ok(removal) => self.leavers.push(removal),
                Err(cause) => builder.keep(name, cause),
            }
        }
        let unmanaged: Vec<_> = view
            .nodes
            .keys()
            .filter(|name| !claims.kube_names.contains_key(name) && !claims.is_declared(name))
            .collect();
        if !unmanaged.is_empty() {
            builder.warn(format!("nodes that clusterplan did not add are left alone: {}", words::list(unmanaged, 5)));
        }
    }
}
