//! Taking a node out of etcd, out of Kubernetes, and off its machine.

use clusterplan_engine::names::KubeName;
use clusterplan_engine::observed::{Member, MemberId};
use clusterplan_engine::world::{Failure, Step};

use super::{Host, wait};
use crate::k3s::LiveCluster;

/// Moves etcd's leadership away, if `is_leaving` picks the leader and another can take over.
pub async fn hand_over_leadership(
    cluster: &LiveCluster,
    step: &Step<'_>,
    is_leaving: impl Fn(&Member) -> bool,
) -> Result<(), Failure> {
    let (members, server) = cluster.control_plane.members().await?;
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
pub async fn remove_member(
    cluster: &LiveCluster,
    host: Option<&Host<'_>>,
    id: MemberId,
    step: &Step<'_>,
) -> Result<(), Failure> {
    if let Some(host) = host {
        host.run(host.script().then("guard; prevent_restart")).await?;
        cluster.control_plane.forget(&host.node.kube_name);
    }
    // etcd refuses for some seconds after any member has reconnected.
    let remove = || async {
        hand_over_leadership(cluster, step, |member| member.id == id).await?;
        let (members, server) = cluster.control_plane.members().await?;
        if members.iter().any(|member| member.id == id) {
            cluster.lease.ensure().await?;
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

pub async fn delete_node(
    cluster: &LiveCluster,
    host: Option<&Host<'_>>,
    name: &KubeName,
    step: &Step<'_>,
) -> Result<(), Failure> {
    if let Some(host) = host {
        // A kubelet that starts again would register the Node anew.
        host.run(host.script().then("guard; prevent_restart; stop_service")).await?;
    }
    // K3s clears this too, but only some time after the Node is gone; until then the name cannot join.
    forget_password(cluster, name).await?;
    cluster.kubernetes.delete_node(name, step).await
}

pub async fn forget_password(cluster: &LiveCluster, name: &KubeName) -> Result<(), Failure> {
    cluster.kubernetes.delete_system_secret(&format!("{name}.node-password.k3s")).await
}

impl Host<'_> {
    pub async fn uninstall(&self, rejoins: bool) -> Result<(), Failure> {
        self.run(
            self.script_with_uninstaller()
                .set("rejoins", rejoins.to_string())
                .then(crate::host::CONFIGURE)
                .then(include_str!("../scripts/remove.sh")),
        )
        .await
        .map(drop)
    }
}
