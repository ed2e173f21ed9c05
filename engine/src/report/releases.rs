//! What Helm changes for a chart, from its objects before and after.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::plan::{Highlight, ObjectAction, ObjectChange, ReleaseChange, Topic};
use crate::types::document::diff_lines;
use crate::types::secret::FingerprintKey;
use crate::types::stacks::outline::{addition, outline};
use crate::types::stacks::summary::ObjectSummary;
use crate::types::stacks::{Object, ObjectId, Rendered, Rendering};

const UNKNOWN: &str = "(known at apply)";
/// Where an object keeps labels that select nothing.
const LABELS: [&str; 4] = [
    "/metadata/labels",
    "/spec/template/metadata/labels",
    "/spec/jobTemplate/metadata/labels",
    "/spec/jobTemplate/spec/template/metadata/labels",
];
/// A label that changes alike on this many objects is said once.
const MANY: usize = 3;

/// Each object with its random fields blanked.
type Side<'a> = BTreeMap<ObjectId, (&'a Rendered, Value)>;
/// A label's name, and its value before and after.
type Relabelling = (String, Option<String>, Option<String>);

/// An object with a random name is in only one of the two runs. Its twin is the next such object of its kind in the other.
fn stable([first, second]: &[Vec<Rendered>; 2]) -> Side<'_> {
    let [in_first, in_second] = [first, second]
        .map(|run| run.iter().map(|rendered| (&rendered.object.id, &rendered.object)).collect::<BTreeMap<_, _>>());
    let mut unpaired: Vec<_> =
        second.iter().map(|rendered| &rendered.object).filter(|object| !in_first.contains_key(&object.id)).collect();
    let mut side = Side::new();
    for rendered in first {
        let (mut id, mut body) = (rendered.object.id.clone(), Value::clone(&rendered.object.body));
        let twin = in_second.get(&id).copied().or_else(|| {
            let position = unpaired.iter().position(|other| other.id.is(&id.group, &id.kind))?;
            Some(unpaired.remove(position))
        });
        if let Some(twin) = twin {
            blank(&mut body, &twin.body, &|one, other| one != other);
            if twin.id != id {
                id.name = random_name(&id.name, &twin.id.name);
                while side.contains_key(&id) {
                    id.name.push('*');
                }
            }
        }
        side.insert(id, (rendered, body));
    }
    side
}

/// The words that both begin with, and then `*`.
fn random_name(one: &str, other: &str) -> String {
    let words = one.split_inclusive('-').zip(other.split_inclusive('-'));
    words.take_while(|(one, other)| one == other).map(|(word, _)| word).chain(["*"]).collect()
}

/// Blanks each field that `is_unknown` picks, by its value here and in `other`.
fn blank(value: &mut Value, other: &Value, is_unknown: &dyn Fn(&Value, &Value) -> bool) {
    match (value, other) {
        (Value::Object(table), Value::Object(_)) => {
            table.iter_mut().for_each(|(key, inner)| blank(inner, &other[key], is_unknown));
        }
        (Value::Array(list), Value::Array(others)) if list.len() == others.len() => {
            list.iter_mut().zip(others).for_each(|(inner, other)| blank(inner, other, is_unknown));
        }
        // Only a file's random lines, so that an edit of the others is seen. Of a PEM block, lines may agree by chance.
        (Value::String(text), Value::String(others))
            if text.contains('\n')
                && !text.contains("-----BEGIN")
                && text.lines().count() == others.lines().count() =>
        {
            let lines = text.split('\n').zip(others.split('\n').chain([""]));
            let lines = lines.map(|(line, other)| if is_unknown(&line.into(), &other.into()) { UNKNOWN } else { line });
            *text = lines.collect::<Vec<_>>().join("\n");
        }
        (value, other) if is_unknown(value, other) => *value = UNKNOWN.into(),
        _ => {}
    }
}

fn relabellings(before: &Value, after: &Value, place: &str) -> BTreeSet<Relabelling> {
    let labels = [before, after].map(|body| body.pointer(place).unwrap_or(&Value::Null));
    let names = labels.iter().filter_map(|labels| labels.as_object()).flat_map(|labels| labels.keys());
    let value = |side: usize, name: &String| labels[side][name].as_str().map(str::to_owned);
    names.map(|name| (name.clone(), value(0, name), value(1, name))).filter(|(_, old, new)| old != new).collect()
}

fn annotation<'a>(object: &'a Object, name: &str) -> Option<&'a str> {
    object.body["metadata"]["annotations"][name].as_str()
}

