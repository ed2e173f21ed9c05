//! What a plan's drains do to pods.

use super::inputs::Inputs;
use super::node_pods::NodePods;
use crate::config::UnmanagedPods;
use crate::plan::{Action, Operation, Plan};
use crate::types::words;

/// For a drain: what runs on its node, and whether the pods without a controller stay there.
fn at_stake<'a>(operation: &Operation, inputs: &Inputs<'a>) -> Option<(&'a NodePods, bool)> {
    let Action::Drain { leaving } = operation.action else { return None };
    let keeps_unmanaged = !leaving && inputs.desired.rollout.unmanaged_pods == UnmanagedPods::Keep;
    Some((inputs.workloads.get(&operation.node.as_ref()?.kube_name)?, keeps_unmanaged))
}

pub fn evictions(operation: &Operation, inputs: &Inputs<'_>) -> Option<Vec<String>> {
    let (workloads, keeps_unmanaged) = at_stake(operation, inputs)?;
    Some(
        workloads
            .pods
            .iter()
            .filter(|pod| !keeps_unmanaged || !workloads.unmanaged_pods.contains(pod))
            .cloned()
            .collect(),
    )
}

pub fn warnings(plan: &Plan, inputs: &Inputs<'_>) -> Vec<String> {
    let rollout = &inputs.desired.rollout;
    let mut warnings = Vec::new();
    for operation in plan.operations.iter().filter(|operation| !operation.repair) {
        let Some(((workloads, keeps_unmanaged), node)) = at_stake(operation, inputs).zip(operation.node.as_ref())
        else {
            continue;
        };
        let name = &node.name;
        let mut warn = |items: Vec<&String>, say: &dyn Fn(String) -> String| {
            warnings.extend((!items.is_empty()).then(|| say(words::list(items, 5))));
        };
        warn(workloads.spent_budgets.iter().collect(), &|budgets| {
            format!("the drain of {name} will wait: the disruption budget {budgets} allows no eviction now")
        });
        warn(workloads.unmanaged_pods.iter().collect(), &|pods| match rollout.unmanaged_pods {
            UnmanagedPods::Block => format!("the drain of {name} will stop at pods with no controller: {pods}"),
            _ if keeps_unmanaged => format!("pods with no controller stay on {name}: {pods}"),
            _ => format!("{name} runs pods that nothing will create again: {pods}"),
        });
        let is_evicted = |pod: &&String| !keeps_unmanaged || !workloads.unmanaged_pods.contains(pod);
        warn(
            workloads.pods_with_empty_dirs.iter().filter(is_evicted).collect(),
            &|pods| match rollout.spares_empty_dirs {
                true => format!("the drain of {name} will stop at pods with an emptyDir: {pods}"),
                false => format!("the drain of {name} deletes the emptyDir data of {pods}"),
            },
        );
        let overlaps = workloads.overlapping_budgets.iter().filter(|(pod, _)| is_evicted(pod));
        let overlaps: Vec<_> = overlaps.map(|(pod, budgets)| format!("{pod} ({})", words::list(budgets, 5))).collect();
        warn(overlaps.iter().collect(), &|pods| {
            format!(
                "the drain of {name} will fail at pods that several disruption budgets select: {pods}; leave each pod one"
            )
        });
    }
    warnings
}
