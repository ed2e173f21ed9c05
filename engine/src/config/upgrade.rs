//! What a distribution tells of its releases, and of the way between two.

use serde::Serialize;

use super::tuning::Component;

/// Where upstream says which releases there are, with its URL. A mirror has the same files.
#[derive(Clone, Copy)]
pub enum Channels {
    /// `channels`, as JSON.
    Server(&'static str),
    /// `stable.txt`, and a `stable-1.N.txt` for each minor version.
    StableFiles(&'static str),
}

/// Something that stands in the way of an upgrade.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Concern {
    pub topic: Topic,
    pub blocks: bool,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    Api,
    Flag,
    Chart,
    Host,
    Etcd,
    Distribution,
    Support,
}

impl Concern {
    pub fn obstacle(topic: Topic, message: String) -> Self {
        Concern { topic, blocks: true, message }
    }

    pub fn warning(topic: Topic, message: String) -> Self {
        Concern { topic, blocks: false, message }
    }
}

/// A flag of one of Kubernetes's components.
pub struct Flag {
    pub component: Component,
    /// The key of the cluster file that sets it.
    pub key: String,
    pub name: String,
    /// It may be a secret.
    pub value: String,
}

impl Flag {
    pub const GATES: &str = "feature-gates";

    pub fn new(component: Component, key: &str, name: &str, value: &str) -> Self {
        Flag { component, key: key.into(), name: name.into(), value: value.into() }
    }

    /// The flag that the `featureGates` of a component's configuration come to.
    pub fn gates(component: Component, key: &str, gates: &serde_json::Value) -> Self {
        let gates = gates.as_object().into_iter().flatten().map(|(gate, is_on)| format!("{gate}={is_on}"));
        Flag::new(component, key, Flag::GATES, &gates.collect::<Vec<_>>().join(","))
    }
}
