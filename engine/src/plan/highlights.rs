//! The parts of an object's change that stand above the fold.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::stacks::summary::ObjectSummary;
use crate::types::words;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Highlight {
    pub topic: Topic,
    /// A phrase for people, which follows the object's name.
    pub what: String,
}

/// The most urgent is first. More may be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Power,
    Image,
    Rbac,
    Definition,
}

impl Highlight {
    pub fn between(before: &ObjectSummary, after: &ObjectSummary) -> Vec<Highlight> {
        let powers = after.powers.difference(&before.powers).map(|power| (Topic::Power, power.clone()));
        let images = after.images.iter().filter_map(|(container, image)| match before.images.get(container) {
            Some(former) if former == image => None,
            Some(former) => Some((Topic::Image, format!("runs {image} in place of {former}"))),
            None => Some((Topic::Image, format!("runs {image}"))),
        });
        let rules = [("now gives", after, before), ("no longer gives", before, after)].into_iter();
        let rules =
            rules.filter_map(|(verb, has, lacks)| Some((Topic::Rbac, format!("{verb} {}", surplus(has, lacks)?))));
        let all: BTreeSet<_> =
            powers.chain(images).chain(rules).map(|(topic, what)| Highlight { topic, what }).collect();
        all.into_iter().collect()
    }
}

/// The rules that only the first has, such as "get, list for pods, services".
fn surplus(has: &ObjectSummary, lacks: &ObjectSummary) -> Option<String> {
    let mut by_grant: BTreeMap<String, Vec<&String>> = BTreeMap::new();
    for (subject, grants) in &has.rules {
        let only = grants.iter().filter(|grant| lacks.rules.get(subject).is_none_or(|other| !other.contains(*grant)));
        by_grant.entry(words::list(only, usize::MAX)).or_default().push(subject);
    }
    by_grant.remove("");
    let parts = by_grant.iter().map(|(grants, subjects)| format!("{grants} for {}", words::list(subjects, usize::MAX)));
    parts.reduce(|first, second| format!("{first}; {second}"))
}
