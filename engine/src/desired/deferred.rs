//! A new clusterplan restarts no node by itself, so a fix to what it renders waits for the node's next restart.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Desired;
use crate::config::Node;
use crate::observed::Observed;
use crate::types::words;

impl Desired {
    pub(super) fn with_fixes_deferred(mut self, observed: &Observed) -> Self {
        let defer = |node: &Node| {
            let former = node.rendered.former.as_ref()?;
            let installed = observed.installation_at(&node.host, &self.cluster.name)?;
            let restarts = self.options.rotate_certs && node.is_selected_by(&self.options);
            let has_former_files = former.files == node.rendered.files || installed.files_on_disk == former.files;
            let runs_former = has_former_files
                && installed.applied.documents == former.documents
                && installed.on_disk == former.documents
                && installed.applied_version == Some(node.version);
            (runs_former && !restarts).then(|| (node.identity.name.clone(), former.clone()))
        };
        let mut waiting: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, former) in self.nodes.values().filter_map(defer).collect::<Vec<_>>() {
            if let Some(node) = Arc::make_mut(&mut self.nodes).get_mut(&name) {
                (node.rendered.configuration.documents, node.rendered.files) = (former.documents, former.files);
            }
            former.faults.into_iter().for_each(|fault| waiting.entry(fault).or_default().push(name.clone()));
        }
        self.warnings.extend(waiting.into_iter().map(|(fault, nodes)| {
            format!(
                "until the next restart of {}, {fault}; `apply --rotate-certs` restarts them",
                words::list(nodes, 5)
            )
        }));
        self
    }
}
