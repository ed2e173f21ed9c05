//! The strategic merge patches that turn one machine configuration into another.

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::masking::mask;
use clusterplan_engine::types::outline::outline_hiding;
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::stacks::{manifest, nested, overlay};
use serde_json::{Map, Value, json};

use crate::distro::talos::documents::{SECRET_FIELDS, SECRET_FIELDS_OF_1_14};
use crate::distro::talos::machine_config::MachineConfig;
use crate::distro::talos::schema;

/// Talos does not merge these tables key by key.
const WHOLE_TABLES: [&str; 3] = ["auditPolicy", "config", "configuration"];

/// A merge appends to lists and skips empty values, so what differs is deleted first, and then added.
#[derive(PartialEq)]
pub struct Edit {
    /// The fields that name its document. Empty for the one with `machine` and `cluster`.
    document: Map<String, Value>,
    keys: Vec<String>,
    /// Absent for a deletion.
    value: Option<Value>,
}

impl Edit {
    pub fn place(&self) -> String {
        self.document.get("kind").and_then(Value::as_str).map_or(self.keys.join("."), str::to_owned)
    }

    /// By the same rules that mask a plan.
    pub fn may_hold_secret(&self) -> bool {
        let names = [&SECRET_FIELDS[..], &SECRET_FIELDS_OF_1_14].concat();
        self.value.clone().is_some_and(|value| {
            let lines = outline_hiding(&nested(&self.keys, value), &FingerprintKey::new(b""), &names);
            lines.iter().any(|line| line.hidden.is_some() || mask(&line.shown) != line.shown)
        })
    }
}

fn name_of(document: &Value) -> Map<String, Value> {
    let fields = ["apiVersion", "kind", "name"].into_iter();
    fields.filter_map(|field| Some((field.to_owned(), document.get(field)?.clone()))).collect()
}

fn compare(
    old: Option<&Value>,
    new: Option<&Value>,
    document: &Map<String, Value>,
    keys: Vec<String>,
    edits: &mut Vec<Edit>,
) {
    // A component's document is changed field by field, or the patch would hold its image at the present release.
    let is_component = document.get("kind").and_then(Value::as_str).is_some_and(|kind| kind.starts_with("Kube"));
    let is_merged = (document.is_empty() || (is_component && (old.is_some() || !keys.is_empty())))
        && !keys.last().is_some_and(|key| WHOLE_TABLES.contains(&key.as_str()));
    let empty = Map::new();
    match (old.map_or(Some(&empty), Value::as_object), new.and_then(Value::as_object)) {
        _ if old == new => {}
        (Some(old), Some(new)) if is_merged && !new.is_empty() => {
            for key in new.keys().chain(old.keys().filter(|key| !new.contains_key(*key))) {
                compare(old.get(key), new.get(key), document, [&keys[..], std::slice::from_ref(key)].concat(), edits);
            }
        }
        _ => {
            let is_in_the_way = old.is_some_and(|old| new.is_none() || ![json!([]), json!({})].contains(old));
            let values = is_in_the_way.then_some(None).into_iter().chain(new.cloned().map(Some));
            edits.extend(values.map(|value| Edit { document: document.clone(), keys: keys.clone(), value }));
        }
    }
}

pub fn between(old: &MachineConfig, new: &MachineConfig) -> Result<Vec<Edit>, Failure> {
    // In their own order, which some kinds depend on.
    let (old, new) = (manifest::documents(&old.text)?, manifest::documents(&new.text)?);
    let mut names: Vec<_> = new.iter().map(name_of).collect();
    names.extend(old.iter().map(name_of).filter(|name| !names.contains(name)).collect::<Vec<_>>());
    let mut edits = Vec::new();
    for name in names {
        let [old, new] = [&old, &new].map(|documents| documents.iter().find(|document| name_of(document) == name));
        compare(old, new, &name, Vec::new(), &mut edits);
    }
    Ok(edits)
}

/// The patch with the deletions and the one with the additions, each if there are any.
pub fn texts<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> Result<[Option<String>; 2], Failure> {
    let mut patches: [Vec<Value>; 2] = Default::default();
    for Edit { document, keys, value } in edits {
        let documents = &mut patches[usize::from(value.is_some())];
        let content = nested(keys, value.clone().unwrap_or_else(schema::deletion));
        match documents.iter_mut().find(|other| name_of(other) == *document) {
            Some(begun) => overlay(begun, content),
            None => {
                let mut begun = Value::from(document.clone());
                overlay(&mut begun, content);
                documents.push(begun);
            }
        }
    }
    let [deletions, additions] = patches.map(|documents| {
        let texts: Result<Vec<_>, _> = documents.iter().map(serde_saphyr::to_string).collect();
        texts.map(|texts| (!texts.is_empty()).then(|| texts.join("---\n"))).map_err(Failure::new)
    });
    Ok([deletions?, additions?])
}
