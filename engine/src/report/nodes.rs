//! What a plan means for each node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Inputs;
use crate::document::{self, Diff, Documents, Line};
use crate::firewall::Rule;
use crate::names::{Identity, NodeName, Role};
use crate::observed::{Installation, Record};
use crate::operation::{Action, Disruption, Kind, Operation};
use crate::plan::Plan;
use crate::words;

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
    /// and that of its provider's settings `machine`.
    pub diffs: Vec<Diff>,
    /// How many pods its drain evicts. Null without a drain, or without a cluster to ask.
    pub evicted_pods: Option<usize>,
    /// Those pods, as NAMESPACE/NAME.
    pub evictions: Vec<String>,
    /// Claims, as NAMESPACE/NAME, whose data is lost with the node.
    pub lost_volumes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Add,
    Change,
    /// The node moves to another machine, and its former one is wiped or abandoned.
    Replace,
    Remove,
}

pub fn changes(plan: &Plan, inputs: &Inputs<'_>) -> Vec<NodeChange> {
    let mut by_node: BTreeMap<&NodeName, (&Identity, Vec<&Operation>)> = BTreeMap::new();
    for operation in &plan.operations {
        if let Some(node) = &operation.node {
            by_node.entry(&node.name).or_insert((node, Vec::new())).1.push(operation);
        }
    }
    let mut changes: Vec<_> =
        by_node.into_values().map(|(node, operations)| change(node, &operations, inputs)).collect();
    changes.sort_by_key(|change| (change.change, change.role));
    changes
}

