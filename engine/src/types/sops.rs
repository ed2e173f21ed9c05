//! What can be told of a file that SOPS has encrypted, without a key.

use std::collections::BTreeSet;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::secret::{FingerprintKey, SecretRef};

/// What stands in a line for an encrypted value.
pub const SHOWN: &str = "(encrypted)";

const CIPHERTEXT_START: &str = "ENC[AES256_GCM,";

pub fn is_ciphertext(text: &str) -> bool {
    text.starts_with(CIPHERTEXT_START) && text.ends_with(']')
}

pub fn has_ciphertext(value: &Value) -> bool {
    scalars(value).iter().any(|text| text.contains(CIPHERTEXT_START))
}

/// Whether a Secret or ConfigMap was generated from an encrypted file: it has the file whole, or each line of a `.env`.
pub fn holds_encrypted_file(object: &Value) -> bool {
    object["data"].as_object().into_iter().flatten().any(|(key, value)| {
        let text = value.as_str().unwrap_or_default();
        let decoded = (object["kind"] == "Secret").then(|| BASE64_STANDARD.decode(text.replace('\n', "")).ok());
        let decoded = decoded.flatten().and_then(|bytes| String::from_utf8(bytes).ok());
        let text = decoded.as_deref().unwrap_or(text);
        text.contains(CIPHERTEXT_START) && (key == "sops_mac" || !is_ciphertext(text))
    })
}

pub fn is_encrypted(document: &Value) -> bool {
    document["sops"]["mac"].as_str().is_some_and(is_ciphertext)
}

/// The document's own entries, each encrypted value as it stands.
pub fn without_metadata(mut document: Value) -> Value {
    document.as_object_mut().map(|entries| entries.remove("sops"));
    document
}

/// Each string and number in the value.
pub fn scalars(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(list) => list.iter().flat_map(scalars).collect(),
        Value::Object(table) => table.values().flat_map(scalars).collect(),
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}

/// The values that anyone can read in the file.
pub fn readable(document: &Value) -> BTreeSet<String> {
    scalars(document).into_iter().filter(|text| !is_ciphertext(text)).collect()
}

/// The keys that lead to each encrypted value, or to the list that holds one.
pub fn encrypted_paths(value: &Value) -> Vec<Vec<String>> {
    match value {
        Value::Object(table) => {
            let below = |(key, inner): (&String, &Value)| {
                let key = key.clone();
                encrypted_paths(inner).into_iter().map(move |path| [vec![key.clone()], path].concat())
            };
            table.iter().flat_map(below).collect()
        }
        other => Vec::from_iter(scalars(other).iter().any(|text| is_ciphertext(text)).then(Vec::new)),
    }
}

pub fn value_at<'a>(document: &'a Value, keys: &[String]) -> Option<&'a Value> {
    keys.iter().try_fold(document, |value, key| value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?)))
}

/// The keys that a dotted path stands for. One of them may hold a dot itself, as `tls.key` does.
pub fn path_in(document: &Value, dotted: &str) -> Option<Vec<String>> {
    if dotted.is_empty() {
        return Some(Vec::new());
    }
    let mut splits =
        dotted.match_indices('.').map(|(end, _)| (&dotted[..end], &dotted[end + 1..])).chain([(dotted, "")]);
    splits.find_map(|(key, rest)| {
        let key = vec![key.to_owned()];
        Some([key.clone(), path_in(value_at(document, &key)?, rest)?].concat())
    })
}

/// `document` is the file as it stands, encrypted.
pub fn reference(file: &Path, document: &Value, key: Vec<String>) -> SecretRef {
    let ciphertext = value_at(document, &key).map(|value| FingerprintKey::new(b"").fingerprint(value.to_string()));
    SecretRef::Sops { file: file.to_owned(), key, ciphertext }
}
