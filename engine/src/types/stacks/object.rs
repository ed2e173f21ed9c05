//! One Kubernetes object.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::types::failure::Failure;
use crate::types::names::is_dns_name;
use crate::types::sops;

/// The label that names an object's stack.
pub const LABEL: &str = "clusterplan/stack";
/// The annotation that tells an edit in the file from one in the cluster.
pub const CHECKSUM: &str = "clusterplan/checksum";

/// The annotation of an object that SOPS had encrypted, whose values stay hidden even once the file has dropped them.
pub const ENCRYPTED: &str = "clusterplan/encrypted";
/// Begins the name of the ConfigMap that stands for a chart where no Helm controller runs.
pub const CHART_RECORD: &str = "clusterplan-chart-";

pub(super) const INPUTS: &str = "Inputs";

/// An object's identity, which its API version is no part of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ObjectId {
    pub group: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

#[derive(Clone)]
pub struct Object {
    pub id: ObjectId,
    pub body: Arc<Value>,
    /// Not keyed, so it goes on the object and nowhere else.
    pub checksum: String,
    /// If it was decrypted: the values that were not encrypted, which alone may be shown.
    pub readable: Option<Arc<BTreeSet<String>>>,
    /// The file or the kustomization that it comes from, for messages.
    pub origin: Option<Arc<str>>,
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}

impl ObjectId {
    pub fn namespace_called(name: &str) -> Self {
        ObjectId { group: String::new(), kind: "Namespace".into(), namespace: None, name: name.into() }
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Whether other objects cannot exist without it.
    pub fn is_definition(&self) -> bool {
        self.is_crd() || self.is("", "Namespace")
    }

    /// Whether it is a webhook's configuration, or an admission policy or its binding.
    pub fn configures_admission(&self) -> bool {
        self.group == "admissionregistration.k8s.io"
    }

    /// Whether deleting it can delete data.
    pub fn holds_data(&self) -> bool {
        let is_volume = self.is("", "PersistentVolumeClaim") || self.is("", "PersistentVolume");
        self.is_definition() || is_volume || self.is_chart()
    }

    /// Whether a chart is installed for as long as it exists.
    pub fn is_chart(&self) -> bool {
        self.is("helm.cattle.io", "HelmChart") || self.is_chart_record()
    }

    pub fn is_chart_record(&self) -> bool {
        self.is("", "ConfigMap")
            && self.name.starts_with(CHART_RECORD)
            && self.namespace.as_deref() == Some("kube-system")
    }

    /// The part of a chart's object that names its source, its namespace and its values.
    pub fn chart_settings<'a>(&self, body: &'a Value) -> &'a Value {
        &body[if self.is_chart_record() { "data" } else { "spec" }]
    }

    /// Whether it stands for objects that are not known.
    pub fn is_stand_in(&self) -> bool {
        self.is("", INPUTS)
    }

    /// Whether a plan that deletes it must call that out, although it needs no consent.
    pub fn is_stateful(&self) -> bool {
        self.is("", "Secret") || self.is("apps", "StatefulSet")
    }

    /// A guess, for when no cluster can be asked.
    pub fn is_usually_namespaced(&self) -> bool {
        const OTHERS: &str = "Namespace Node PersistentVolume CustomResourceDefinition APIService StorageClass PriorityClass \
            IngressClass RuntimeClass GatewayClass CSIDriver FlowSchema PriorityLevelConfiguration VolumeSnapshotClass Inputs \
            ValidatingWebhookConfiguration MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding";
        let is_cluster_wide = self.kind.starts_with("Cluster") && self.kind != "Cluster";
        !is_cluster_wide && !OTHERS.split_whitespace().any(|kind| kind == self.kind)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        write!(
            f,
            "{}{}{} {namespace}{}",
            self.kind,
            if self.group.is_empty() { "" } else { "." },
            self.group,
            self.name
        )
    }
}

impl From<ObjectId> for String {
    fn from(id: ObjectId) -> String {
        id.to_string()
    }
}

impl TryFrom<String> for ObjectId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (kind, place) = text.split_once(' ').ok_or("not an object's name")?;
        let (kind, group) = kind.split_once('.').unwrap_or((kind, ""));
        let (namespace, name) =
            place.split_once('/').map_or((None, place), |(namespace, name)| (Some(namespace.into()), name));
        Ok(ObjectId { group: group.into(), kind: kind.into(), namespace, name: name.into() })
    }
}

