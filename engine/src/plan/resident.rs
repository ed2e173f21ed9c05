//! The operations on a node that stays, the same for servers and agents.

use super::builder::{Builder, Index};
use super::host::Preparation;
use super::survey::{Resident, Survey};
use crate::observed::{Packaging, Service};
use crate::operation::Action;

impl Resident<'_> {
    pub fn needs_start(&self) -> bool {
        self.installation.service != Service::Running || !self.installation.starts_at_boot
    }

    /// What takes the whole machine down, pods and all.
    fn reboot(&self) -> Option<Action> {
        let resize = self
            .node
            .provision
            .as_ref()
            .filter(|_| self.is_resized)
            .map(|it| Action::UpdateMachine { settings: it.settings.clone() });
        resize.or((self.machine.packaging == Packaging::AwaitsReboot).then_some(Action::Reboot))
    }

    pub fn must_restart(&self) -> bool {
        self.is_outdated || self.reboot().is_some()
    }

    /// Whether it is up, and must be taken down for a moment.
    pub fn must_be_disrupted(&self) -> bool {
        self.up && (self.must_restart() || self.installation.service == Service::Starting)
    }

    /// Adds whatever the node needs, and returns the last operation that others may wait for.
    pub fn add_to(&self, survey: &Survey<'_>, builder: &mut Builder, after: &[Index]) -> Option<Index> {
        let (node, target) = (&self.node.identity, Some(&self.target));
        let preparation = Preparation { node: self.node, machine: self.machine, target: &self.target };
        let mut last = preparation.add_to(builder, &[], false);
        last.extend(after);
        let is_minor_upgrade =
            self.upgrades_from.is_some_and(|old| survey.desired.cluster.version.minors_after(old) > 0);
        // Kubernetes supports no kubelet's minor upgrade under running pods. A lone node's have nowhere to go.
        let drains = self.up
            && (is_minor_upgrade || self.reboot().is_some())
            && survey.view().is_some_and(|view| view.nodes.len() > 1);
        let restarts = self.is_outdated || (self.must_be_disrupted() && self.reboot().is_none());
        let service = if restarts { Some(Action::Restart) } else { self.needs_start().then_some(Action::Start) };

        let mut steps = Vec::new();
        steps.extend(drains.then_some((Action::Drain { leaving: false }, None)));
        steps.extend(service.into_iter().chain(self.reboot()).map(|action| (action, target)));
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
