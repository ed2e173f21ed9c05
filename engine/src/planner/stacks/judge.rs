//! What must happen to each object of a stack. It orders nothing.

use std::collections::BTreeMap;

use crate::desired::Desired;
use crate::observed::{Forecast, Inventory, ObjectStates};
use crate::plan::{ObjectAction, ObjectChange};
use crate::types::document::diff_lines;
use crate::types::names::StackName;
use crate::types::outline::outline;
use crate::types::stacks::{Object, ObjectId, Stack, StackKind};

const PERMANENT_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

pub struct Judge<'a> {
    desired: &'a Desired,
    states: &'a ObjectStates,
    /// Each declared object's stack.
    owners: BTreeMap<&'a ObjectId, &'a StackName>,
    /// The definition of each declared custom kind.
    definitions: BTreeMap<(&'a str, &'a str), &'a Object>,
}

#[derive(Default)]
pub struct Verdict {
    pub changes: Vec<ObjectChange>,
    /// Why some objects could not be read. They are not among the changes.
    pub unreadable: Vec<String>,
    /// Whether the stack itself provides the API of one of those, so that its other changes may mend that.
    pub may_mend_itself: bool,
    pub objections: Vec<String>,
    pub warnings: Vec<String>,
}

/// What has left a stack.
#[derive(Default)]
pub struct Leftovers {
    /// With its uid.
    pub doomed: BTreeMap<ObjectId, String>,
    pub forgotten: Vec<ObjectId>,
    pub objections: Vec<String>,
    pub warnings: Vec<String>,
}

impl<'a> Judge<'a> {
    pub fn new(desired: &'a Desired, states: &'a ObjectStates) -> Self {
        let all =
            || desired.stacks.iter().flat_map(|(name, stack)| stack.objects.iter().map(move |object| (name, object)));
        Judge {
            desired,
            states,
            owners: all().rev().map(|(name, object)| (&object.id, name)).collect(),
            definitions: all().filter_map(|(_, object)| Some((object.defines()?, object))).collect(),
        }
    }

    pub fn holds_data(&self, id: &ObjectId) -> bool {
        id.holds_data()
            || self.states.get(id).and_then(|state| state.present.as_ref()).is_some_and(|present| present.owns_claims)
    }

