//! Which nodes get their new names in this plan. The planner blocks those that cannot.

use std::collections::BTreeMap;

use super::Desired;
use crate::config::Node;
use crate::observed::{ClusterView, Observed, Record, Rename};
use crate::types::names::{Identity, KubeName};

impl Desired {
    pub(super) fn with_renames(mut self, observed: &Observed) -> Self {
        let Some(view) = observed.cluster.known() else { return self };
        let mut undeclared: BTreeMap<&KubeName, Vec<&Record>> = BTreeMap::new();
        for record in view.records.values().filter(|record| !self.nodes.contains_key(&record.identity.name)) {
            undeclared.entry(&record.identity.kube_name).or_default().push(record);
        }
        let renames = self.nodes.values().filter(|node| !node.skip).filter_map(|node| {
            let namesakes = undeclared.get(&node.identity.kube_name).map(Vec::as_slice).unwrap_or_default();
            self.rename(node, namesakes, observed, view)
        });
        self.renames = renames.collect();
        self
    }

    /// `namesakes` are the records with the node's Kubernetes name whose own names have left the file. They count with
    /// or without `was`: a rename that was cut short leaves one, and so does a snapshot from before it.
    fn rename(&self, node: &Node, namesakes: &[&Record], observed: &Observed, view: &ClusterView) -> Option<Rename> {
        let Identity { name, role, .. } = &node.identity;
        let machine = observed.machine(&node.host).ok()?;
        let installation = machine.installation_of(&self.cluster.name).filter(|found| found.cluster_id == view.id)?;
        let own = view.records.get(name);
        let is_name_taken = own.is_some_and(|own| own.machine != machine.id || own.identity != node.identity);
        if is_name_taken || !node.answers_to(&installation.identity) {
            return None;
        }
        let is_left_over = |record: &&&Record| {
            record.identity.role == *role
                && record.place.native().is_some()
                && (record.machine == machine.id || own.is_some())
        };
        let mut former: Vec<_> =
            namesakes.iter().filter(is_left_over).map(|record| record.identity.name.clone()).collect();
        let marked = &installation.identity.name;
        if marked != name && !former.contains(marked) {
            if view.records.contains_key(marked) || self.nodes.contains_key(marked) {
                return None;
            }
            former.push(marked.clone());
        }
        (!former.is_empty()).then(|| Rename { name: name.clone(), machine: machine.id.clone(), former })
    }
}
