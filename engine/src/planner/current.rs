//! The operations on a node that stays, the same for servers and agents.

use super::builder::{Builder, Index};
use super::groups::{CurrentNode, NodeGroups};
use super::host::Preparation;
use crate::config::Drain;
use crate::observed::{Packaging, Service};
use crate::plan::Action;
use crate::types::options::Reboot;

impl CurrentNode<'_> {
    pub fn needs_start(&self) -> bool {
        self.installation.service != Service::Running || !self.installation.starts_at_boot
    }

    pub fn preparation(&self) -> Preparation<'_> {
        // An adopted node runs without what ours need of a host, until it restarts onto our files.
        let has_own_needs = !self.installation.has_imported_files || self.must_restart_service();
        Preparation { node: self.node, machine: self.machine, target: &self.target, has_own_needs }
    }

    /// What takes the whole machine down, pods and all.
    fn reboot(&self) -> Option<Action> {
        let resize = self
            .node
            .machine_spec
            .as_ref()
            .filter(|_| self.is_resized)
            .map(|spec| Action::UpdateMachine { settings: spec.settings.clone() });
        let only_if_needed = match self.asked.reboot {
            _ if self.machine.packaging == Packaging::AwaitsReboot => Some(false),
            Some(Reboot::Always) => Some(false),
            Some(Reboot::IfNeeded) if self.machine.wants_reboot => Some(false),
            // Only the script's outcome tells.
            Some(Reboot::IfNeeded) => self.asked.script.then_some(true),
            None => None,
        };
        resize.or(only_if_needed.map(|only_if_needed| Action::Reboot { only_if_needed }))
    }

    fn restart_reboots(&self) -> bool {
        let rendered = &self.node.rendered;
        rendered.system.as_ref().is_some_and(|system| {
            let changes = self.installation.changes_to(&rendered.configuration);
            self.lacks_node || changes.iter().any(|diff| system.reboots_for.contains(&diff.file.as_str()))
        })
    }

    pub fn upgrades_system(&self) -> bool {
        self.node
            .rendered
            .system
            .as_ref()
            .is_some_and(|system| Some(system.version) != self.installation.system_version)
    }

    pub fn has_upgraded_control_plane(&self) -> bool {
        self.installation.binary_version == Some(self.node.version) && self.installation.service == Service::Running
    }

    pub fn must_restart_service(&self) -> bool {
        self.is_outdated || self.asked.new_certificates || self.onto_etcd
    }

    pub fn must_restart(&self) -> bool {
        self.must_restart_service() || self.reboot().is_some()
    }

    /// Whether it is up, and must be taken down for a moment.
    pub fn must_be_disrupted(&self) -> bool {
        self.up && (self.must_restart() || self.installation.service == Service::Starting)
    }

    fn lacks_files(&self) -> bool {
        let files = &self.node.rendered.files;
        self.installation.files != *files || self.installation.files_on_disk != *files
    }

    /// A file or a static pod can take a working node down, so it reaches no more nodes at once than a restart would.
    pub fn writes_files_in_turn(&self, groups: &NodeGroups<'_>) -> bool {
        self.lacks_files() && self.up && groups.view().is_some()
    }

    fn restarts(&self) -> bool {
        self.must_restart_service() || (self.must_be_disrupted() && self.reboot().is_none())
    }

    pub fn drains(&self, groups: &NodeGroups<'_>) -> bool {
        let restart_drains = match groups.desired.rollout.drain {
            // Kubernetes supports no kubelet's minor upgrade under running pods.
            Drain::Minor => self.upgrades_from.is_some_and(|old| self.node.version.minors_after(old) > 0),
            Drain::Always => self.restarts(),
            Drain::Never => false,
        };
        // A lone node's pods have nowhere to go.
        self.up
            && (restart_drains || self.reboot().is_some() || self.restart_reboots())
            && groups.view().is_some_and(|view| view.nodes.len() > 1)
    }

    /// Adds whatever the node needs, and returns the last operation that others may wait for.
    pub fn add_to(&self, groups: &NodeGroups<'_>, builder: &mut Builder, after: &[Index]) -> Option<Index> {
        let (node, target) = (&self.node.identity, Some(&self.target));
        let preparation = self.preparation();
        let mut last = preparation.add_to(builder, &[], false);
        let writes_in_turn = self.writes_files_in_turn(groups);
        if self.lacks_files() && !writes_in_turn {
            let step = builder.add(Action::WriteFiles, node, target, []);
            last.push(builder.mark_repair(step, true));
        }
        last.extend(after.iter().chain(builder.proxy_updates.get(&node.name)));

        let restart = Action::Restart {
            new_certificates: self.asked.new_certificates,
            onto_etcd: self.onto_etcd,
            reboots: self.restart_reboots(),
        };
        let service = if self.restarts() { Some(restart) } else { self.needs_start().then_some(Action::Start) };
        let drains = self.drains(groups);

        let mut steps = Vec::new();
        // What a check waits for may not come while its own node is drained.
        let checks = builder.checks && self.must_be_disrupted() && !self.cordoned_by_us && !self.needs_start();
        steps.extend(checks.then_some((Action::Check, None)));
        steps.extend(drains.then_some((Action::Drain { leaving: false }, None)));
        let script = self.asked.script.then_some(Action::RunScript);
        let files = writes_in_turn.then_some(Action::WriteFiles);
        steps
            .extend(service.into_iter().chain(files).chain(script).chain(self.reboot()).map(|action| (action, target)));
        steps.extend((drains || self.cordoned_by_us).then_some((Action::Uncordon, None)));
        let mut end = None;
        for (action, target) in steps {
            let step = builder.add(action, node, target, last);
            last = vec![builder.mark_repair(step, !self.up)];
            end = Some(step);
        }
        preparation.finish(builder, &last);
        end
    }
}
