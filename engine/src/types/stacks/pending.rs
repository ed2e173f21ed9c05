//! The parts of a stack that have yet to become objects.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use super::manifest;
use super::object::Object;
use crate::types::failure::Failure;
use crate::types::secret::{Fingerprint, FingerprintKey, SecretRef};
use crate::types::sops;

/// Saved plans hold a digest of what is serialized here.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Pending {
    Download {
        url: String,
        sha256: String,
        /// A way to log in.
        #[serde(skip)]
        headers: BTreeMap<String, SecretRef>,
    },
    Kustomization {
        folder: PathBuf,
        /// The visible files of its folder and of its bases.
        inputs: BTreeMap<String, Fingerprint>,
        /// The other files that it names. They have a digest of their own, which the first saved plans lack.
        #[serde(skip)]
        more_inputs: BTreeMap<String, Fingerprint>,
    },
    /// Manifests that SOPS has encrypted.
    Encrypted { path: PathBuf, text: Arc<str> },
    /// A Secret, without its `data`, and where each entry comes from.
    Secret { body: Value, data: BTreeMap<String, SecretRef> },
}

impl Pending {
    /// Its objects as far as they can be told with no secret. Absent if not even their names can.
    pub(super) fn stand_ins(&self) -> Option<Vec<Object>> {
        match self {
            Pending::Download { .. } | Pending::Kustomization { .. } => None,
            Pending::Encrypted { path, text } => {
                let documents = manifest::documents(text).ok()?.into_iter().map(sops::without_metadata);
                let objects = Object::all_from(manifest::objects_in(documents.collect()).ok()?, path.display());
                objects.iter().all(|object| !sops::is_ciphertext(&object.id.name)).then_some(objects)
            }
            Pending::Secret { body, data } => {
                Some(vec![Pending::secret(body, data, |source| Ok(json!(source).to_string())).ok()?])
            }
        }
    }

    pub fn secret(
        body: &Value,
        data: &BTreeMap<String, SecretRef>,
        reveal: impl Fn(&SecretRef) -> Result<String, Failure>,
    ) -> Result<Object, Failure> {
        let mut body = body.clone();
        for (key, source) in data {
            body["stringData"][key] =
                reveal(source).map_err(|failure| failure.context(format!("`{key}` is not to be had")))?.into();
        }
        Object::new(body)
    }

    /// What it is made from, to be shown in place of its objects.
    pub(super) fn inputs(&self) -> Value {
        match self {
            Pending::Download { url, sha256, .. } => json!({ "url": url, "sha256": sha256 }),
            Pending::Kustomization { inputs, more_inputs, .. } => {
                json!({ "binaryData": inputs.iter().chain(more_inputs).collect::<BTreeMap<_, _>>() })
            }
            Pending::Encrypted { path, text } => {
                let documents = manifest::documents(text).unwrap_or_default().into_iter().map(sops::without_metadata);
                json!({ "file": path, "documents": documents.collect::<Value>() })
            }
            Pending::Secret { data, .. } => {
                json!({ "binaryData": FingerprintKey::new(b"").fingerprint(json!(data).to_string()) })
            }
        }
    }
}
