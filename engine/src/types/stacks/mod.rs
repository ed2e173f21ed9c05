//! Stacks: Kubernetes objects that are applied, and pruned, together. A chart is a stack too.

mod chart;
pub mod kustomization;
pub mod manifest;
mod object;
pub mod outline;
mod pending;
pub mod summary;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::names::StackName;

pub use self::chart::*;
pub use self::object::{CHART_RECORD, CHECKSUM, ENCRYPTED, LABEL, Object, ObjectId};
pub use self::pending::Pending;

pub type Stacks = BTreeMap<StackName, Stack>;

/// The record of one must fit in a ConfigMap.
pub const MAX_OBJECTS: usize = 5000;

#[derive(Clone, Debug)]
pub struct Stack {
    pub kind: StackKind,
    pub objects: Vec<Object>,
    /// What has yet to be fetched or built, or could not be.
    pub pending: Vec<Pending>,
    /// Why `pending` could not be turned into objects.
    pub fault: Option<String>,
    /// For objects that name none.
    pub namespace: String,
    /// The table in the file that it comes from, if that makes several stacks.
    pub group: Option<StackName>,
    pub depends_on: BTreeSet<StackName>,
    pub waits: bool,
    pub timeout: Duration,
    pub is_bootstrap: bool,
    /// Whether it takes fields back from controllers too.
    pub forces: bool,
    /// Whether it may be pruned of its last object.
    pub allows_empty: bool,
    /// Whether an object may be deleted and made again, to change a field that cannot change.
    pub allows_replacement: bool,
    /// What a chart's objects were made from.
    pub chart: Option<Arc<Chart>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StackKind {
    #[default]
    Stack,
    Chart,
}

impl std::fmt::Display for StackKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Stack {
    /// All that decides what it does, for a digest. Its name and its fault say no more than the rest.
    pub fn meaning(&self) -> Value {
        let Stack {
            objects,
            pending,
            namespace,
            depends_on,
            waits,
            timeout,
            is_bootstrap,
            forces,
            allows_empty,
            allows_replacement,
            chart: _,
            kind: _,
            group: _,
            fault: _,
        } = self;
        let objects: Vec<_> = objects.iter().map(|object| &object.checksum).collect();
        let meaning = json!([objects, pending, namespace, depends_on, waits, timeout, is_bootstrap, forces]);
        // The digest is a stored format, so a later key joins it only while it is set.
        let later = [(allows_empty, "allow_empty"), (allows_replacement, "allow_replace")];
        later.into_iter().filter(|(is_set, _)| **is_set).fold(meaning, |meaning, (_, key)| json!([meaning, key]))
    }

    /// Offline, each part that needs the network, a secret or another program has a stand-in. A stack with a fault stays as it is.
    pub fn by_inputs(&self, name: &StackName) -> Self {
        let mut stack = self.with_secrets_unread();
        if !stack.pending.is_empty() && stack.fault.is_none() {
            let inputs: Value = stack.pending.drain(..).map(|pending| pending.inputs()).collect();
            let mut body =
                json!({ "apiVersion": "v1", "kind": object::INPUTS, "metadata": { "name": name }, "from": inputs });
            if stack.namespace != "default" {
                body["namespace"] = stack.namespace.as_str().into();
            }
            stack.objects.extend(Object::new(body).ok());
        }
        stack
    }

    /// Each object that is known but for its secrets stands with their ciphertexts or their sources.
    pub fn with_secrets_unread(&self) -> Self {
        let mut stack = self.clone();
        stack.pending.retain(|pending| pending.stand_ins().map(|objects| stack.objects.extend(objects)).is_none());
        for object in &mut stack.objects[self.objects.len()..] {
            object.place(object.id.is_usually_namespaced(), &self.namespace);
        }
        stack
    }

    /// A truncated file or a bad merge looks like this.
    pub fn is_unexpectedly_empty(&self) -> bool {
        self.objects.is_empty() && self.pending.is_empty() && !self.allows_empty
    }

    /// Whether some of its objects are not known.
    pub fn is_opaque(&self) -> bool {
        !self.pending.is_empty() || self.objects.last().is_some_and(|object| object.id.is_stand_in())
    }
}

/// Gives each object a namespace or none. `ask` is the cluster's answer to whether its kind takes one.
pub fn scope(stacks: &mut Stacks, ask: impl Fn(&Object) -> Option<bool>) {
    let definitions =
        stacks.values().flat_map(|stack| &stack.objects).filter_map(|object| Some((object.defines()?, &object.body)));
    let defined: BTreeMap<(String, String), bool> = definitions
        .map(|((group, kind), body)| ((group.into(), kind.into()), body["spec"]["scope"] != "Cluster"))
        .collect();
    for stack in stacks.values_mut() {
        for object in &mut stack.objects {
            let by_definition = || defined.get(&(object.id.group.clone(), object.id.kind.clone())).copied();
            let is_namespaced = ask(object).or_else(by_definition).unwrap_or(object.id.is_usually_namespaced());
            object.place(is_namespaced, &stack.namespace);
        }
    }
}
