//! Who owns an object, and which of its fields.

use clusterplan_engine::observed::Presence;
use clusterplan_engine::types::names::StackName;
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::stacks::{CHECKSUM, ENCRYPTED, LABEL, Object};
use serde_json::Value;

use crate::kubernetes::objects::{MANAGER, PATCHER};

/// What people edit with. A change that one of these made is drift, and any other is a controller's doing.
const BY_HAND: [&str; 12] = [
    "kubectl",
    "k3s",
    "k9s",
    "helm",
    "curl",
    "mozilla",
    "node-fetch",
    "headlamp",
    "dashboard",
    "rancher",
    "before-first-apply",
    "unknown",
];

/// These write whole objects, and so also own the defaults that the API server fills in.
const WRITE_WHOLE: [&str; 5] =
    ["kubectl-client-side-apply", "kubectl-create", "kubectl-replace", "before-first-apply", "unknown"];

fn is_by_hand(manager: &str) -> bool {
    BY_HAND.iter().any(|tool| manager.to_lowercase().starts_with(tool)) && manager != "k3s"
}

/// The managers by which people change an object that Helm or we have made.
fn editors(live: &Value) -> impl Iterator<Item = (&str, &Value)> {
    managers(live)
        .filter(|(manager, _)| is_by_hand(manager) && !manager.starts_with("helm") && *manager != "kubectl-rollout")
}

fn managers(live: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    entries
        .filter(|entry| entry["subresource"] != "status")
        .map(|entry| (entry["manager"].as_str().unwrap_or_default(), entry))
}

pub fn presence(live: &Value, key: &FingerprintKey) -> Presence {
    let (metadata, labels) = (&live["metadata"], &live["metadata"]["labels"]);
    let annotation = |name: &str| metadata["annotations"][name].as_str();
    let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    let controller = owners
        .find(|owner| owner["controller"] == true)
        .and_then(|owner| Some(format!("{} {}", owner["kind"].as_str()?, owner["name"].as_str()?)));
    // Tools leave their marks on manifests that they render, so one counts only if that tool has written the object.
    let tool = managers(live).find_map(|(manager, _)| match manager {
        "kustomize-controller" | "helm-controller" => Some("Flux"),
        "argocd-controller" | "argocd-application-controller" => Some("Argo CD"),
        "helm" => Some("Helm"),
        _ => manager.starts_with("deploy@").then_some("K3s"),
    });
    Presence {
        uid: metadata["uid"].as_str().unwrap_or_default().into(),
        stack: labels[LABEL]
            .as_str()
            .filter(|_| managers(live).any(|(manager, _)| manager == MANAGER))
            .and_then(|name| name.parse().ok()),
        fingerprint: annotation(CHECKSUM).map(|checksum| key.fingerprint(checksum)),
        claimant: controller.or(tool.map(Into::into)),
        owns_claims: false,
    }
}

/// What is sent for the object.
pub fn marked(object: &Object, stack: &StackName) -> Value {
    let mut body = Value::clone(&object.body);
    body["metadata"]["labels"][LABEL] = stack.as_str().into();
    body["metadata"]["annotations"][CHECKSUM] = object.checksum.as_str().into();
    if object.readable.is_some() {
        body["metadata"]["annotations"][ENCRYPTED] = "true".into();
    }
    body["metadata"]["namespace"] = object.id.namespace.as_deref().into();
    body["metadata"].as_object_mut().into_iter().for_each(|metadata| metadata.retain(|_, value| !value.is_null()));
    body
}

/// K3s's Helm controller writes a chart back with its timeout in Go's spelling, such as `5m0s` for `300s`. That is no change.
pub fn follow_spelling(body: &mut Value, live: &Value) {
    let timeout = |chart: &Value| chart["spec"]["timeout"].as_str()?.parse::<jiff::SignedDuration>().ok();
    if body["kind"] == "HelmChart" && timeout(body).is_some() && timeout(body) == timeout(live) {
        body["spec"]["timeout"] = live["spec"]["timeout"].clone();
    }
}

/// Takes out of `body` each field to which a controller has given another value, and names them.
pub fn yield_to_controllers(body: &mut Value, live: &Value) -> Vec<String> {
    let ours = managers(live).find(|(manager, _)| *manager == MANAGER).map(|(_, entry)| &entry["fieldsV1"]);
    let mut yielded = Vec::new();
    for (manager, entry) in managers(live) {
        // An object that is taken over keeps only what an autoscaler has set.
        if ![MANAGER, PATCHER].contains(&manager)
            && !is_by_hand(manager)
            && (ours.is_some() || entry["subresource"] == "scale")
        {
            drop_owned(body, live, [&entry["fieldsV1"], ours.unwrap_or(&Value::Null)], "", &mut |path| {
                yielded.push(format!("`{path}` to {manager}"))
            });
        }
    }
    yielded
}

/// The fields of `body` to which people have given another value.
pub fn edits(body: &Value, live: &Value) -> Vec<String> {
    let mut edits = Vec::new();
    for (manager, entry) in editors(live) {
        let note = &mut |path: &str| edits.push(format!("`{path}` changed by {manager}"));
        drop_owned(&mut body.clone(), live, [&entry["fieldsV1"], &Value::Null], "", note);
    }
    edits
}

