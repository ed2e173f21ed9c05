//! Taking a server out of etcd, and a node off its machine.

use clusterplan_engine::backend::Step;
use clusterplan_engine::observed::MemberId;
use clusterplan_engine::types::failure::Failure;

use super::session::MachineSession;
use crate::distro::talos::cluster::TalosDriver;
use crate::distro::talos::talosctl::Call;
use crate::distro::talos::volumes;
use crate::util::{ClusterLock, wait};

/// The plan has drained the node and taken it out of etcd, where that is wanted.
pub const RESET: &str = "reset --graceful=false --reboot --wait=false";

pub async fn remove_member(
    driver: &TalosDriver,
    host: Option<&MachineSession<'_>>,
    id: MemberId,
    step: &Step<'_>,
) -> Result<(), Failure> {
    if let Some(host) = host {
        // A member that has left cannot resign, and the others would wait a minute. Yet it may leave without this.
        drop(host.give_up_vip().await);
        driver.servers.forget(host.findings.address);
    }
    // etcd refuses for some seconds after any member has reconnected.
    let remove = || async {
        let (members, server) = driver.members().await?;
        let Some(member) = members.iter().find(|member| member.id == id) else { return Ok(Some(())) };
        driver.lock.ensure().await?;
        let call = match host.filter(|_| member.healthy) {
            Some(host) => {
                host.step_down().await;
                host.call("etcd leave")
            }
            None => driver.bundle().await?.call(server, "etcd remove-member").argument(format!("{:016x}", id.0)),
        };
        call.run().await.map(|_| None)
    };
    wait::until(step, "etcd to remove the member", remove).await
}

impl MachineSession<'_> {
    /// Wipes the configuration and all data, and leaves Talos in maintenance mode.
    pub async fn reset(&self) -> Result<(), Failure> {
        self.driver.servers.forget(self.findings.address);
        if self.findings.running.is_some() {
            let flags = volumes::flags_for_everything(&self.call("get volumestatus").resources().await?);
            flags.into_iter().fold(self.call(RESET), Call::argument).run().await?;
        }
        self.until("maintenance mode", || async { Ok(self.inspect().await?.is_in_maintenance().then_some(())) }).await
    }
}
