//! What a machine lacks before it can run its node. None of it disturbs a node that is running.

use super::builder::{Builder, Index};
use crate::config::Node;
use crate::observed::{Machine, Packaging};
use crate::plan::{Action, Target};
use crate::types::requirement::HostRequirement;

pub struct Preparation<'a> {
    pub node: &'a Node,
    pub machine: &'a Machine,
    pub target: &'a Target,
    /// Whether what any node needs on this host counts too.
    pub has_own_needs: bool,
}

impl Preparation<'_> {
    fn unmet(&self) -> impl Iterator<Item = HostRequirement> {
        let is_wanted = |need: &&HostRequirement| self.has_own_needs || self.node.needs.contains(need);
        self.node
            .needs
            .union(&self.machine.own_needs)
            .filter(is_wanted)
            .filter(|need| !self.machine.met.contains(need))
            .cloned()
    }

    pub fn has_packages_to_install(&self) -> bool {
        self.machine.packaging != Packaging::AwaitsReboot && self.unmet().any(|need| need.is_installed())
    }

    /// `may_reboot` where no node runs yet. Returns what the node's start waits for.
    pub fn add_to(&self, builder: &mut Builder, after: &[Index], may_reboot: bool) -> Vec<Index> {
        if self.node.rendered.system.is_some() {
            return after.to_vec();
        }
        let (node, target) = (&self.node.identity, Some(self.target));
        let is_layered = self.machine.packaging != Packaging::Live;
        let (packages, settings): (Vec<HostRequirement>, Vec<HostRequirement>) = self
            .unmet()
            .filter(|need| *need != HostRequirement::TailnetRoutes)
            .partition(HostRequirement::is_installed);
        let mut installed = after.to_vec();
        // What a new machine lacks is known only once it exists.
        if self.has_packages_to_install() || !self.machine.exists || (may_reboot && !packages.is_empty()) {
            let may_reboot = may_reboot && (is_layered || !self.machine.exists);
            installed = vec![builder.add(
                Action::InstallDeps { packages: packages.clone(), may_reboot },
                node,
                target,
                installed,
            )];
        }
        let mut steps = installed.clone();
        let undo: Vec<HostRequirement> = self
            .machine
            .ours
            .difference(&self.node.needs)
            .filter(|need| !self.machine.own_needs.contains(need))
            .cloned()
            .collect();
        // A setting may need a layered package, which is there only after the reboot that the next plan holds.
        if is_layered && !may_reboot && !packages.is_empty() {
            builder.mark_provisional(format!(
                "{} layers its packages, and is rebooted within the rollout's limits if they need that",
                node.name
            ));
        } else if !settings.is_empty() || !undo.is_empty() {
            steps.push(builder.add(Action::ConfigureHost { meet: settings, undo }, node, target, installed.clone()));
        }
        let after = if is_layered || !self.machine.exists { installed } else { after.to_vec() };
        steps.extend(self.stage(builder, after));
        steps
    }

    pub fn stage(&self, builder: &mut Builder, after: Vec<Index>) -> Option<Index> {
        let node = &self.node.identity;
        let is_there = self.node.rendered.system.is_some() || self.machine.staged.contains(&self.node.version);
        if !is_there && !builder.staged.contains_key(&node.name) {
            let step = builder.add(Action::StageBinary, node, Some(self.target), after);
            builder.staged.insert(node.name.clone(), step);
        }
        builder.staged.get(&node.name).copied()
    }

    /// What can be done only once the node is in the cluster.
    pub fn finish(&self, builder: &mut Builder, after: &[Index]) {
        if self.unmet().any(|need| need == HostRequirement::TailnetRoutes) {
            let action = Action::ConfigureHost { meet: vec![HostRequirement::TailnetRoutes], undo: Vec::new() };
            builder.add(action, &self.node.identity, Some(self.target), after.iter().copied());
        }
    }
}