/// The fields and the entries of lists that people have added, and that `body` lacks. It names no value.
pub fn additions(body: &Value, live: &Value) -> Vec<String> {
    let mut additions = Vec::new();
    for (manager, entry) in editors(live) {
        let note = &mut |path: &str, is_entry| {
            if (is_entry || !WRITE_WHOLE.contains(&manager)) && !path.contains("kubernetes.io/") {
                additions.push(format!("`{}` added by {manager}", path.trim_start_matches('.')));
            }
        };
        find_added(body, &entry["fieldsV1"], "", note);
    }
    additions
}

fn find_added(body: &Value, owned: &Value, path: &str, note: &mut dyn FnMut(&str, bool)) {
    for (step, inner) in owned.as_object().into_iter().flatten() {
        let has_parts = inner.as_object().is_some_and(|parts| parts.keys().any(|part| part != "."));
        match step.split_once(':') {
            Some(("f", name)) if has_parts => find_added(&body[name], inner, &format!("{path}.{name}"), note),
            Some(("f", name)) if body.get(name).is_none() => note(&format!("{path}.{name}"), path == ".data"),
            Some(("k", keys)) => {
                let keys: serde_json::Map<String, Value> = serde_json::from_str(keys).unwrap_or_default();
                let names = keys.values().map(|key| key.as_str().map_or(key.to_string(), str::to_owned));
                let path = format!("{path}[{}]", names.collect::<Vec<_>>().join(","));
                match body.as_array().into_iter().flatten().find(|element| has_keys(element, &keys)) {
                    Some(ours) => find_added(ours, inner, &path, note),
                    None => note(&path, true),
                }
            }
            _ => {}
        }
    }
}

/// A key that the element lacks has its default.
fn has_keys(element: &Value, keys: &serde_json::Map<String, Value>) -> bool {
    keys.iter().all(|(key, value)| element.get(key).is_none_or(|own| own == value))
}

/// `owned` is in the form of `fieldsV1`: `f:` leads to a field, and `k:` to a list's element by its keys.
/// A field that we still share was not changed by them, so it stays.
fn drop_owned(body: &mut Value, live: &Value, [owned, shared]: [&Value; 2], path: &str, note: &mut dyn FnMut(&str)) {
    for (step, inner) in owned.as_object().into_iter().flatten() {
        match step.split_once(':') {
            Some(("f", name)) if body.get(name).is_some() && ![LABEL, CHECKSUM].contains(&name) => {
                let path = format!("{path}{}{name}", if path.is_empty() { "" } else { "." });
                if inner.as_object().is_some_and(|inner| !inner.is_empty()) {
                    drop_owned(&mut body[name], &live[name], [inner, &shared[step]], &path, note);
                } else if shared.get(step).is_none() && !is_within(&body[name], &live[name]) {
                    body.as_object_mut().map(|fields| fields.remove(name));
                    note(&path);
                }
            }
            Some(("k", keys)) => {
                let keys: serde_json::Map<String, Value> = serde_json::from_str(keys).unwrap_or_default();
                let is_same_entry = |element: &Value| has_keys(element, &keys);
                let ours = body.as_array_mut().and_then(|list| list.iter_mut().find(|element| is_same_entry(element)));
                if let Some((ours, theirs)) =
                    ours.zip(live.as_array().and_then(|list| list.iter().find(|element| is_same_entry(element))))
                {
                    drop_owned(ours, theirs, [inner, &shared[step]], &format!("{path}[]"), note);
                }
            }
            _ => {}
        }
    }
}

/// Whether `live` has all that `wanted` says. It may have more, as defaults.
fn is_within(wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        (Value::Object(wanted), Value::Object(_)) => wanted.iter().all(|(key, value)| is_within(value, &live[key])),
        (Value::Array(wanted), Value::Array(live)) => {
            wanted.len() == live.len() && wanted.iter().zip(live).all(|(a, b)| is_within(a, b))
        }
        _ => wanted == live,
    }
}

/// Whether applying `body` is certain to change nothing, so that no dry run is needed.
pub fn is_untouched(body: &Value, live: &Value) -> bool {
    let only_annotates = |entry: &Value| {
        entry["fieldsV1"]
            .as_object()
            .is_some_and(|owned| owned.keys().all(|key| key == "f:metadata" || key == "f:status"))
    };
    let mut content =
        body.as_object().into_iter().flatten().filter(|(key, _)| !["apiVersion", "kind"].contains(&key.as_str()));
    managers(live).any(|(manager, _)| manager == MANAGER)
        && managers(live).all(|(manager, entry)| manager == MANAGER || only_annotates(entry))
        && content.all(|(key, value)| is_within(value, &live[key]))
}

/// The object without what changes by itself, and without our own marks.
pub fn comparable(mut object: Value) -> Value {
    let drop_keys = |table: &mut Value, keys: &[&str]| {
        table.as_object_mut().into_iter().for_each(|table| {
            table.retain(|key, value| {
                !keys.contains(&key.as_str())
                    && !value.is_null()
                    && value.as_object().is_none_or(|table| !table.is_empty())
            });
        });
    };
    drop_keys(&mut object["metadata"]["labels"], &[LABEL]);
    drop_keys(
        &mut object["metadata"]["annotations"],
        &[
            CHECKSUM,
            ENCRYPTED,
            "kubectl.kubernetes.io/last-applied-configuration",
            "deprecated.daemonset.template.generation",
        ],
    );
    drop_keys(&mut object["metadata"], &["managedFields", "resourceVersion", "generation"]);
    drop_keys(&mut object, &["status", "apiVersion"]);
    object
}
