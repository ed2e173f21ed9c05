//! What would be observed once some nodes have their new names.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{Observed, Ownership, Record, Seen};
use crate::types::names::{MachineId, NodeName};

/// A node's new name, and where its former ones are still written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rename {
    pub name: NodeName,
    pub machine: MachineId,
    /// On its marker or its records. A rename that was cut short and then changed leaves more than one.
    pub former: Vec<NodeName>,
}

impl Rename {
    /// A record that already has the new name is the later one, and stays.
    pub fn move_record(&self, records: &mut BTreeMap<NodeName, Record>) {
        for former in &self.former {
            if let Some(mut record) = records.remove(former) {
                record.identity.name = self.name.clone();
                records.entry(self.name.clone()).or_insert(record);
            }
        }
    }
}

impl Observed {
    pub fn after(&self, renames: &[Rename]) -> Cow<'_, Self> {
        if renames.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut observed = self.clone();
        let names: BTreeMap<_, _> = renames.iter().map(|rename| (&rename.machine, &rename.name)).collect();
        for seen in observed.hosts.values_mut() {
            if let Seen::Known(machine) = seen
                && let (Some(&name), Ownership::Node(installation)) = (names.get(&machine.id), &mut machine.ownership)
            {
                installation.identity.name = name.clone();
            }
        }
        if let Seen::Known(view) = &mut observed.cluster {
            renames.iter().for_each(|rename| rename.move_record(&mut view.records));
        }
        Cow::Owned(observed)
    }
}