pub fn change(rendering: &Rendering, key: &FingerprintKey) -> ReleaseChange {
    let (mut before, after) = (stable(&rendering.before), stable(&rendering.after));
    let mut counts: BTreeMap<Relabelling, usize> = BTreeMap::new();
    for (id, (_, old)) in &mut before {
        let Some((_, new)) = after.get(id) else { continue };
        // Helm's record has the values that were drawn.
        let has_unknown = |value: &Value| value.as_str().is_some_and(|text| text.contains(UNKNOWN));
        blank(old, new, &|old, new| new == UNKNOWN || (has_unknown(new) && !has_unknown(old)));
        relabellings(old, new, LABELS[0])
            .into_iter()
            .for_each(|relabelling| *counts.entry(relabelling).or_default() += 1);
    }
    let many = MANY.min(after.len()).max(2);
    let shared: BTreeSet<_> = counts.into_iter().filter(|(_, count)| *count >= many).map(|(label, _)| label).collect();

    let is_upgrade = !before.is_empty();
    let mut objects: Vec<_> = after
        .iter()
        .filter_map(|(id, (rendered, new))| {
            let mut change = match before.get(id) {
                Some((_, old)) if old == new => return None,
                Some((_, old)) => edit(id, old, new, &shared, key),
                None => ObjectChange {
                    diff: addition(&Object { body: new.clone().into(), ..rendered.object.clone() }, key),
                    highlights: Highlight::between(&ObjectSummary::default(), &ObjectSummary::of(id, new)),
                    ..ObjectChange::new(id.clone(), ObjectAction::Add)
                },
            };
            qualify(&mut change, rendered, is_upgrade);
            Some(change)
        })
        .collect();
    objects.extend(before.iter().filter(|(id, _)| !after.contains_key(id)).map(|(id, (rendered, _))| {
        let mut change = ObjectChange::new(id.clone(), ObjectAction::Remove);
        let stays = annotation(&rendered.object, "helm.sh/resource-policy") == Some("keep");
        change.note = stays.then(|| "leaves the release, and is kept".into());
        qualify(&mut change, rendered, true);
        change.destroys = id.holds_data() && change.note.is_none();
        change
    }));
    objects.sort_by_key(|change| (change.highlights.is_empty(), change.highlights.first().map(|first| first.topic)));

    // Subcharts give one label several values.
    let labels = shared.iter().flat_map(|(name, old, new)| {
        let [old, new] = [old, new]
            .map(|value| value.as_ref().map(|value| outline(&json!({ name: value }), key)).unwrap_or_default());
        diff_lines(&old, &new)
    });
    let event = if is_upgrade { "-upgrade" } else { "-install" };
    let hooks = rendering.after[0].iter().filter_map(|Rendered { object, .. }| {
        let events = annotation(object, "helm.sh/hook").filter(|events| events.contains(event))?;
        Some(format!("{} ({events})", object.id))
    });
    let random = after.iter().filter(|(_, (rendered, body))| *rendered.object.body != *body);
    ReleaseChange {
        objects,
        labels: labels.collect(),
        hooks: hooks.collect(),
        known_at_apply: random.map(|(id, _)| id.to_string()).collect(),
    }
}

fn edit(id: &ObjectId, old: &Value, new: &Value, shared: &BTreeSet<Relabelling>, key: &FingerprintKey) -> ObjectChange {
    let (mut relabelled, mut restarts) = (old.clone(), false);
    for place in LABELS {
        for (name, _, value) in relabellings(old, new, place).intersection(shared) {
            let Some(labels) = relabelled.pointer_mut(place).and_then(Value::as_object_mut) else { continue };
            match value {
                Some(value) => labels.insert(name.clone(), value.as_str().into()),
                None => labels.remove(name),
            };
            restarts |= place == LABELS[1] && id.group == "apps";
        }
    }
    ObjectChange {
        diff: if relabelled == *new { Vec::new() } else { diff_lines(&outline(&relabelled, key), &outline(new, key)) },
        note: restarts.then(|| "its pods restart".into()),
        highlights: Highlight::between(&ObjectSummary::of(id, old), &ObjectSummary::of(id, new)),
        ..ObjectChange::new(id.clone(), ObjectAction::Change)
    }
}

/// Says where Helm treats the object otherwise than the rest.
fn qualify(change: &mut ObjectChange, rendered: &Rendered, is_upgrade: bool) {
    let is_skipped = rendered.is_from_crds && is_upgrade;
    if is_skipped {
        change.note = Some("Helm won't apply this: it is under `crds/`".into());
    } else if annotation(&rendered.object, "helm.sh/hook").is_some() {
        change.note = Some("a hook".into());
    }
    if change.object.is_crd() && (change.change != ObjectAction::Change || !change.diff.is_empty()) {
        let what = match change.change {
            _ if is_skipped => "changes under `crds/`, which Helm won't apply; apply it yourself, or from a stack",
            ObjectAction::Add => "is added",
            ObjectAction::Change => "changes",
            ObjectAction::Remove => "leaves the chart",
        };
        change.highlights.push(Highlight { topic: Topic::Definition, what: what.into() });
    }
}
