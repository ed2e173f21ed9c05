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
            (Action::Restart, Some(installed), Some(declared)) => {
                diffs.extend(document::diff(&installed.applied.documents, &declared.setup.configuration.documents));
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
            (Action::UpdateNode { record }, ..) => {
                diffs.extend(document::diff(&describe(recorded), &describe(Some(record))))
            }
            _ => {}
        }
    }
    let workloads = inputs.workloads.get(&node.kube_name);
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
        steps: operations.iter().filter_map(|operation| phrase(operation, change, inputs)).collect(),
        diffs,
        evicted_pods: workloads.filter(|_| has(&[Kind::Drain])).map(|workloads| workloads.pods),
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
    let version = inputs.desired.cluster.version;
    Some(match &operation.action {
        Action::CreateMachine { .. } => {
            let node = inputs.desired.nodes.get(&operation.node.as_ref()?.name)?;
            let forced = inputs
                .observed
                .instances
                .get(&node.host)
                .and_then(|it| node.provision.as_ref()?.forces_replacement(&it.settings));
            forced.map_or("create the machine".into(), |key| format!("create it anew (forced by `{key}`)"))
        }
        Action::StartMachine { .. } => "start the machine".into(),
        Action::UpdateMachine { .. } => "stop, change and start the machine".into(),
        Action::DeleteMachine { .. } => "delete the machine".into(),
        Action::Reboot => "reboot".into(),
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
        Action::InitServer { .. } => "found the cluster".into(),
        Action::JoinServer { .. } | Action::JoinAgent { .. } => "join".into(),
        Action::Start => "start".into(),
        Action::Restart => match installation(operation, inputs).and_then(Installation::oldest_version) {
            Some(old) if old != version => format!("restart, {old} to {version}"),
            _ => "restart".into(),
        },
        Action::UpdateNode { .. } => "update in place".into(),
        Action::Drain { .. } => "drain".into(),
        Action::Uncordon => "uncordon".into(),
        Action::RemoveMember { .. } => "leave etcd".into(),
        Action::DeleteNode { abandons: true } => "abandon".into(),
        Action::DeleteNode { .. } => "delete".into(),
        Action::Uninstall if change == Change::Replace => format!("uninstall from {}", operation.target.as_ref()?.host),
        Action::Uninstall => "uninstall".into(),
        Action::DeleteRecord if operation.after.is_empty() => "forget".into(),
        Action::StageBinary | Action::DeleteRecord | Action::Barrier => return None,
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
    Documents::from([(Arc::from("node"), lines.into_iter().map(Line::plain).collect())])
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

pub fn workload_warnings(plan: &Plan, inputs: &Inputs<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    for operation in plan.operations.iter().filter(|operation| !operation.repair) {
        let (Action::Drain { leaving }, Some(node)) = (&operation.action, &operation.node) else { continue };
        let Some(workloads) = inputs.workloads.get(&node.kube_name) else { continue };
        if !workloads.spent_budgets.is_empty() {
            let budgets = words::list(&workloads.spent_budgets, 5);
            warnings.push(format!(
                "the drain of {} will wait: the disruption budget {budgets} allows no eviction now",
                node.name
            ));
        }
        if *leaving && !workloads.unmanaged_pods.is_empty() {
            let pods = words::list(&workloads.unmanaged_pods, 5);
            warnings.push(format!("{} runs pods that nothing will create again: {pods}", node.name));
        }
    }
    warnings
}
