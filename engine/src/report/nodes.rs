//! What a plan means for each node.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::inputs::{Inputs, installation};
use super::new_nodes::{self, MaskedTables};
use super::phrases::phrase;
use crate::observed::Record;
use crate::plan::{Action, Disruption, Kind, Operation, Plan};
use crate::types::document::{self, Diff, Documents, Line};
use crate::types::machine::MachineSettings;
use crate::types::names::{Identity, NodeName, Role};
use crate::types::secret::FingerprintKey;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeChange {
    pub node: NodeName,
    pub role: Role,
    pub host: String,
    pub change: Change,
    /// The worst of its operations'.
    pub disruption: Disruption,
    /// What is done, as phrases for people.
    pub steps: Vec<String>,
    /// What the edit changes. The diff of its labels, taints and record has the file name `node`,
    /// that of its provider's settings `machine`, and those of a new node begin with `new`.
    pub diffs: Vec<Diff>,
    /// How many pods its drain evicts. Null without a drain, or without a cluster to ask.
    pub evicted_pods: Option<usize>,
    /// Those pods, as NAMESPACE/NAME.
    pub evictions: Vec<String>,
    /// Claims, as NAMESPACE/NAME, whose data is lost with the node.
    pub lost_volumes: Vec<String>,
    /// The disks of which its new machine overwrites one. Absent unless its provider takes existing hardware.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overwrites: Vec<String>,
}

pub fn node_changes(plan: &Plan, inputs: &Inputs<'_>) -> Vec<NodeChange> {
    let mut by_node: BTreeMap<&NodeName, (&Identity, Vec<&Operation>)> = BTreeMap::new();
    for operation in &plan.operations {
        if let Some(node) = &operation.node {
            by_node.entry(&node.name).or_insert((node, Vec::new())).1.push(operation);
        }
    }
    let mut masked = MaskedTables::new();
    let mut changes: Vec<_> =
        by_node.into_values().map(|(node, operations)| change(node, &operations, inputs, &mut masked)).collect();
    changes.sort_by_key(|change| (change.change, change.role));
    changes
}

fn change(node: &Identity, operations: &[&Operation], inputs: &Inputs<'_>, masked: &mut MaskedTables) -> NodeChange {
    let has = |kinds: &[Kind]| operations.iter().any(|operation| kinds.contains(&operation.kind()));
    let disruption = operations.iter().map(|operation| operation.disruption()).max().unwrap_or(Disruption::None);
    let change = match has(&[Kind::InitServer, Kind::JoinServer, Kind::JoinAgent]) {
        true if disruption == Disruption::Destroy => Change::Replace,
        true => Change::Add,
        false if has(&[Kind::Uninstall, Kind::DeleteMachine, Kind::DeleteRecord]) => Change::Remove,
        false => Change::Change,
    };
    let declared = inputs.desired.nodes.get(&node.name);
    let former = operations.iter().flat_map(|operation| match &operation.action {
        Action::Rename { former } => former.as_slice(),
        _ => &[],
    });
    let mut names = std::iter::once(&node.name).chain(former);
    let recorded = inputs.observed.cluster.known().and_then(|view| names.find_map(|name| view.records.get(name)));
    let mut diffs = Vec::new();
    for operation in operations {
        match (&operation.action, installation(operation, inputs), declared) {
            (Action::Restart { .. }, Some(installed), Some(declared)) => {
                diffs.extend(installed.changes_to(&declared.rendered.configuration));
            }
            (
                Action::CreateMachine { settings }
                | Action::StartMachine { settings }
                | Action::UpdateMachine { settings },
                _,
                Some(declared),
            ) => {
                let present =
                    inputs.observed.instances.get(&declared.host).map(|existing| describe_machine(&existing.settings));
                diffs.extend(document::diff(&present.unwrap_or_default(), &describe_machine(settings)));
            }
            (Action::WriteFiles, Some(installed), Some(declared)) => {
                diffs.extend(document::diff(&installed.files, &declared.rendered.files))
            }
            (Action::UpdateNode { record }, ..) => {
                diffs.extend(document::diff(&describe(recorded), &describe(Some(record))))
            }
            _ => {}
        }
    }
    diffs.extend(
        declared.filter(|_| change == Change::Add).into_iter().flat_map(|node| new_nodes::settings(node, masked)),
    );
    let workloads = inputs.workloads.get(&node.kube_name);
    let evictions = operations.iter().find_map(|operation| super::workloads::evictions(operation, inputs));
    let mut steps: Vec<String> = operations.iter().filter_map(|operation| phrase(operation, change, inputs)).collect();
    steps.dedup_by(|next, former| next == former && next.ends_with("list of servers"));
    if steps.is_empty() && has(&[Kind::StageBinary]) {
        steps.push("stage the release".into());
    }
    let targeted = operations.iter().rev().find_map(|operation| Some(operation.target.as_ref()?.host.clone()));
    NodeChange {
        node: node.name.clone(),
        role: node.role,
        host: targeted
            .or(declared.map(|node| node.host.clone()))
            .or(operations.iter().find_map(|operation| {
                if let Action::DeleteMachine { instance } = &operation.action { Some(instance.key()) } else { None }
            }))
            .or(recorded.map(|record| record.place.key()))
            .map(|host| host.to_string())
            .unwrap_or_default(),
        change,
        disruption,
        steps,
        diffs,
        evicted_pods: evictions.as_ref().map(Vec::len),
        evictions: evictions.unwrap_or_default(),
        overwrites: declared.and_then(|node| inputs.overwrites.get(&node.host)).cloned().unwrap_or_default(),
        lost_volumes: workloads
            .filter(|_| disruption == Disruption::Destroy)
            .map(|workloads| workloads.local_volumes.clone())
            .unwrap_or_default(),
    }
}

fn describe(record: Option<&Record>) -> Documents {
    let Some(record) = record else { return Documents::new() };
    let mut lines = vec![format!("host: {}", record.place.key()), format!("protect: {}", record.protect)];
    lines.extend(
        record
            .place
            .native()
            .and_then(|destination| destination.user.as_ref())
            .map(|user| format!("user: {}", user.as_str())),
    );
    lines.extend(record.addresses.iter().map(|address| format!("address: {address}")));
    lines.extend(record.labels.iter().map(|(key, value)| format!("label {key}={value}")));
    lines.extend(record.taints.iter().map(|taint| format!("taint {taint}")));
    let annotations: String =
        record.annotations.iter().map(|(key, value)| format!("annotation {key}={value}\n")).collect();
    let key = FingerprintKey::new(b"");
    let lines = lines.into_iter().map(Line::plain).chain(crate::types::outline::text_lines(&annotations, &key));
    Documents::from([(Arc::from("node"), lines.collect())])
}

fn describe_machine(settings: &MachineSettings) -> Documents {
    let line = |(key, value): (&String, &serde_json::Value)| match format!(
        "{key}: {}",
        value.as_str().map_or(value.to_string(), str::to_owned)
    ) {
        text if crate::types::secret::looks_sensitive(&text) => {
            let hidden = Some(FingerprintKey::new(b"").fingerprint(text));
            Line { shown: format!("{key}: {}", document::HIDDEN), hidden }
        }
        text => Line::plain(text),
    };
    Documents::from([(Arc::from("machine"), settings.iter().map(line).collect())])
}
