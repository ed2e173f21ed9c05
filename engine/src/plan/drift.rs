//! What changed on the machines since the last apply, whatever the file now says.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::departure::Fate;
use super::survey::{Resident, Survey};
use crate::document::{self, Diff};
use crate::names::NodeName;
use crate::observed::{Phase, Service};
use crate::words;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    pub node: NodeName,
    /// A sentence for people.
    pub what: String,
    /// From what was applied to what was found, if a file was edited.
    pub diff: Option<Diff>,
}

pub fn find(survey: &Survey<'_>) -> Vec<Drift> {
    let mut drift: Vec<Drift> = survey.residents.iter().flat_map(|resident| of_resident(resident, survey)).collect();
    for arrival in &survey.arrivals {
        let (node, view) = (&arrival.node.identity, survey.view());
        let was_in = view.is_some_and(|view| view.nodes.contains_key(&node.kube_name));
        let what = match arrival.former.as_ref().map(|former| &former.fate) {
            Some(Fate::Gone) if was_in => "its machine was wiped",
            Some(Fate::Reset(_)) => "it is no longer a working etcd member",
            None if arrival.begun.is_some_and(|it| it.phase == Phase::Joined) => "its Node was deleted",
            _ => continue,
        };
        drift.push(Drift { node: node.name.clone(), what: what.into(), diff: None });
    }

    drift
}

fn of_resident(resident: &Resident<'_>, survey: &Survey<'_>) -> Vec<Drift> {
    let (node, found) = (resident.node, resident.installation);
    let mut drift = Vec::new();
    let mut note = |what: String, diff| drift.push(Drift { node: node.identity.name.clone(), what, diff });

    // A file or a binary that is already as desired is the work of an interrupted apply.
    for (applied, on_disk, wanted) in [
        (&found.applied.documents, &found.on_disk, &node.setup.configuration.documents),
        (&found.files, &found.files_on_disk, &node.setup.files),
    ] {
        for diff in document::diff(applied, on_disk) {
            if on_disk.get(diff.file.as_str()) != wanted.get(diff.file.as_str()) {
                note(format!("{} was edited", diff.file), Some(diff));
            }
        }
    }
    if found.binary_version != found.applied_version && found.binary_version != Some(node.version) {
        note(
            found
                .binary_version
                .map_or("its binary is missing".into(), |version| format!("its binary was replaced by {version}")),
            None,
        );
    }
    match found.service {
        Service::Stopped => note("its service is stopped".into(), None),
        Service::Starting => note("its service does not come up".into(), None),
        Service::Running if !found.starts_at_boot => note("its service no longer starts at boot".into(), None),
        Service::Running => {}
    }
    if let Some(firewall) = resident.machine.firewall.as_ref().filter(|it| !it.ours.is_subset(&it.open)) {
        note(format!("firewall rules are gone: {}", words::list(firewall.ours.difference(&firewall.open), 3)), None);
    }
    for need in resident.machine.ours.difference(&resident.machine.met).filter(|need| node.needs.contains(need)) {
        note(format!("its host no longer has `{need}`"), None);
    }
    let recorded = survey
        .view()
        .and_then(|view| view.records.get(&node.identity.name).zip(view.nodes.get(&node.identity.kube_name)));
    if let Some((record, kube_node)) = recorded {
        for key in record.labels.keys().filter(|key| kube_node.labels.get(*key) != record.labels.get(*key)) {
            if kube_node.labels.get(key) != node.labels.get(key) {
                note(format!("its label {key} was changed"), None);
            }
        }
        for (key, value) in record.annotations.iter().filter(|(key, value)| node.annotations.get(*key) == Some(value)) {
            if kube_node.annotations.get(key) != Some(value) {
                note(format!("its annotation {key} was changed"), None);
            }
        }
        for taint in record.taints.difference(&kube_node.taints).filter(|taint| node.taints.contains(taint)) {
            note(format!("its taint {taint} was taken off"), None);
        }
    }
    drift
}
