//! What stands above the fold, with the objects of which the same is said taken together.

use clusterplan_engine::plan::{Highlight, ObjectAction, ObjectChange, Topic};
use clusterplan_engine::report::Report;
use clusterplan_engine::types::stacks::ObjectId;

use super::sentences::group_by;

pub const TITLE: &str = "Review first";

pub fn label(topic: Topic) -> &'static str {
    match topic {
        Topic::Power => "power",
        Topic::Image => "image",
        Topic::Rbac => "RBAC",
        Topic::Definition => "CRD",
    }
}

/// The most urgent first.
pub fn of(report: &Report) -> Vec<(&Highlight, Vec<&ObjectId>)> {
    let objects = report
        .stacks
        .iter()
        .flat_map(|stack| stack.objects.iter().chain(stack.release.iter().flat_map(|release| &release.objects)))
        .chain(&report.static_pods);
    let each =
        objects.flat_map(|object: &ObjectChange| object.highlights.iter().map(move |highlight| (highlight, object)));
    let mut groups = group_by(each, |(highlight, _)| *highlight);
    // Of one topic, what changes in a running object comes before what is new.
    groups.sort_by_key(|group| (group[0].0.topic, group[0].1.change == ObjectAction::Add));
    groups.into_iter().map(|group| (group[0].0, group.iter().map(|(_, change)| &change.object).collect())).collect()
}
