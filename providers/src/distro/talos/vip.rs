//! Who holds the virtual address, and whether a plan can give it to the servers or take it away.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use clusterplan_engine::config::Node;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::plan::{Blocked, Kind, Plan};
use clusterplan_engine::report::status::{Condition, Status, VipStatus};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::words;
use tokio::net::TcpStream;

use super::addresses::Addresses;
use super::cluster::TalosDriver;
use super::machine_config::MachineConfig;
use super::patch;

const ANSWER_TIME: Duration = Duration::from_secs(2);

pub fn outside_network(address: Ipv4Addr) -> Failure {
    Failure::new(format!("`vip` {address} is outside the networks of its links; choose a free one that is inside"))
}

/// Talos cannot be made to ask ARP. A device that is there accepts or refuses, unless its firewall is silent.
async fn require_free(address: SocketAddr) -> Result<(), String> {
    let vip = address.ip();
    match tokio::time::timeout(ANSWER_TIME, TcpStream::connect(address)).await {
        Ok(Ok(_)) => Err(format!("`vip` {vip} is in use: something answers at {address}; choose a free address")),
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Err(format!(
            "`vip` {vip} is in use: something refuses connections to {address}; choose a free address, \
             or if that is a firewall on the way, let them pass"
        )),
        _ => Ok(()),
    }
}

/// Whether the configuration sets up links, so that those of maintenance mode are not the ones that count.
fn sets_up_links(config: &MachineConfig) -> bool {
    let is_link =
        |kind: &str| matches!(kind, "LinkConfig" | "VLANConfig" | "BondConfig" | "BridgeConfig" | "DHCPv4Config");
    config.at("/machine/network/interfaces").is_array()
        || config.documents.iter().any(|document| document["kind"].as_str().is_some_and(is_link))
}

impl TalosDriver {
    pub(super) fn add_vip(&self, status: &mut Status) {
        let Some(address) = self.context.config.cluster.vip.map(|vip| vip.address) else { return };
        let holding = self.running_servers().into_iter().filter(|server| server.addresses.has(address));
        let holders: Vec<_> = holding.map(|server| server.marker.identity.name).collect();
        let fault = match &holders[..] {
            [_] => None,
            [] => Some(format!(
                "no server in reach holds {address}; it takes etcd's quorum, and up to a minute after its holder is lost"
            )),
            many => Some(format!("{} all hold {address}; see `talosctl etcd members` on each", words::list(many, 5))),
        };
        status.healthy &= fault.is_none();
        status.conditions.push(Condition::unless("VipHeld", fault));
        status.vip = Some(VipStatus { address, holders });
    }

    /// Only the servers that this plan configures are judged. A machine that is yet to be made is checked as it joins.
    pub(super) async fn vip_obstacles(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        let kinds = [Kind::InitServer, Kind::JoinServer, Kind::Restart];
        let operations = plan.operations.iter().filter(|operation| kinds.contains(&operation.kind()));
        let names: Vec<_> = operations.filter_map(|operation| Some(&operation.node.as_ref()?.name)).collect();
        let servers: Vec<_> =
            desired.with_role(Role::Server).filter(|server| names.contains(&&server.identity.name)).collect();
        let mut obstacles = Vec::new();
        for server in &servers {
            let node = Some(server.identity.name.clone());
            let failure = self.require_fitting_vip(server).await.err();
            obstacles.extend(failure.map(|failure| Blocked { node, stack: None, cause: failure.cause }));
        }
        // Once some server has it, the one that answers is taken for ours.
        let is_new = |address: &Ipv4Addr| !self.running_servers().iter().any(|server| server.config.shares(*address));
        let new = desired.cluster.vip.map(|vip| vip.address).filter(is_new);
        if let Some(address) = new.filter(|_| obstacles.is_empty() && !servers.is_empty()) {
            let taken = require_free((address, desired.cluster.api_port()).into()).await.err();
            obstacles.extend(taken.map(|cause| Blocked { node: None, stack: None, cause }));
        }
        obstacles
    }

    async fn require_fitting_vip(&self, server: &Node) -> Result<(), Failure> {
        // A configuration that cannot be made has been reported.
        let (Some(findings), Ok(wanted)) = (self.visited(&server.host), self.render(server).await) else {
            return Ok(());
        };
        let cluster = &self.context.config.cluster;
        let is_endpoint =
            |address| cluster.endpoint.as_ref().is_some_and(|endpoint| endpoint.host == IpAddr::V4(address).into());
        let former = findings.running.as_ref().and_then(|running| running.marker.vip);
        if let Some(former) = former.filter(|former| is_endpoint(*former) && !wanted.shares(*former)) {
            return Err(Failure::new(format!(
                "`vip` cannot leave {former}: that is the `endpoint`, which issues pods' tokens and cannot change"
            )));
        }
        let Some(address) = patch::vip(cluster, server) else { return Ok(()) };
        let addresses = match &findings.running {
            Some(running) if running.config.competes_for(address) => return Ok(()),
            Some(running) => running.addresses.clone(),
            None if findings.is_in_maintenance() && !sets_up_links(&wanted) => {
                let bundle = self.bundle().await?;
                Addresses::of(|words| bundle.call(findings.address, words).argument("--insecure")).await?
            }
            None => return Ok(()),
        };
        addresses.link_for(address, findings.address).map(drop).ok_or_else(|| outside_network(address))
    }
}
