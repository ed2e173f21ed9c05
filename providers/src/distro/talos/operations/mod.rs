//! Carries out one operation on a real Talos cluster.

mod adoption;
mod control_plane;
mod join;
mod leave;
mod machine;
mod manifests;
mod restart;
mod restore;
mod session;
mod verify;
mod vip;

use std::sync::Arc;

use clusterplan_engine::backend::Step;
use clusterplan_engine::observed::Revision;
use clusterplan_engine::plan::{Action, Operation, Target};
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::options::Goal;
use futures::future::join_all;

use self::session::MachineSession;
use super::cluster::TalosDriver;
use crate::live::actions::cluster_actions;

pub async fn mark_revision(driver: &TalosDriver, revision: &Revision, step: &Step<'_>) {
    let visited = crate::util::lock(&driver.visited).clone();
    let copies = visited.iter().map(async |(host, findings)| {
        // Writing the marker would drop a configuration that is staged.
        let server = findings.running.as_ref().filter(|running| running.has_etcd_data && !running.has_staged)?;
        let node = &server.marker.identity;
        step.declared(node).ok().filter(|declared| !declared.skip && declared.host == *host)?;
        let target = Target { host: host.clone(), machine: findings.machine.id.clone() };
        let session = MachineSession::open(driver, node, &target, step).await.ok()?;
        session.mark(|marker| marker.revision = Some(revision.clone())).await.ok()
    });
    join_all(copies).await;
}

pub async fn run(driver: &TalosDriver, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
    let node = || operation.subject();
    // Operations on one machine take turns, because each reads its whole configuration and writes it back.
    let turn = operation
        .target
        .as_ref()
        .map(|target| Arc::clone(crate::util::lock(&driver.turns).entry(target.host.clone()).or_default()));
    let _turn = futures::future::OptionFuture::from(turn.map(|turn| turn.lock_owned())).await;
    step.require_no_interrupt()?;
    let target = || operation.target.as_ref().ok_or_else(|| Failure::new("the operation names no machine"));
    let host = async || MachineSession::open(driver, node()?, target()?, step).await;
    let host_if_any = async || if operation.target.is_some() { host().await.map(Some) } else { Ok(None) };
    let kubernetes = &driver.context.kubernetes;
    match &operation.action {
        Action::CreateMachine { settings } => machine::create(driver, step.declared(node()?)?, settings, step).await,
        Action::StartMachine { settings } => machine::start(driver, step.declared(node()?)?, settings, step).await,
        Action::UpdateMachine { settings } => host().await?.resize(settings).await,
        Action::DeleteMachine { instance } => machine::delete(driver, instance, step).await,
        Action::InitServer { record } => host().await?.bootstrap(record).await,
        Action::JoinServer { record } | Action::JoinAgent { record } => host().await?.join(record).await,
        Action::Adopt { record } => adoption::adopt(driver, record, target()?, step).await,
        Action::Release => host().await?.release().await,
        Action::StageSnapshot => host().await?.stage_snapshot().await,
        Action::MarkRestore { intent } => host().await?.mark_restore(intent).await,
        Action::Stop => host().await?.stop_etcd().await,
        Action::ResetServer { record } => host().await?.recover(record).await,
        Action::Rejoin { record } => host().await?.rejoin(record).await,
        Action::EndRestore => host().await?.end_restore().await,
        Action::UpgradeControlPlane => host().await?.upgrade_control_plane().await,
        // A resumed restore starts the servers that are back, and Talos has done that by itself.
        Action::Start if step.desired.goal == Goal::Restore => {
            let host = host().await?;
            host.until_healthy(host.patience()).await
        }
        Action::Start => host().await?.restart(false).await,
        Action::Restart { reboots, .. } => host().await?.restart(*reboots).await,
        Action::Reboot { .. } => host().await?.reboot_and_settle().await,
        Action::Check => verify::check(driver, &node()?.kube_name, step).await,
        Action::Rename { former } => {
            let name = &node()?.name;
            let host = MachineSession::open_renaming(driver, node()?, former, target()?, step).await?;
            host.mark(|marker| marker.identity.name = name.clone()).await?;
            kubernetes.rename_record(former, name).await
        }
        Action::UpdateNode { record } => {
            if let Some(host) = host_if_any().await? {
                host.mark(|marker| marker.protect = record.protect).await?;
            }
            kubernetes.update_node(record).await
        }
        &Action::MarkProtection { protect } => host().await?.mark(|marker| marker.protect = protect).await,
        Action::RemoveMember { member } => {
            leave::remove_member(driver, host_if_any().await?.as_ref(), *member, step).await
        }
        Action::DeleteNode { .. } => kubernetes.delete_node(&node()?.kube_name, step).await,
        Action::Uninstall { .. } => host().await?.reset().await,
        Action::InstallDeps { .. }
        | Action::ConfigureHost { .. }
        | Action::RunScript
        | Action::OpenFirewall { .. }
        | Action::CloseFirewall { .. }
        | Action::StageBinary
        | Action::RotateToken
        | Action::ChangeKeys { .. }
        | Action::RewriteSecrets { .. }
        | Action::WriteFiles
        | Action::UpdateProxy
        | cluster_actions!() => {
            Err(ErrorCode::Unsupported.because(format!("Talos has no operation {}", operation.kind())))
        }
    }
}