impl Object {
    /// Whether it is an APIService or a CustomResourceDefinition in that object's API group.
    pub fn provides_api_of(&self, id: &ObjectId) -> bool {
        (self.id.is("apiregistration.k8s.io", "APIService") || self.id.is_crd())
            && self.body["spec"]["group"] == *id.group
    }

    /// Leaves out what only the cluster writes, as in a manifest that was exported from one.
    pub fn new(mut body: Value) -> Result<Self, Failure> {
        let text = |pointer: &str| body.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
        let (api_version, kind) = text("/apiVersion").zip(text("/kind")).ok_or("it lacks `apiVersion` or `kind`")?;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        if !(group.is_empty() || is_dns_name(group, 253))
            || !is_dns_name(version, 63)
            || !kind.chars().all(char::is_alphanumeric)
        {
            return Err("its `apiVersion` or `kind` is malformed".into());
        }
        let name = text("/metadata/name").filter(|name| !name.contains(['/', '%']) && ![".", ".."].contains(name));
        let name = name.ok_or(format!("the {kind} needs a `metadata.name` that is a string, without `/` or `%`"))?;
        if name.contains(['“', '”', '‘', '’']) {
            return Err(format!("the name {name} has curly quotes; replace them with straight ones").into());
        }
        let namespace = text("/metadata/namespace");
        if namespace.is_some_and(|namespace| !is_dns_name(namespace, 63)) {
            return Err(format!("the namespace of {name} is malformed").into());
        }
        let id = ObjectId {
            group: group.into(),
            kind: kind.into(),
            namespace: namespace.map(Into::into),
            name: name.into(),
        };
        for key in ["labels", "annotations"] {
            if !matches!(body["metadata"][key], Value::Null | Value::Object(_)) {
                return Err(format!("the {key} of {id} are not a map").into());
            }
        }

        body.as_object_mut().map(|fields| fields.remove("status"));
        body["metadata"].as_object_mut().into_iter().for_each(|metadata| {
            metadata.retain(|key, _| {
                !["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"].contains(&key.as_str())
            });
        });
        body.pointer_mut("/metadata/annotations")
            .and_then(Value::as_object_mut)
            .map(|annotations| annotations.remove("kubectl.kubernetes.io/last-applied-configuration"));
        if id.is("", "Secret") {
            encode_string_data(&mut body)
                .ok_or(format!("the data of {id} must be a map of strings; put numbers in quotes"))?;
        }
        let checksum = hex::encode(&digest::digest(&digest::SHA256, body.to_string().as_bytes()).as_ref()[..16]);
        Ok(Object { id, body: Arc::new(body), checksum, readable: None, origin: None })
    }

    /// Notes where the objects come from.
    pub fn all_from(objects: Vec<Object>, origin: impl fmt::Display) -> Vec<Object> {
        let origin: Arc<str> = origin.to_string().into();
        objects.into_iter().map(|object| Object { origin: Some(Arc::clone(&origin)), ..object }).collect()
    }

    pub fn api_version(&self) -> &str {
        self.body["apiVersion"].as_str().unwrap_or_default()
    }

    /// YAML takes `2024` and `no` for something other than strings, and such an object goes to the default namespace.
    pub fn has_mistyped_namespace(&self) -> bool {
        !matches!(self.body["metadata"]["namespace"], Value::String(_) | Value::Null) && self.id.is_usually_namespaced()
    }

    /// Whether Kubernetes deletes it once it has run.
    pub fn is_fleeting(&self) -> bool {
        self.id.is("batch", "Job") && self.body["spec"]["ttlSecondsAfterFinished"].is_number()
    }

    /// The group and kind, if it is a CustomResourceDefinition.
    pub fn defines(&self) -> Option<(&str, &str)> {
        let spec = self.id.is_crd().then(|| &self.body["spec"])?;
        spec["group"].as_str().zip(spec["names"]["kind"].as_str())
    }

    pub fn place(&mut self, is_namespaced: bool, default: &str) {
        let written = self.body["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty());
        self.id.namespace = is_namespaced.then(|| written.unwrap_or(default).to_owned());
    }
}

/// A key that is dropped from `stringData` would otherwise stay in the Secret.
fn encode_string_data(secret: &mut Value) -> Option<()> {
    let Some(plain) = secret.as_object_mut()?.remove("stringData").filter(|data| !data.is_null()) else {
        return Some(());
    };
    matches!(secret["data"], Value::Null | Value::Object(_)).then_some(())?;
    for (key, value) in plain.as_object()? {
        let text = if value.is_null() { "" } else { value.as_str()? };
        secret["data"][key] = if sops::is_ciphertext(text) { text.into() } else { BASE64_STANDARD.encode(text).into() };
    }
    Some(())
}