    /// The stack that declares it now.
    pub fn destination(&self, id: &ObjectId) -> Option<&'a StackName> {
        self.owners.get(id).copied()
    }

    /// The stacks that declare the object's namespace and its kind.
    pub fn definers(&self, id: &ObjectId) -> impl Iterator<Item = &'a StackName> {
        let namespace = id.namespace.as_deref().map(ObjectId::namespace_called);
        let definition = self.definition_of(id).map(|definition| definition.id.clone());
        namespace.into_iter().chain(definition).filter_map(|id| self.owners.get(&id).copied())
    }

    fn definition_of(&self, id: &ObjectId) -> Option<&'a Object> {
        self.definitions.get(&(id.group.as_str(), id.kind.as_str())).copied()
    }

    fn is_as_applied(&self, object: &Object) -> bool {
        let present = self.states.get(&object.id).and_then(|state| state.present.as_ref());
        present.is_some_and(|present| present.fingerprint == Some(self.desired.key().fingerprint(&object.checksum)))
    }

    fn why_unreadable(&self, id: &ObjectId) -> Option<String> {
        let cause = self.states.get(id)?.unreadable.as_ref()?;
        Some(format!("the API of {id} is down ({cause})"))
    }

    pub fn verdict(&self, name: &StackName, stack: &Stack, inventory: Option<&Inventory>) -> Verdict {
        let mut verdict = Verdict::default();
        for object in &stack.objects {
            let (id, state) = (&object.id, self.states.get(&object.id));
            let present = state.and_then(|state| state.present.as_ref());
            if let Some(other) = self.owners.get(id).filter(|other| **other != name) {
                verdict.objections.push(format!("{id} is in {other} too; keep it in one"));
            }
            if let Some(cause) = self.why_unreadable(id) {
                verdict.unreadable.push(cause);
                verdict.may_mend_itself |= stack.objects.iter().any(|other| other.provides_api_of(id));
                continue;
            }
            let has_run = inventory
                .is_some_and(|inventory| inventory.is_settled && inventory.fleeting.contains(&object.checksum));
            if present.map_or(has_run, |_| stack.is_bootstrap) {
                continue;
            }
            let forecast = state.and_then(|state| state.forecast.as_ref());
            let forecast = forecast
                .filter(|(of, _)| *of == self.desired.key().fingerprint(&object.checksum))
                .map(|(_, fingerprint)| fingerprint);
            verdict.objections.extend(
                forecast.and_then(|forecast| self.objection(object, forecast, stack)).map(|why| format!("{id} {why}")),
            );
            if let Some(Forecast::Unverified(cause)) = forecast {
                verdict.warnings.push(format!("{id} could not be tried, so only an edit in the file is seen: {cause}"));
            }
            verdict
                .warnings
                .extend(state.iter().flat_map(|state| &state.left_alone).map(|field| format!("{id} leaves {field}")));

            let mut diff = if let Some(Forecast::Accepted(lines)) = forecast { lines.clone() } else { Vec::new() };
            let (action, note) = match present {
                None => (ObjectAction::Add, None),
                Some(present) if present.stack.as_ref() == Some(name) => match self.is_as_applied(object) {
                    true if diff.is_empty() => continue,
                    drifted => (ObjectAction::Change, drifted.then(|| "was changed in the cluster".into())),
                },
                Some(present) => {
                    let claimant =
                        present.claimant.as_ref().map(|claimant| format!(" from {claimant}")).unwrap_or_default();
                    let moves = present.stack.as_ref().map(|former| format!("moves from {former}"));
                    (ObjectAction::Change, Some(moves.unwrap_or(format!("exists, and is taken over{claimant}"))))
                }
            };
            if action == ObjectAction::Add && stack.kind == StackKind::Chart && !id.is("", "Secret") {
                diff = diff_lines(&[], &outline(&object.body["spec"], self.desired.key()));
            }
            verdict.changes.push(ObjectChange { object: id.clone(), change: action, destroys: false, note, diff });
        }
        verdict
    }

    /// What the cluster says now is no objection if this plan may change that first.
    fn objection(&self, object: &Object, forecast: &Forecast, stack: &Stack) -> Option<String> {
        let definition = self.definition_of(&object.id);
        let may_be_provided = !stack.depends_on.is_empty() || stack.kind == StackKind::Chart;
        match forecast {
            Forecast::Rejected(cause) if definition.is_none_or(|definition| self.is_as_applied(definition)) => {
                Some(cause.clone())
            }
            Forecast::KindUnknown if definition.is_none() && !may_be_provided => Some(format!(
                "is of a kind that the cluster lacks at {}; correct that, or name what installs it in `depends_on`",
                object.api_version()
            )),
            Forecast::NamespaceMissing if !may_be_provided => {
                let namespace = ObjectId::namespace_called(object.id.namespace.as_deref()?);
                (!self.owners.contains_key(&namespace))
                    .then(|| "is in a namespace that does not exist; add it to a stack".into())
            }
            _ => None,
        }
    }

    pub fn leftovers(&self, name: &StackName, inventory: &Inventory) -> Leftovers {
        let mut leftovers = Leftovers::default();
        let mut dropped = inventory.objects.iter().filter(|id| !self.owners.contains_key(id));
        if let Some(cause) = dropped.find_map(|id| self.why_unreadable(id)) {
            leftovers.objections.push(format!("{cause}, so nothing is deleted; mend it, or delete what provides it"));
            return leftovers;
        }
        for id in inventory.objects.iter().filter(|id| self.owners.get(id) != Some(&name)) {
            let present = self.states.get(id).and_then(|state| state.present.as_ref());
            let ours = present.filter(|present| present.stack.as_ref() == Some(name) && !self.owners.contains_key(id));
            let is_permanent = id.is("", "Namespace") && PERMANENT_NAMESPACES.contains(&id.name.as_str());
            match ours.map(|present| (&present.claimant, &present.uid)) {
                Some((None, _)) if let Some(dependant) = self.dependant_of(id) => {
                    leftovers
                        .objections
                        .push(format!("{id} is not deleted, because that would delete {dependant} too"));
                }
                Some((None, uid)) if !is_permanent => _ = leftovers.doomed.insert(id.clone(), uid.clone()),
                Some((claimant, _)) => {
                    leftovers.warnings.push(format!("{id} is left to {}", claimant.as_deref().unwrap_or("Kubernetes")));
                    leftovers.forgotten.push(id.clone());
                }
                None => leftovers.forgotten.push(id.clone()),
            }
        }
        leftovers
    }

    /// A declared object that is in this namespace, or of this CustomResourceDefinition's kind.
    fn dependant_of(&self, id: &ObjectId) -> Option<String> {
        if id.is("", "Namespace") && !PERMANENT_NAMESPACES.contains(&id.name.as_str()) {
            let objects = self.desired.stacks.values().flat_map(|stack| &stack.objects);
            let mut inside = objects.filter(|object| {
                object.id.namespace.as_ref() == Some(&id.name) || object.body["spec"]["targetNamespace"] == *id.name
            });
            return inside.next().map(|object| object.id.to_string());
        }
        // Its name holds the kind only as a plural.
        let (plural, group) = id.name.split_once('.').filter(|_| id.is_crd())?;
        let is_of_kind = |candidate: &&&ObjectId| {
            let stem = candidate.kind.to_lowercase();
            let ending = plural.strip_prefix(stem.trim_end_matches('y'));
            candidate.group == group && ending.is_some_and(|ending| ending.len() <= 3)
        };
        self.owners.keys().find(is_of_kind).map(ToString::to_string)
    }
}
