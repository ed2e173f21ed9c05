//! The files, folders and URLs that a kustomization names.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::manifest;

pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// Manifests, or a folder with a kustomization.
    Base,
    /// The settings of a transformer or a generator, or a folder of them. They may name more files.
    Plugin,
    File,
    /// A generator's data. It is often kept out of git.
    Data,
}

const PLACES: [(&str, Use); 23] = [
    ("resources", Use::Base),
    ("bases", Use::Base),
    ("components", Use::Base),
    ("transformers", Use::Plugin),
    ("generators", Use::Plugin),
    ("validators", Use::Plugin),
    ("crds", Use::File),
    ("configurations", Use::File),
    ("patchesStrategicMerge", Use::File),
    ("patches", Use::File),
    ("patches/path", Use::File),
    ("patchesJson6902/path", Use::File),
    ("replacements/path", Use::File),
    ("openapi/path", Use::File),
    ("configMapGenerator", Use::Data),
    ("secretGenerator", Use::Data),
    // In the settings of a plugin that is built in.
    ("path", Use::File),
    ("paths", Use::File),
    ("targetFilePath", Use::File),
    ("files", Use::Data),
    ("envs", Use::Data),
    ("env", Use::Data),
    ("items", Use::Data),
];

const INLINE: [&str; 5] = ["transformers", "generators", "validators", "patchesStrategicMerge", "patches"];

/// A URL may parse as YAML too, and kustomize would still fetch it.
fn inline(text: &str) -> Option<Vec<Value>> {
    let documents = manifest::documents(text).ok().filter(|_| !text.trim_start().to_lowercase().starts_with("http"))?;
    (!documents.is_empty() && documents.iter().all(|document| document["kind"].is_string())).then_some(documents)
}

/// Calls `visit` with each name, which it may change. Go matches keys in any letter case, and so does this.
pub fn each_reference(document: &mut Value, visit: &mut dyn FnMut(&mut String, Use)) {
    for (place, usage) in PLACES {
        descend(document, place, &mut |value| match value {
            // A patch or a plugin's settings may stand in the list itself.
            Value::String(text) if let Some(documents) = inline(text).filter(|_| INLINE.contains(&place)) => {
                let plugins = documents.into_iter().filter(|_| usage == Use::Plugin);
                plugins.for_each(|mut settings| each_reference(&mut settings, visit));
            }
            Value::String(name) if usage == Use::Data => {
                let start = name.find('=').map_or(0, |sign| sign + 1);
                let mut path = name.split_off(start);
                visit(&mut path, usage);
                name.push_str(&path);
            }
            Value::String(name) => visit(name, usage),
            generator if usage == Use::Data => each_reference(generator, visit),
            _ => {}
        });
    }
}

fn descend(value: &mut Value, place: &str, visit: &mut dyn FnMut(&mut Value)) {
    let (key, rest) = place.split_once('/').unwrap_or((place, ""));
    match value {
        Value::Array(list) => list.iter_mut().for_each(|element| descend(element, place, visit)),
        found if place.is_empty() => visit(found),
        Value::Object(table) => {
            let entries = table.iter_mut().filter(|(name, _)| name.to_uppercase() == key.to_uppercase());
            entries.for_each(|(_, inner)| descend(inner, rest, visit));
        }
        _ => {}
    }
}

pub fn references(mut document: Value) -> Vec<(String, Use)> {
    let mut all = Vec::new();
    each_reference(&mut document, &mut |name, usage| all.push((name.clone(), usage)));
    all
}

/// Whether kustomize might take it for a URL or a git repository.
pub fn is_remote(name: &str) -> bool {
    let (name, first) = (name.to_lowercase(), name.split('/').next().unwrap_or_default());
    first.contains([':', '@']) || name.starts_with("github.com/") || name.contains("?ref=")
}

/// Without `.` and `..`, so that one folder has one name.
pub fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => _ = tidy.pop(),
            other => tidy.push(other),
        }
        tidy
    })
}
