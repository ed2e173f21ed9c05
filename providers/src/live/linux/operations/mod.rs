//! Carries out one operation on Linux hosts.

mod check;
mod files;
mod join;
mod leave;
mod machine;
mod ownership;
mod prepare;
mod restart;
mod restore;

use clusterplan_engine::backend::Step;
use clusterplan_engine::observed::Record;
use clusterplan_engine::plan::{Action, Operation};
use clusterplan_engine::types::failure::{ErrorCode, Failure};

use self::machine::Change;
use super::{LinuxDistribution, LinuxDriver, NodeSession, RestartOptions};
use crate::live::actions::cluster_actions;

pub async fn run<D: LinuxDistribution>(
    driver: &LinuxDriver<D>,
    operation: &Operation,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let node = || operation.subject();
    let host = operation
        .node
        .as_ref()
        .zip(operation.target.as_ref())
        .map(|(node, target)| NodeSession::new(driver, node, target, step))
        .transpose()?;
    let on_host = || host.as_ref().ok_or_else(|| Failure::new("the operation names no machine"));
    if let Some(target) = &operation.target {
        machine::confirm(driver, &target.host).await?;
    }

    match &operation.action {
        Action::CreateMachine { settings } => {
            machine::change(driver, step.declared(node()?)?, settings, Change::Create, step).await
        }
        Action::StartMachine { settings } => {
            machine::change(driver, step.declared(node()?)?, settings, Change::Start, step).await
        }
        Action::UpdateMachine { settings } => {
            let host = on_host()?;
            host.run(host.script().then("guard")).await?;
            host.step_down().await;
            machine::change(driver, host.declared()?, settings, Change::Update, step).await
        }
        Action::DeleteMachine { instance } => machine::delete(driver, instance, step).await,
        Action::RunScript => on_host()?.run_script().await,
        Action::Reboot { only_if_needed: true } if !on_host()?.wants_reboot().await? => {
            on_host()?.confirm_health().await
        }
        Action::Reboot { .. } => {
            on_host()?.step_down().await;
            on_host()?.reboot().await
        }
        Action::InstallDeps { packages, may_reboot } => on_host()?.install(packages, *may_reboot).await,
        Action::ConfigureHost { meet, undo } => on_host()?.configure(meet, undo).await,
        Action::OpenFirewall { rules, newcomer } => on_host()?.open_firewall(rules, newcomer.as_ref()).await,
        Action::CloseFirewall { rules, sparing } => on_host()?.close_firewall(rules, sparing).await,
        Action::StageBinary => on_host()?.stage().await,
        Action::InitServer { record } => {
            on_host()?.require_free_vip().await?;
            D::bootstrap(on_host()?, &on_host()?.complete(record)).await
        }
        Action::JoinServer { record } | Action::JoinAgent { record } => {
            on_host()?.give_up_stale_restore().await?;
            D::join(on_host()?, &on_host()?.complete(record)).await
        }
        Action::Start => on_host()?.start().await,
        &Action::Restart { new_certificates, onto_etcd, .. } => {
            on_host()?.restart(RestartOptions { new_certificates, onto_etcd }).await
        }
        Action::Check => check::check(driver, &node()?.kube_name, step).await,
        Action::UpgradeControlPlane => Err(Failure::new(format!("{} upgrades a server as a whole", D::KIND))),
        Action::RotateToken => D::rotate_token(on_host()?).await,
        &Action::ChangeKeys { step, key } => D::change_keys(on_host()?, step, key).await,
        &Action::RewriteSecrets { key } => D::rewrite_secrets(driver, key, step).await,
        Action::Adopt { record } => on_host()?.adopt(record).await,
        Action::Release => on_host()?.release().await,
        Action::StageSnapshot => D::stage_snapshot(on_host()?).await,
        Action::MarkRestore { intent } => on_host()?.mark_restore(intent).await,
        Action::Stop => on_host()?.run(on_host()?.script().then("guard; stop_service")).await.map(drop),
        Action::ResetServer { record } => D::reset(on_host()?, &on_host()?.complete(record)).await,
        Action::Rejoin { record } => D::rejoin(on_host()?, &on_host()?.complete(record)).await,
        Action::EndRestore => on_host()?.end_restore().await,
        Action::Rename { former } => on_host()?.rename(former).await,
        Action::UpdateNode { record } if let Some(host) = host.as_ref().filter(|host| host.awaits_registration()) => {
            D::register(host, &host.complete(record)).await
        }
        Action::UpdateNode { record } => update(driver, host.as_ref(), record).await,
        Action::MarkProtection { protect } => mark_protection(on_host()?, *protect).await,
        Action::RemoveMember { member } => leave::remove_member(driver, host.as_ref(), *member, step).await,
        Action::DeleteNode { .. } => leave::delete_node(driver, host.as_ref(), &node()?.kube_name, step).await,
        Action::Uninstall { rejoins } => on_host()?.uninstall(*rejoins).await,
        Action::WriteFiles if operation.repair => on_host()?.write_files().await,
        Action::WriteFiles => on_host()?.write_files_and_verify().await,
        Action::UpdateProxy => D::update_proxy(on_host()?).await,
        cluster_actions!() => Err(ErrorCode::Unsupported.because(format!("{} is not for a host", operation.id))),
    }
}

async fn update<D: LinuxDistribution>(
    driver: &LinuxDriver<D>,
    host: Option<&NodeSession<'_, D>>,
    record: &Record,
) -> Result<(), Failure> {
    if let Some(host) = host {
        mark_protection(host, record.protect).await?;
    }
    driver.context.kubernetes.update_node(record).await
}

async fn mark_protection<D: LinuxDistribution>(host: &NodeSession<'_, D>, protect: bool) -> Result<(), Failure> {
    host.run(host.script().set("protect", protect.to_string()).then("guard; mark_protection")).await.map(drop)
}
