//! The nodes as a plan will have them: the new ones, and the others with their new labels and taints.

use std::borrow::Cow;

use crate::observed::{Applications, ClusterView, HOSTNAME_LABEL, NAME_FIELD, PodHost, Record};
use crate::plan::{Action, Plan};

/// A new node's size and platform are not known, so it is taken to be like the one with the least memory.
pub fn with_planned_nodes<'a>(
    applications: &'a Applications,
    plan: &Plan,
    view: &ClusterView,
    joiners: &[&Record],
) -> Cow<'a, Applications> {
    let mut planned = Cow::Borrowed(applications);
    for operation in &plan.operations {
        let Action::UpdateNode { record } = &operation.action else { continue };
        let name = &record.identity.kube_name;
        let Some(node) = planned.to_mut().nodes.iter_mut().find(|node| node.name == *name) else { continue };
        if let Some(former) = view.records.get(&record.identity.name) {
            node.labels.retain(|key, _| !former.labels.contains_key(key));
            node.taints.retain(|taint| !former.taints.contains(taint));
        }
        node.labels.extend(record.labels.clone());
        node.taints.extend(record.taints.clone());
    }
    let smallest =
        applications.nodes.iter().min_by_key(|node| node.allocatable.as_ref().and_then(|room| room.get("memory")));
    for (record, model) in joiners.iter().flat_map(|record| Some((record, smallest?))) {
        let name = &record.identity.kube_name;
        let mut labels = model.labels.clone();
        labels.retain(|key, _| ["kubernetes.io/os", "kubernetes.io/arch"].contains(&key.as_str()));
        labels.extend([HOSTNAME_LABEL, NAME_FIELD].map(|key| (key.into(), name.to_string())));
        labels.extend(record.labels.clone());
        planned.to_mut().nodes.push(PodHost {
            name: name.clone(),
            labels,
            taints: record.taints.clone(),
            is_ready: true,
            is_cordoned: false,
            allocatable: model.allocatable.clone(),
        });
    }
    planned
}
