//! The powers of the static pods that a plan adds or changes.

use std::collections::HashSet;
use std::sync::Arc;

use super::change::Change;
use super::nodes::NodeChange;
use crate::desired::Desired;
use crate::plan::{Highlight, ObjectAction, ObjectChange, Topic};
use crate::types::document::Diff;
use crate::types::stacks::ObjectId;
use crate::types::stacks::summary::ObjectSummary;

/// A pod is a file of its own, or an entry under `pods` in a machine's configuration.
fn shows(diff: &Diff, name: &str) -> bool {
    diff.file.contains(&format!("{name}.")) || diff.lines.iter().any(|line| line.text.ends_with("pods:"))
}

/// What a pod was before is known only as masked lines, so all its powers are named.
pub fn with_powers(nodes: &[NodeChange], desired: &Desired) -> Vec<ObjectChange> {
    let (mut seen, mut pods) = (HashSet::new(), Vec::<ObjectChange>::new());
    for change in nodes {
        for (name, body) in desired.nodes.get(&change.node).into_iter().flat_map(|node| &node.tuning.static_pods) {
            if !change.diffs.iter().any(|diff| shows(diff, name)) || !seen.insert(Arc::as_ptr(body)) {
                continue;
            }
            let namespace = body["metadata"]["namespace"].as_str().map(Into::into);
            let id = ObjectId { group: String::new(), kind: "Pod".into(), namespace, name: name.clone() };
            let mut highlights = Highlight::between(&ObjectSummary::default(), &ObjectSummary::of(&id, body));
            highlights.retain(|highlight| highlight.topic == Topic::Power);
            if !highlights.is_empty() && !pods.iter().any(|pod| pod.object == id && pod.highlights == highlights) {
                let action = if change.change == Change::Change { ObjectAction::Change } else { ObjectAction::Add };
                pods.push(ObjectChange { highlights, ..ObjectChange::new(id, action) });
            }
        }
    }
    pods
}
