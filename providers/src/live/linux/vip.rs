//! Who holds the virtual address, whether a new one can work, and handing it over.

use std::net::Ipv4Addr;
use std::time::Duration;

use clusterplan_engine::desired::Desired;
use clusterplan_engine::plan::{Blocked, Kind, Operation, Plan};
use clusterplan_engine::report::status::VipStatus;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::words::printable;

use super::{LinuxDistribution, LinuxDriver, NodeSession, Visited};
use crate::linux::Report;
use crate::transport::ssh::Link;

const ASK_NETWORK_TIME: Duration = Duration::from_secs(30);

impl<D: LinuxDistribution> LinuxDriver<D> {
    pub(super) fn vip_status(&self) -> Option<VipStatus> {
        let (cluster, visited) = (&self.context.config.cluster, self.all_visited());
        let holding = visited.iter().filter(|host| host.findings.vip.is_held);
        let holders = holding
            .filter_map(|host| Some(host.findings.machine.installation_of(&cluster.name)?.identity.name.clone()));
        Some(VipStatus { address: cluster.vip?.address, holders: holders.collect() })
    }

    /// Only the servers that this plan gives the address are judged. A machine that is yet to be made checks for itself.
    pub(super) async fn vip_obstacles(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        let Some(address) = desired.cluster.vip.map(|vip| vip.address) else { return Vec::new() };
        let writes_files = |operation: &&Operation| {
            use Kind::{InitServer, JoinServer, Rejoin, ResetServer, Restart, WriteFiles};
            matches!(operation.kind(), InitServer | JoinServer | Restart | ResetServer | Rejoin | WriteFiles)
        };
        let targets: Vec<_> =
            plan.operations.iter().filter(writes_files).flat_map(|operation| &operation.target).collect();
        let servers = desired.nodes.values().filter(|node| node.identity.serves_api());
        let servers = servers.filter(|server| targets.iter().any(|to| to.host == server.host));
        let servers = servers.filter_map(|server| Some((&server.identity.name, self.visited(&server.host).ok()?)));
        let newcomers: Vec<_> = servers.filter(|(_, host)| host.findings.vip.set_up_for != Some(address)).collect();

        let mut obstacles = Vec::new();
        for (name, Visited { findings, .. }) in &newcomers {
            let cause = match findings.vip.neighbour {
                _ if findings.vip.is_held => {
                    format!("its host already has {address}; take it off, or choose another `vip`")
                }
                Some(own) if findings.machine.addresses.contains(&own) => continue,
                _ => format!("`vip` {address} is outside the network of its address; choose a free one that is inside"),
            };
            obstacles.push(Blocked { node: Some((*name).clone()), stack: None, cause });
        }
        // Once some server has it, the one that answers is taken for ours.
        let is_new = self.all_visited().iter().all(|host| host.findings.vip.set_up_for != Some(address));
        if let Some((_, asker)) = newcomers.first().filter(|_| is_new && obstacles.is_empty()) {
            let taken = self.require_free(address, &asker.link).await.err();
            obstacles.extend(taken.map(|failure| Blocked { node: None, stack: None, cause: failure.cause }));
        }
        obstacles
    }

    async fn require_free(&self, address: Ipv4Addr, asker: &Link) -> Result<(), Failure> {
        let printed = self.script(None, ASK_NETWORK_TIME).then("report_vip_in_use").run(asker).await;
        let printed =
            printed.map_err(|failure| format!("it is not known whether `vip` {address} is free: {failure}"))?;
        Report::parse(&printed).one("vip-used-by").map_or(Ok(()), |device| {
            Err(format!("`vip` {address} is in use by the device {}; choose a free address", printable(device)).into())
        })
    }
}

impl<D: LinuxDistribution> NodeSession<'_, D> {
    /// For a founder that was not there to ask when the plan was made.
    pub async fn require_free_vip(&self) -> Result<(), Failure> {
        match self.step.desired.cluster.vip.filter(|_| self.target.machine.is_unmade()) {
            Some(vip) => self.driver.require_free(vip.address, &self.link).await,
            None => Ok(()),
        }
    }

    /// Should this fail, the server still gives the address up once its API has stopped.
    pub async fn hand_over_vip(&self) {
        if self.findings.vip.set_up_for.is_some() {
            drop(self.run(self.script().then("guard; hand_over_vip")).await);
        }
    }
}
