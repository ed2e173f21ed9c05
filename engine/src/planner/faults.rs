//! Mistakes that a cluster may have already. A plan refuses to bring one in, and only warns of one that is there.

use super::builder::Builder;
use crate::desired::Desired;
use crate::observed::Observed;
use crate::types::problem::Evidence;

/// Returns the refusals.
pub fn judge(desired: &Desired, observed: &Observed, builder: &mut Builder) -> Vec<String> {
    let (present, new): (Vec<_>, Vec<_>) = desired
        .faults
        .iter()
        .partition(|fault| fault.evidence.iter().all(|evidence| holds(evidence, desired, observed)));
    present.into_iter().for_each(|fault| builder.warn(&fault.message));
    new.into_iter().map(|fault| fault.message.clone()).collect()
}

fn holds(evidence: &Evidence, desired: &Desired, observed: &Observed) -> bool {
    let mut installations = observed.installations(&desired.cluster.name).map(|(_, installation)| installation);
    match (evidence, observed.cluster.known()) {
        (Evidence::Line(words), _) => installations.any(|installation| {
            let documents = installation.applied.documents.values().chain(installation.files.values());
            documents.flat_map(|lines| lines.iter()).any(|line| words.iter().all(|word| line.shown.contains(word)))
        }),
        // While the API is down no stack is applied, and a repair must not be refused.
        (Evidence::Stack(_) | Evidence::Object(_), None) => installations.next().is_some(),
        (Evidence::Stack(name), Some(view)) => view.stacks.contains_key(name),
        (Evidence::Object(id), Some(view)) => view.stacks.values().any(|inventory| inventory.objects.contains(id)),
    }
}
