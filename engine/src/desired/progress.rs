//! Takes up the reboots or the new certificates of a run that was interrupted.

use super::Desired;
use crate::observed::Observed;
use crate::types::words;

impl Desired {
    pub(super) fn with_progress(mut self, observed: &Observed) -> Self {
        let Some((view, progress)) = observed.cluster.known().and_then(|view| Some((view, view.progress.as_ref()?)))
        else {
            return self;
        };
        let mut asked = self.nodes.values().filter(|node| !node.skip && node.is_selected_by(&self.options));
        let is_unfinished = asked.any(|node| !progress.done.contains(&node.identity.name))
            || view.nodes.values().any(|node| node.cordoned_by_us);
        let spared: Vec<_> = progress.done.difference(&self.options.served).cloned().collect();
        if is_unfinished && !spared.is_empty() && progress.flags == self.options.flags() {
            self.warnings.push(format!(
                "this resumes a run with the same flags, which has done {}; to do those again, name them with --only",
                words::list(&spared, 5)
            ));
            self.options.served.extend(spared);
        }
        self
    }
}
