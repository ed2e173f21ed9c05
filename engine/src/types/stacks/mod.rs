//! Stacks: Kubernetes objects that are applied, and pruned, together. A chart is a stack too.

pub mod manifest;
mod object;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::names::StackName;
use super::secret::{Fingerprint, SecretRef};

pub use self::object::{CHECKSUM, LABEL, Object, ObjectId};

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

#[derive(Clone, Debug, Serialize)]
pub enum Pending {
    Download {
        url: String,
        sha256: String,
    },
    /// `inputs` are the files that it is built from, as far as they can be told.
    Kustomization {
        folder: PathBuf,
        inputs: BTreeMap<String, Fingerprint>,
    },
}

/// A Helm chart, for a distribution to turn into objects.
pub struct Chart {
    pub name: StackName,
    /// Absent for one that the distribution packages.
    pub release: Option<ChartRelease>,
    pub values: Value,
    /// By dotted path.
    pub secret_values: BTreeMap<String, SecretRef>,
    pub timeout: Duration,
}

pub struct ChartRelease {
    /// Absent if `chart` is an OCI reference.
    pub repo: Option<String>,
    pub chart: String,
    pub version: String,
    pub namespace: String,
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
            kind: _,
            group: _,
            fault: _,
        } = self;
        let objects: Vec<_> = objects.iter().map(|object| &object.checksum).collect();
        let meaning = json!([objects, pending, namespace, depends_on, waits, timeout, is_bootstrap, forces]);
        // The digest is a stored format, so a later key joins it only while it is set.
        if *allows_empty { json!([meaning, "allow_empty"]) } else { meaning }
    }

    /// Offline, what needs the network or another program stands as one object that holds its inputs.
    pub fn by_inputs(&self, name: &StackName) -> Self {
        let mut stack = self.clone();
        if !self.pending.is_empty() {
            let inputs = self.pending.iter().map(|pending| match pending {
                Pending::Download { url, sha256 } => json!({ "url": url, "sha256": sha256 }),
                Pending::Kustomization { inputs, .. } => json!({ "binaryData": inputs }),
            });
            let body = json!({ "apiVersion": "v1", "kind": object::INPUTS, "metadata": { "name": name }, "from": inputs.collect::<Value>() });
            stack.objects.extend(Object::new(body).ok());
            stack.pending.clear();
        }
        stack
    }

    /// A truncated file or a bad merge looks like this.
    pub fn is_unexpectedly_empty(&self) -> bool {
        self.objects.is_empty() && self.pending.is_empty() && !self.allows_empty
    }

    /// Whether some of its objects are not known.
    pub fn is_opaque(&self) -> bool {
        !self.pending.is_empty() || self.objects.last().is_some_and(|object| object.id.kind == object::INPUTS)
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
