//! A cluster's stacks with no cluster: what was applied is what there is. `--against` and the simulator share it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::observed::{Forecast, Inventory, ObjectState, ObjectStates, Presence};
use crate::types::document::{Line, diff_lines};
use crate::types::names::StackName;
use crate::types::outline::outline;
use crate::types::secret::FingerprintKey;
use crate::types::stacks::{Object, ObjectId, Stack, Stacks};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub inventories: BTreeMap<StackName, Inventory>,
    /// With its masked lines, if they are known.
    objects: BTreeMap<ObjectId, (Presence, Option<Vec<Line>>)>,
}

impl Ledger {
    pub fn from_observation(inventories: &BTreeMap<StackName, Inventory>, states: Option<&ObjectStates>) -> Self {
        let present =
            states.into_iter().flatten().filter_map(|(id, state)| Some((id.clone(), (state.present.clone()?, None))));
        Ledger { inventories: inventories.clone(), objects: present.collect() }
    }

    pub fn apply(
        &mut self,
        name: &StackName,
        stack: &Stack,
        is_chosen: impl Fn(&Object) -> bool,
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
            self.objects.insert(object.id.clone(), (presence, Some(outline(&object.body, key))));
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
            inventory.objects.remove(id);
        }
        forgotten.iter().for_each(|id| _ = inventory.objects.remove(id));
        if ends {
            self.inventories.remove(name);
        }
    }

    pub fn states(&self, stacks: &Stacks, key: &FingerprintKey) -> ObjectStates {
        let present = |(id, (presence, _)): (&ObjectId, &(Presence, _))| {
            (id.clone(), ObjectState { present: Some(presence.clone()), ..ObjectState::default() })
        };
        let mut states: ObjectStates = self.objects.iter().map(present).collect();
        for object in stacks.values().flat_map(|stack| &stack.objects) {
            if let Some((state, (_, Some(lines)))) = states.get_mut(&object.id).zip(self.objects.get(&object.id)) {
                let forecast = Forecast::Accepted(diff_lines(lines, &outline(&object.body, key)));
                state.forecast = Some((key.fingerprint(&object.checksum), forecast));
            }
        }
        states
    }
}
