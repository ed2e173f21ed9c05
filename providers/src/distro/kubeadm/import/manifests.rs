//! What was edited by hand in a control plane's manifest.

use std::collections::BTreeMap;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::words::printable;
use serde_json::{Map, Value, json};

pub type Flags = BTreeMap<String, String>;

/// Lists that a strategic merge patch merges, each by this field.
const MERGE_KEYS: [(&str, &str); 5] = [
    ("containers", "name"),
    ("volumes", "name"),
    ("env", "name"),
    ("volumeMounts", "mountPath"),
    ("ports", "containerPort"),
];

/// Takes the component's flags out of its manifest.
pub fn take_flags(manifest: &mut Value) -> Result<Flags, Failure> {
    let container =
        manifest.pointer_mut("/spec/containers/0").and_then(Value::as_object_mut).ok_or("it has no container")?;
    let words = ["command", "args"].map(|key| container.remove(key).unwrap_or_default());
    let mut flags = Flags::new();
    for word in words.iter().filter_map(Value::as_array).flatten().skip(1) {
        let flag = word
            .as_str()
            .and_then(|word| word.strip_prefix("--"))
            .ok_or("its command has a word that is no flag; write each as --NAME=VALUE")?;
        let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
        if flags.insert(name.into(), value.into()).is_some() {
            return Err(format!("it gives `{}` twice, which `args` cannot", printable(name)).into());
        }
    }
    Ok(flags)
}

/// The strategic merge patch that makes `actual` of `generated`. Absent if they are the same.
pub fn patch(generated: &Value, actual: &Value) -> Option<Value> {
    let (Value::Object(before), Value::Object(after)) = (generated, actual) else {
        return (generated != actual).then(|| actual.clone());
    };
    let mut changes = Map::new();
    for key in before.keys().chain(after.keys()) {
        let (old, new) = (&generated[key], &actual[key]);
        let change = match (MERGE_KEYS.into_iter().find(|(list, _)| list == key), old.as_array().zip(new.as_array())) {
            (Some((_, field)), Some((old, new))) => list_patch(old, new, field),
            _ => patch(old, new),
        };
        changes.extend(change.map(|change| (key.clone(), change)));
    }
    (!changes.is_empty()).then(|| changes.into())
}

fn list_patch(before: &[Value], after: &[Value], field: &str) -> Option<Value> {
    let twin = |list: &[Value], entry: &Value| list.iter().find(|other| other[field] == entry[field]).cloned();
    let changed = after.iter().filter_map(|entry| {
        let mut change = patch(&twin(before, entry).unwrap_or_default(), entry)?;
        change.as_object_mut()?.insert(field.into(), entry[field].clone());
        Some(change)
    });
    let removed = before
        .iter()
        .filter(|entry| twin(after, entry).is_none())
        .map(|entry| json!({ field: entry[field], "$patch": "delete" }));
    let changes: Vec<Value> = changed.chain(removed).collect();
    (!changes.is_empty()).then(|| changes.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_holds_what_was_added_changed_and_removed_and_nothing_else() {
        let pod = |volumes: Value, cpu: &str| json!({ "spec": { "volumes": volumes, "containers": [{ "name": "api", "image": "a", "resources": { "cpu": cpu } }] } });
        let generated = pod(json!([{ "name": "kept" }, { "name": "gone" }]), "1");
        assert_eq!(patch(&generated, &generated), None);
        let expected = json!({ "spec": {
            "containers": [{ "name": "api", "resources": { "cpu": "2" } }],
            "volumes": [{ "name": "new", "emptyDir": {} }, { "name": "gone", "$patch": "delete" }],
        } });
        assert_eq!(
            patch(&generated, &pod(json!([{ "name": "kept" }, { "name": "new", "emptyDir": {} }]), "2")),
            Some(expected)
        );
    }
}
