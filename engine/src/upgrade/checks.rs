//! The checks that a plan and `clusterplan upgrade` share, by what they need to see.

use jiff::civil::Date;

use super::step::Step;
use super::tables::{self, Minor};
use super::usage::{HelmRelease, Usage};
use super::{apis, charts};
use crate::config::{Concern, Topic};
use crate::desired::Desired;
use crate::observed::{Inventory, Observed, Seen};
use crate::types::version::Version;
use crate::types::words;

pub fn of_stacks(step: Step, desired: &Desired, observed: &Observed) -> Vec<Concern> {
    let each = desired.stacks.iter().flat_map(|(name, stack)| {
        let inventory = observed.cluster.known().and_then(|view| view.stacks.get(name));
        apis::in_stack(step, name, stack, stack.is_bootstrap && inventory.is_some_and(Inventory::is_handed_over))
    });
    each.collect()
}

fn releases(usage: &Usage) -> &[HelmRelease] {
    usage.releases.known().map_or(&[], Vec::as_slice)
}

pub fn of_usage(step: Step, desired: &Desired, usage: &Usage) -> Vec<Concern> {
    let in_releases = releases(usage).iter().flat_map(|release| apis::in_release(step, release));
    let requests = usage.requests.known().into_iter().flatten().filter_map(|request| apis::in_request(step, request));
    let ranges = charts::ranges(&desired.stacks, releases(usage));
    in_releases.chain(requests).chain(ranges.iter().filter_map(|range| range.concern(step))).collect()
}

pub fn of_support(version: Version, today: Option<Date>) -> Option<Concern> {
    let (end, release) = (tables::end_of_support(version), Minor(version.minor()));
    let when = match end {
        Some(end) if end < today? => format!("ended on {end}"),
        None if tables::is_ancient(version) => "has ended".into(),
        _ => return None,
    };
    Some(Concern::warning(Topic::Support, format!("Kubernetes's support of {release} {when}; do not stay on it")))
}

/// What the checks could not see, as sentences.
pub fn blind_spots(desired: &Desired, usage: &Usage) -> Vec<String> {
    let mut spots = Vec::new();
    match (&usage.releases, &usage.requests) {
        (Seen::Unknown { cause }, Seen::Unknown { cause: other }) if cause == other => {
            spots.push(format!("the Helm releases and the API's clients were not checked for removed APIs: {cause}"));
        }
        (Seen::Unknown { cause }, _) => spots.push(format!("the Helm releases were not checked: {cause}")),
        _ => {}
    }
    if let Seen::Unknown { cause } = &usage.requests
        && !spots.iter().any(|spot| spot.ends_with(cause))
    {
        spots.push(format!("the API's clients were not checked: {cause}"));
    }
    let mut name = |names: String, sentence: fn(&str) -> String| {
        spots.extend((!names.is_empty()).then(|| sentence(&names)));
    };
    let unread = releases(usage).iter().filter(|release| release.objects.is_none());
    name(words::list(unread.map(|release| format!("{}/{}", release.namespace, release.name)), 10), |names| {
        format!("the Helm releases {names} were not checked for removed APIs: their records cannot be read")
    });
    if let Some(releases) = usage.releases.known() {
        name(words::list(charts::not_installed(&desired.stacks, releases).map(|chart| &chart.name), 10), |names| {
            format!("the charts {names} were not checked for removed APIs: they are not installed as the file has them")
        });
    }
    let opaque = desired.stacks.iter().filter(|(_, stack)| stack.is_opaque());
    name(words::list(opaque.map(|(name, _)| name), 10), |names| {
        format!("the stacks {names} were not checked for removed APIs in full: they were not fetched or built")
    });
    spots
}
