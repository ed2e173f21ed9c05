//! Entering a server in the election for the virtual address, and taking it out.

use std::net::Ipv4Addr;
use std::time::Duration;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;

use super::session::MachineSession;
use crate::distro::talos::machine_config::NO_LINK;
use crate::distro::talos::state::Running;
use crate::distro::talos::{config, patch, vip};
use crate::util::wait;

const RESIGN_TIME: Duration = Duration::from_secs(30);

impl MachineSession<'_> {
    /// The link is known only once the machine runs with the rest of its configuration.
    pub async fn compete_for_vip(&self) -> Result<(), Failure> {
        let Some(address) = patch::vip(&self.driver.context.config.cluster, self.declared()?) else { return Ok(()) };
        let running = self.running().await?;
        let link = running.link_for(address, self.findings.address).ok_or_else(|| vip::outside_network(address))?;
        self.set_vip_link(&running, address, link).await
    }

    /// Returns once the server no longer has the address.
    pub async fn give_up_vip(&self) -> Result<(), Failure> {
        let declared = self.driver.context.config.cluster.vip.filter(|_| self.node.role == Role::Server);
        let given = self.findings.running.as_ref().and_then(|running| running.marker.vip);
        let Some(address) = given.or(declared.map(|vip| vip.address)) else { return Ok(()) };
        let running = self.running().await?;
        if !running.config.competes_for(address) {
            return Ok(());
        }
        self.set_vip_link(&running, address, NO_LINK).await?;
        let is_gone = || async { Ok((!self.running().await?.addresses.has(address)).then_some(())) };
        wait::within(RESIGN_TIME, self.step, "the server to give up the virtual address", is_gone).await
    }

    /// Whether the server is the only one that could hold the file's address, so that giving it up helps nobody.
    pub fn is_sole_vip_holder(&self) -> bool {
        let Some(vip) = self.driver.context.config.cluster.vip else { return false };
        let servers = self.driver.running_servers();
        let competing = servers.iter().filter(|server| server.has_etcd_data && server.config.competes_for(vip.address));
        competing.map(|server| &server.marker.identity).eq([self.node])
    }

    async fn set_vip_link(&self, running: &Running, address: Ipv4Addr, link: &str) -> Result<(), Failure> {
        if running.config.vip_link(address) == Some(link) && running.marker.vip == Some(address) {
            return Ok(());
        }
        let changed = config::patched(&running.config, vec![patch::of_vip(address, link).to_string()]).await?;
        let mut marker = running.marker_for(&changed);
        marker.vip = Some(address);
        self.apply(&config::marked(&changed, &marker).await?, false).await
    }
}
