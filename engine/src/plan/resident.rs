//! The operations on a node that stays, the same for servers and agents.

use super::builder::{Builder, Index};
use super::survey::{Resident, Survey};
use crate::observed::Service;
use crate::operation::Action;

impl Resident<'_> {
    /// Whether it is up, and must be taken down for a moment.
    pub fn must_be_disrupted(&self) -> bool {
        self.up && (self.is_outdated || self.installation.service == Service::Starting)
    }

    /// Adds whatever the node needs, and returns the last operation that others may wait for.
    pub fn add_to(&self, survey: &Survey<'_>, builder: &mut Builder, after: &[Index]) -> Option<Index> {
        let (node, target) = (&self.node.identity, Some(&self.target));
        let mut last = builder.prepare(node, &self.target, self.machine);
        last.extend(after);
        let mut steps = Vec::new();
        let is_minor_upgrade =
            self.upgrades_from.is_some_and(|old| survey.desired.cluster.version.minors_after(old) > 0);
        // Kubernetes supports no kubelet's minor upgrade under running pods. A lone node's have nowhere to go.
        let drains = self.up && is_minor_upgrade && survey.view().is_some_and(|view| view.nodes.len() > 1);
        if drains {
            steps.push((Action::Drain { leaving: false }, None));
        }
        if self.is_outdated || self.must_be_disrupted() {
            steps.push((Action::Restart, target));
        } else if self.needs_start() {
            steps.push((Action::Start, target));
        }
        if drains || self.cordoned_by_us {
            steps.push((Action::Uncordon, None));
        }
        let mut end = None;
        for (action, target) in steps {
            let step = builder.add(action, node, target, last);
            last = vec![builder.mark_repair(step, !self.up)];
            end = Some(step);
        }
        end
    }
}
