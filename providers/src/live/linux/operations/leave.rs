//! Taking a node out of etcd, out of Kubernetes, and off its machine.

use clusterplan_engine::backend::Step;
use clusterplan_engine::observed::{Member, MemberId};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{KubeName, ServerPart};

use crate::linux;
use crate::live::linux::{LinuxDistribution, LinuxDriver, NodeSession};
use crate::util::wait;

/// Moves etcd's leadership away, if `is_leaving` picks the leader and another can take over.
pub async fn hand_over_leadership<D: LinuxDistribution>(
    driver: &LinuxDriver<D>,
    step: &Step<'_>,
    is_leaving: impl Fn(&Member) -> bool,
) -> Result<(), Failure> {
    let (members, server) = driver.control_plane.members().await?;
    let Some(leader) = members.iter().find(|member| member.leader && is_leaving(member)) else { return Ok(()) };
    let stays = |member: &Member| {
        step.desired.nodes.values().any(|node| member.node.as_ref() == Some(&node.identity.kube_name))
    };
    let heirs = members.iter().filter(|member| member.id != leader.id && member.healthy && member.voter);
    match heirs.min_by_key(|member| !stays(member)) {
        Some(heir) => server.etcd()?.move_leader(leader.id, heir.id).await,
        None => Ok(()),
    }
}

/// The server runs until its member is gone: of two members, both must agree to the removal.
pub async fn remove_member<D: LinuxDistribution>(
    driver: &LinuxDriver<D>,
    host: Option<&NodeSession<'_, D>>,
    id: MemberId,
    step: &Step<'_>,
) -> Result<(), Failure> {
    if let Some(host) = host {
        host.run(host.script().then("guard; prevent_restart")).await?;
        host.hand_over_vip().await;
        driver.control_plane.forget(&host.node.kube_name);
    }
    // etcd refuses for some seconds after any member has reconnected.
    let remove = || async {
        hand_over_leadership(driver, step, |member| member.id == id).await?;
        let (members, server) = driver.control_plane.members().await?;
        if members.iter().any(|member| member.id == id) {
            driver.lease.ensure().await?;
            return server.etcd()?.remove(id).await.map(|()| None);
        }
        Ok(Some(()))
    };
    wait::until(step, "etcd to remove the member", remove).await?;
    match host {
        Some(host) => host.run(host.script().then("guard; stop_service")).await.map(drop),
        None => Ok(()),
    }
}

pub async fn delete_node<D: LinuxDistribution>(
    driver: &LinuxDriver<D>,
    host: Option<&NodeSession<'_, D>>,
    name: &KubeName,
    step: &Step<'_>,
) -> Result<(), Failure> {
    if let Some(host) = host {
        if host.node.only == Some(ServerPart::ControlPlane) {
            host.hand_over_vip().await;
            driver.control_plane.forget(name);
        }
        // A kubelet that starts again would register the Node anew.
        host.run(host.script().then("guard; prevent_restart; stop_service")).await?;
    }
    D::forget_node(driver, name).await?;
    driver.context.kubernetes.delete_node(name, step).await
}

impl<D: LinuxDistribution> NodeSession<'_, D> {
    pub async fn uninstall(&self, rejoins: bool) -> Result<(), Failure> {
        let script = D::uninstall_script(self).set("rejoins", rejoins.to_string());
        self.run(script.then(linux::CONFIGURE).then(linux::REMOVE)).await.map(drop)
    }
}
