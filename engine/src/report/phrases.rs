//! An operation on a node, in a few words.

use std::collections::BTreeSet;

use super::change::Change;
use super::inputs::{Inputs, installation};
use crate::observed::Installation;
use crate::plan::{Action, Kind, Operation};
use crate::types::firewall::Rule;
use crate::types::keyring::KeyStep;
use crate::types::words;

pub fn phrase(operation: &Operation, change: Change, inputs: &Inputs<'_>) -> Option<String> {
    let declared = operation.node.as_ref().and_then(|node| inputs.desired.nodes.get(&node.name));
    Some(match &operation.action {
        Action::CreateMachine { .. } => {
            let replace_reason = inputs.desired.replace_reason(declared?, inputs.observed);
            let create =
                replace_reason.map_or("create the machine".into(), |why| format!("create it anew (forced by {why})"));
            match inputs.overwrites.get(&declared?.host).map_or(&[][..], Vec::as_slice) {
                [] => create,
                [disk] => format!("{create} over {disk}"),
                disks => format!("{create} over one of {}", words::list(disks, 5)),
            }
        }
        Action::StartMachine { .. } => "start the machine".into(),
        Action::UpdateMachine { .. } => "stop, change and start the machine".into(),
        Action::DeleteMachine { instance } => {
            match inputs.observed.instances.get(&instance.key()).map_or(&[][..], |existing| &existing.disks) {
                [] => "delete the machine".into(),
                [disk] => format!("delete the machine with its disk {disk}"),
                disks => format!("delete the machine with its disks {}", words::list(disks, usize::MAX)),
            }
        }
        Action::RunScript => "run the script".into(),
        Action::Reboot { only_if_needed: true } => "reboot if needed".into(),
        Action::Reboot { .. } => "reboot".into(),
        Action::Check => "check".into(),
        Action::WriteFiles => "write files".into(),
        Action::UpdateProxy if change != Change::Change => return None,
        Action::UpdateProxy => "update its list of servers".into(),
        Action::RotateToken => "take the new token".into(),
        Action::ChangeKeys { step, key } => match step {
            KeyStep::Add => format!("restart its API server to read Secrets with {key}"),
            KeyStep::Use => format!("restart its API server to encrypt Secrets with {key}"),
            KeyStep::RetireOthers => "restart its API server without the former key".into(),
        },
        Action::UpgradeControlPlane => "upgrade its control plane".into(),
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
        Action::InitServer { .. }
        | Action::JoinServer { .. }
        | Action::JoinAgent { .. }
        | Action::MarkRestore { .. }
            if let Some(disk) = declared?
                .rendered
                .system
                .as_ref()
                .and_then(|system| system.wipes.as_ref())
                .filter(|_| installation(operation, inputs).is_none()) =>
        {
            match operation.kind() {
                Kind::InitServer => format!("install over {disk}, found the cluster"),
                Kind::MarkRestore => format!("install over {disk}"),
                _ => format!("install over {disk}, join"),
            }
        }
        Action::InitServer { .. } => "found the cluster".into(),
        Action::JoinServer { .. } | Action::JoinAgent { .. } => "join".into(),
        Action::Start => "start".into(),
        Action::Restart { new_certificates, onto_etcd, reboots } => {
            let (old, new) =
                (installation(operation, inputs).and_then(Installation::oldest_version), declared?.version);
            let upgrade = old.filter(|old| *old != new).map(|old| format!(", {old} to {new}")).unwrap_or_default();
            let certificates = if *new_certificates { " with new certificates" } else { "" };
            let verb = match declared?.rendered.system {
                Some(_) if *reboots => "reconfigure with a reboot",
                Some(_) => "reconfigure without a reboot",
                None => "restart",
            };
            format!("{verb}{certificates}{upgrade}{}", if *onto_etcd { ", from SQLite to etcd for good" } else { "" })
        }
        Action::Rename { former } => {
            format!("rename from {} (it stays {} in Kubernetes)", words::list(former, 3), declared?.identity.kube_name)
        }
        Action::UpdateNode { .. }
            if inputs.desired.options.restore.is_some() || (change == Change::Add && operation.target.is_some()) =>
        {
            "register once there is an API".into()
        }
        Action::UpdateNode { .. } => "update in place".into(),
        Action::MarkProtection { protect: true } => "protect its machine".into(),
        Action::MarkProtection { protect: false } => "lift its machine's protection".into(),
        Action::Drain { .. } => "drain".into(),
        Action::Uncordon => "uncordon".into(),
        Action::RemoveMember { .. } => "leave etcd".into(),
        Action::DeleteNode { abandons: true } => "abandon".into(),
        Action::DeleteNode { .. } => "delete".into(),
        Action::Uninstall { rejoins } => {
            let host = &operation.target.as_ref()?.host;
            let place = if change == Change::Replace && !rejoins { format!(" from {host}") } else { String::new() };
            let left = inputs.observed.machine(host).map(|machine| (machine.snapshots.len(), &machine.volumes[..]));
            match left.unwrap_or_default() {
                (0, []) => format!("uninstall{place}"),
                (0, volumes) => format!("uninstall{place} (also wipes {})", words::list(volumes, usize::MAX)),
                (kept, _) => format!("uninstall{place} (keeps {})", words::count(kept, "snapshot")),
            }
        }
        Action::DeleteRecord if operation.after.is_empty() => "forget".into(),
        Action::StageBinary
        | Action::DeleteRecord
        | Action::Snapshot
        | Action::RewriteSecrets { .. }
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
