//! What must happen to each object of a stack. It orders nothing.

use std::collections::BTreeMap;

use crate::desired::Desired;
use crate::observed::{Forecast, Inventory, ObjectStates};
use crate::plan::{Highlight, ObjectAction, ObjectChange, ObjectDrift};
use crate::types::names::StackName;
use crate::types::problem::Evidence;
use crate::types::stacks::outline::addition;
use crate::types::stacks::summary::ObjectSummary;
use crate::types::stacks::{Object, ObjectId, Stack, StackKind};
use crate::types::{sops, words};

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
    /// The objects that are deleted before they are applied, each with its uid.
    pub replaced: BTreeMap<ObjectId, String>,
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

    /// Whether reading the files has found fault with it. That sees no object that is built, fetched or decrypted.
    fn is_known_fault(&self, id: &ObjectId) -> bool {
        let mut evidence = self.desired.faults.iter().flat_map(|fault| &fault.evidence);
        evidence.any(|evidence| matches!(evidence, Evidence::Object(faulty) if faulty == id))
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
            if object.has_mistyped_namespace() && !self.is_known_fault(id) {
                let findings = if present.is_some() { &mut verdict.warnings } else { &mut verdict.objections };
                findings.push(format!("{id} has a namespace that is not a string, and is ignored; put it in quotes"));
            }
            let forecast = state.and_then(|state| state.forecast.as_ref());
            let forecast = forecast
                .filter(|(of, _)| *of == self.desired.key().fingerprint(&object.checksum))
                .map(|(_, forecast)| forecast);
            verdict.objections.extend(
                forecast
                    .and_then(|forecast| self.objection(name, object, forecast, stack))
                    .map(|why| format!("{id} {why}")),
            );
            if let Some(Forecast::Unverified(cause)) = forecast {
                verdict.warnings.push(format!("{id} could not be tried, so only an edit in the file is seen: {cause}"));
            }
            verdict
                .warnings
                .extend(state.iter().flat_map(|state| &state.left_alone).map(|field| format!("{id} leaves {field}")));

            let additions = words::list(state.iter().flat_map(|state| &state.additions), 5);
            if !additions.is_empty() {
                verdict
                    .warnings
                    .push(format!("{id} has {additions}; apply does not undo what the manifest does not set"));
            }
            let Some(mut change) = self.change(name, object, forecast, inventory) else { continue };
            if let Some((present, why)) = present.zip(self.why_replaced(name, stack, object, forecast)) {
                verdict.replaced.insert(id.clone(), present.uid.clone());
                (change.destroys, change.note) = (true, Some(why));
            }
            if sops::holds_encrypted_file(&object.body) {
                verdict.warnings.push(format!(
                    "{id} holds a file that SOPS has encrypted, and gets it still encrypted; \
                     to have it decrypted, make a Secret with the stack's `secrets`"
                ));
            }
            verdict.changes.push(change);
        }
        verdict
    }

    fn change(
        &self,
        name: &StackName,
        object: &Object,
        forecast: Option<&Forecast>,
        inventory: Option<&Inventory>,
    ) -> Option<ObjectChange> {
        let (id, state) = (&object.id, self.states.get(&object.id));
        let mut change = ObjectChange::new(id.clone(), ObjectAction::Change);
        if let Some(Forecast::Accepted(diff) | Forecast::Immutable { diff, .. }) = forecast {
            change.diff.clone_from(diff);
        }
        let was_there = inventory.is_some_and(|inventory| inventory.is_settled && inventory.objects.contains(id));
        match state.and_then(|state| state.present.as_ref()) {
            None if was_there && !object.is_fleeting() => {
                change.diff = addition(object, self.desired.key());
                (change.drift, change.note) = (Some(ObjectDrift::Deleted), Some("was deleted in the cluster".into()));
            }
            None => (change.change, change.diff) = (ObjectAction::Add, addition(object, self.desired.key())),
            Some(present) if present.stack.as_ref() != Some(name) => {
                let claimant =
                    present.claimant.as_ref().map(|claimant| format!(" from {claimant}")).unwrap_or_default();
                let moves = present.stack.as_ref().map(|former| format!("moves from {former}"));
                change.note = Some(moves.unwrap_or(format!("exists, and is taken over{claimant}")));
            }
            Some(_) if !self.is_as_applied(object) => {
                let had_ciphertext = change.diff.iter().any(|line| line.text.ends_with(sops::SHOWN));
                change.note = had_ciphertext.then(|| match sops::has_ciphertext(&object.body) {
                    false => "is no longer encrypted".into(),
                    true => "is encrypted, so an entry that differs may have kept its value".into(),
                });
            }
            Some(_) if change.diff.is_empty() => return None,
            Some(_) => {
                (change.drift, change.note) = (Some(ObjectDrift::Edited), Some("was changed in the cluster".into()))
            }
        }
        if !change.diff.is_empty() {
            let before = state.and_then(|state| state.summary.clone()).unwrap_or_default();
            let mut after = ObjectSummary::of(id, &object.body);
            if object.readable.is_some() {
                // What was encrypted is not to be quoted, but a power is still to be named.
                after = ObjectSummary { powers: after.powers, ..before.clone() };
            }
            change.highlights = Highlight::between(&before, &after);
        }
        Some(change)
    }

    /// As a note, if the object is deleted and made again.
    fn why_replaced(
        &self,
        name: &StackName,
        stack: &Stack,
        object: &Object,
        forecast: Option<&Forecast>,
    ) -> Option<String> {
        let state = self.states.get(&object.id)?;
        state.present.as_ref().filter(|present| present.stack.as_ref() == Some(name) && present.claimant.is_none())?;
        if let Some(Forecast::Immutable { field, .. }) = forecast {
            let is_allowed = stack.allows_replacement && !object.id.is_definition();
            return is_allowed.then(|| format!("is deleted and made again, because `{field}` cannot change"));
        }
        let from = state.summary.as_ref()?.release_namespace.as_ref().filter(|_| stack.kind == StackKind::Chart)?;
        let to = ObjectSummary::of(&object.id, &object.body).release_namespace.filter(|to| to != from)?;
        Some(format!(
            "is a reinstall: the release in {from} is uninstalled, with its volume claims, and made anew in {to}"
        ))
    }

    /// What the cluster says now is no objection if this plan may change that first.
    fn objection(&self, name: &StackName, object: &Object, forecast: &Forecast, stack: &Stack) -> Option<String> {
        let definition = self.definition_of(&object.id);
        let may_be_provided = !stack.depends_on.is_empty() || stack.kind == StackKind::Chart;
        let is_final = definition.is_none_or(|definition| self.is_as_applied(definition));
        match forecast {
            Forecast::Rejected(cause) if is_final => Some(cause.clone()),
            Forecast::Immutable { field, .. }
                if is_final && self.why_replaced(name, stack, object, Some(forecast)).is_none() =>
            {
                let cure = match stack.allows_replacement || object.id.is_definition() {
                    true => "delete it yourself first",
                    false => "set `allow_replace = true` to have it deleted and made again",
                };
                Some(format!("cannot change `{field}` once it exists; put that back, give it a new name, or {cure}"))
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
                object.id.namespace.as_ref() == Some(&id.name)
                    || object.id.chart_settings(&object.body)["targetNamespace"] == *id.name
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
