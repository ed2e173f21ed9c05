//! A cluster's stacks with no cluster: what was applied is what there is. `--against` and the simulator share it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::observed::{Forecast, Inventory, ObjectState, ObjectStates, Presence};
use crate::types::document::{Line, diff_lines, masked};
use crate::types::names::StackName;
use crate::types::outline as node_outline;
use crate::types::secret::FingerprintKey;
use crate::types::stacks::outline::outline;
use crate::types::stacks::summary::ObjectSummary;
use crate::types::stacks::{Object, ObjectId, Stack, Stacks};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub inventories: BTreeMap<StackName, Inventory>,
    /// With its masked lines, if they are known.
    objects: BTreeMap<ObjectId, (Presence, Option<Vec<Line>>)>,
    #[serde(default, rename = "traits")]
    summaries: BTreeMap<ObjectId, ObjectSummary>,
}

impl Ledger {
    pub fn from_observation(inventories: &BTreeMap<StackName, Inventory>, states: Option<&ObjectStates>) -> Self {
        let present =
            states.into_iter().flatten().filter_map(|(id, state)| Some((id.clone(), (state.present.clone()?, None))));
        Ledger { inventories: inventories.clone(), objects: present.collect(), summaries: BTreeMap::new() }
    }

    /// Only the objects that are compared later need their lines.
    pub fn apply(
        &mut self,
        name: &StackName,
        stack: &Stack,
        is_chosen: impl Fn(&Object) -> bool,
        is_compared: impl Fn(&Object) -> bool,
        key: &FingerprintKey,
    ) {
        self.inventories.insert(name.clone(), Inventory::opened(self.inventories.get(name), stack));
        for object in stack.objects.iter().filter(|object| is_chosen(object)) {
            let fingerprint = Some(key.fingerprint(&object.checksum));
            let presence = Presence {
                uid: String::new(),
                stack: Some(name.clone()),
                fingerprint,
                claimant: None,
                owns_claims: object.body["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete",
            };
            let lines = is_compared(object).then(|| outline(&object.body, key));
            self.objects.insert(object.id.clone(), (presence, lines));
            self.summaries.insert(object.id.clone(), ObjectSummary::of(&object.id, &object.body));
        }
    }

    pub fn settle(&mut self, name: &StackName) {
        self.inventories.entry(name.clone()).and_modify(|inventory| inventory.is_settled = true);
    }

    pub fn prune<'a>(
        &mut self,
        name: &StackName,
        doomed: impl Iterator<Item = &'a ObjectId>,
        forgotten: &[ObjectId],
        ends: bool,
    ) {
        let Some(inventory) = self.inventories.get_mut(name) else { return };
        for id in doomed {
            self.objects.remove(id);
            self.summaries.remove(id);
            inventory.objects.remove(id);
        }
        forgotten.iter().for_each(|id| _ = inventory.objects.remove(id));
        if ends {
            self.inventories.remove(name);
        }
    }

    pub fn states(&self, stacks: &Stacks, key: &FingerprintKey) -> ObjectStates {
        let present = |(id, (presence, _)): (&ObjectId, &(Presence, _))| {
            let summary = self.summaries.get(id).cloned();
            (id.clone(), ObjectState { present: Some(presence.clone()), summary, ..ObjectState::default() })
        };
        let mut states: ObjectStates = self.objects.iter().map(present).collect();
        for object in stacks.values().flat_map(|stack| &stack.objects) {
            if let Some((state, (presence, Some(lines)))) = states.get_mut(&object.id).zip(self.objects.get(&object.id))
            {
                let fingerprint = key.fingerprint(&object.checksum);
                let diff = if presence.fingerprint.as_ref() == Some(&fingerprint) {
                    Vec::new()
                } else if self.summaries.contains_key(&object.id) {
                    diff_lines(lines, &outline(&object.body, key))
                } else {
                    // The first release stored no summaries, and lines that were masked as a node's files are.
                    diff_lines(&masked(lines), &masked(&node_outline::outline(&object.body, key)))
                };
                state.forecast = Some((fingerprint, Forecast::Accepted(diff)));
            }
        }
        states
    }
}
