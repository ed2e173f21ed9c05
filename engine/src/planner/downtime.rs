//! Adds the forecast to a plan, and blocks one that takes down what `rollout.keep_up` names.

use crate::desired::Desired;
use crate::forecast;
use crate::observed::Observed;
use crate::plan::{Blocked, Plan};
use crate::types::options::Goal;

pub fn add_forecast(plan: &mut Plan, desired: &Desired, observed: &Observed) {
    let Some((view, applications)) = observed.cluster.known().zip(observed.applications.as_ref()) else { return };
    if plan.goal != Goal::Converge {
        return;
    }
    let outlook = forecast::of_plan(plan, &desired.rollout, view, applications);
    let guarded = outlook.applications.iter().filter(|application| desired.rollout.keeps_up(&application.id));
    let doomed = guarded.filter(|application| application.goes_down() && !desired.options.allows_downtime);
    let causes = doomed.map(|application| {
        format!(
            "`rollout.keep_up` names {}, which would go down ({}); give it more replicas and a disruption budget, or pass --allow-downtime",
            application.id, application.reason
        )
    });
    plan.refuse(causes.map(|cause| Blocked { node: None, stack: None, cause }).collect());
    plan.outlook = Some(outlook);
}

/// A pattern with a mistake in it guards nothing.
pub fn idle_patterns<'a>(desired: &'a Desired, observed: &'a Observed) -> impl Iterator<Item = String> {
    observed.applications.iter().flat_map(|applications| {
        let patterns = desired.rollout.keep_up.iter();
        let idle =
            patterns.filter(|pattern| !applications.workloads.iter().any(|workload| pattern.matches(&workload.id)));
        idle.map(|pattern| format!("`rollout.keep_up` has {pattern}, which names no workload that has pods"))
    })
}