fn change(node: &Identity, operations: &[&Operation], inputs: &Inputs<'_>) -> NodeChange {
    let has = |kinds: &[Kind]| operations.iter().any(|operation| kinds.contains(&operation.kind()));
    let disruption = operations.iter().map(|operation| operation.disruption()).max().unwrap_or(Disruption::None);
    let change = match has(&[Kind::InitServer, Kind::JoinServer, Kind::JoinAgent]) {
        true if disruption == Disruption::Destroy => Change::Replace,
        true => Change::Add,
        false if has(&[Kind::Uninstall, Kind::DeleteMachine, Kind::DeleteRecord]) => Change::Remove,
        false => Change::Change,
    };
    let declared = inputs.desired.nodes.get(&node.name);
    let recorded = inputs.observed.cluster.known().and_then(|view| view.records.get(&node.name));
    let mut diffs = Vec::new();
    for operation in operations {
        match (&operation.action, installation(operation, inputs), declared) {
            (Action::Restart { .. }, Some(installed), Some(declared)) => {
                diffs.extend(installed.changes_to(&declared.setup.configuration));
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
                diffs.extend(document::diff(&installed.files, &declared.setup.files))
            }
            (Action::UpdateNode { record }, ..) => {
                diffs.extend(document::diff(&describe(recorded), &describe(Some(record))))
            }
            _ => {}
        }
    }
    let workloads = inputs.workloads.get(&node.kube_name);
    let evictions = operations.iter().find_map(|operation| super::workloads::evictions(operation, inputs));
    let mut steps: Vec<String> = operations.iter().filter_map(|operation| phrase(operation, change, inputs)).collect();
    if steps.is_empty() && has(&[Kind::StageBinary]) {
        steps.push("stage the release".into());
    }
    let targeted = operations.iter().rev().find_map(|operation| Some(operation.target.as_ref()?.host.clone()));
    NodeChange {
        node: node.name.clone(),
        role: node.role,
        host: targeted
            .or(declared.map(|node| node.host.clone()))
            .or(operations.iter().find_map(|it| {
                if let Action::DeleteMachine { instance } = &it.action { Some(instance.key()) } else { None }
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
        lost_volumes: workloads
            .filter(|_| disruption == Disruption::Destroy)
            .map(|it| it.local_volumes.clone())
            .unwrap_or_default(),
    }
}

fn installation<'a>(operation: &Operation, inputs: &Inputs<'a>) -> Option<&'a Installation> {
    inputs.observed.installation_under(operation, &inputs.desired.cluster.name)
}

fn phrase(operation: &Operation, change: Change, inputs: &Inputs<'_>) -> Option<String> {
    let declared = operation.node.as_ref().and_then(|node| inputs.desired.nodes.get(&node.name));
    Some(match &operation.action {
        Action::CreateMachine { .. } => {
            let renewal = inputs.desired.renewal(declared?, inputs.observed);
            renewal.map_or("create the machine".into(), |why| format!("create it anew (forced by {why})"))
        }
        Action::StartMachine { .. } => "start the machine".into(),
        Action::UpdateMachine { .. } => "stop, change and start the machine".into(),
        Action::DeleteMachine { .. } => "delete the machine".into(),
        Action::RunScript => "run the script".into(),
        Action::Reboot { only_if_needed: true } => "reboot if needed".into(),
        Action::Reboot { .. } => "reboot".into(),
        Action::Check => "check".into(),
        Action::WriteFiles => "write files".into(),
        Action::RotateToken => "take the new token".into(),
        Action::Adopt { .. } => "adopt".into(),
        Action::Release => "release".into(),
        Action::Stop => "stop".into(),
        Action::ResetServer { .. } => "reset".into(),
        Action::Rejoin { .. } => "rejoin".into(),
        Action::InstallDeps { packages, .. } if packages.is_empty() => return None,
        Action::InstallDeps { packages, may_reboot } => {
            let names = packages.iter().map(|need| need.to_string().rsplit(' ').next().unwrap_or_default().to_owned());
            let is_layered = *may_reboot && !operation.target.as_ref()?.machine.is_unmade();
            format!(
                "install {}{}",
                names.collect::<Vec<_>>().join(" and "),
                if is_layered { " (may reboot)" } else { "" }
            )
        }
        Action::ConfigureHost { meet, undo } => {
            let changes =
                undo.iter().map(|need| format!("undo `{need}`")).chain(meet.iter().map(|need| format!("set `{need}`")));
            changes.collect::<Vec<_>>().join(", ")
        }
        Action::OpenFirewall { newcomer: Some((host, ports)), .. } => {
            format!("open {} to {host}", words::count(ports.len(), "port"))
        }
        Action::OpenFirewall { rules, .. } => format!("open {}", ports(rules)),
        Action::CloseFirewall { rules, .. } => format!("close {}", ports(rules)),
        Action::InitServer { .. } | Action::JoinServer { .. } | Action::JoinAgent { .. }
            if let Some(disk) = declared?
                .setup
                .system
                .as_ref()
                .and_then(|it| it.wipes.as_ref())
                .filter(|_| installation(operation, inputs).is_none()) =>
        {
            format!(
                "install over {disk}, {}",
                if operation.kind() == Kind::InitServer { "found the cluster" } else { "join" }
            )
        }
        Action::InitServer { .. } => "found the cluster".into(),
        Action::JoinServer { .. } | Action::JoinAgent { .. } => "join".into(),
        Action::Start => "start".into(),
        Action::Restart { new_certificates, onto_etcd, reboots } => {
            let (old, new) =
                (installation(operation, inputs).and_then(Installation::oldest_version), declared?.version);
            let upgrade = old.filter(|old| *old != new).map(|old| format!(", {old} to {new}")).unwrap_or_default();
            let certificates = if *new_certificates { " with new certificates" } else { "" };
            let verb = match declared?.setup.system {
                Some(_) if *reboots => "reconfigure with a reboot",
                Some(_) => "reconfigure without a reboot",
                None => "restart",
            };
            format!("{verb}{certificates}{upgrade}{}", if *onto_etcd { ", from SQLite to etcd for good" } else { "" })
        }
        Action::UpdateNode { .. } => "update in place".into(),
        Action::Drain { .. } => "drain".into(),
        Action::Uncordon => "uncordon".into(),
        Action::RemoveMember { .. } => "leave etcd".into(),
        Action::DeleteNode { abandons: true } => "abandon".into(),
        Action::DeleteNode { .. } => "delete".into(),
        Action::Uninstall { rejoins } => {
            let host = &operation.target.as_ref()?.host;
            let place = if change == Change::Replace && !rejoins { format!(" from {host}") } else { String::new() };
            match inputs.observed.machine(host).map_or(0, |machine| machine.snapshots.len()) {
                0 => format!("uninstall{place}"),
                kept => format!("uninstall{place} (keeps {})", words::count(kept, "snapshot")),
            }
        }
        Action::DeleteRecord if operation.after.is_empty() => "forget".into(),
        Action::StageBinary
        | Action::DeleteRecord
        | Action::Snapshot
        | Action::AwaitComponents { .. }
        | Action::DeleteRecords
        | Action::StageSnapshot
        | Action::MarkRestore { .. }
        | Action::EndRestore
        | Action::Stack { .. }
        | Action::Barrier => return None,
    })
}

fn ports(rules: &[Rule]) -> String {
    let ports: BTreeSet<_> = rules.iter().filter_map(|rule| rule.port).collect();
    let sources: BTreeSet<_> = rules.iter().map(|rule| rule.source).collect();
    let sources = match sources.len() {
        1 | 2 => sources.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and "),
        many => words::count(many, "source"),
    };
    match ports.len() {
        0 => format!("the firewall to {sources}"),
        number => format!("{} to {sources}", words::count(number, "port")),
    }
}

fn describe(record: Option<&Record>) -> Documents {
    let Some(record) = record else { return Documents::new() };
    let mut lines = vec![format!("host: {}", record.place.key()), format!("protect: {}", record.protect)];
    lines.extend(record.place.native().and_then(|it| it.user.as_ref()).map(|user| format!("user: {}", user.as_str())));
    lines.extend(record.addresses.iter().map(|address| format!("address: {address}")));
    lines.extend(record.labels.iter().map(|(key, value)| format!("label {key}={value}")));
    lines.extend(record.taints.iter().map(|taint| format!("taint {taint}")));
    let annotations: String =
        record.annotations.iter().map(|(key, value)| format!("annotation {key}={value}\n")).collect();
    let key = crate::secret::FingerprintKey::new(b"");
    let lines = lines.into_iter().map(Line::plain).chain(crate::outline::text_lines(&annotations, &key));
    Documents::from([(Arc::from("node"), lines.collect())])
}

fn describe_machine(settings: &crate::provision::MachineSettings) -> Documents {
    let line = |(key, value): (&String, &serde_json::Value)| match format!(
        "{key}: {}",
        value.as_str().map_or(value.to_string(), str::to_owned)
    ) {
        text if crate::secret::looks_sensitive(&text) => {
            let hidden = Some(crate::secret::FingerprintKey::new(b"").fingerprint(text));
            Line { shown: format!("{key}: {}", document::HIDDEN), hidden }
        }
        text => Line::plain(text),
    };
    Documents::from([(Arc::from("machine"), settings.iter().map(line).collect())])
}
