//! What would make a plan fail on any distribution, as far as that shows before a host is touched.

use clusterplan_engine::config::Node;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::plan::{Blocked, Kind, Operation, Plan};
use clusterplan_engine::types::requirement::HostRequirement;

use super::findings::Findings;
use super::{LinuxDistribution, LinuxDriver};
use crate::linux::proxy;
use crate::local::Secrets;

impl<D: LinuxDistribution> LinuxDriver<D> {
    /// The nodes that the plan starts, and that would not come up.
    pub(super) fn start_obstacles(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        let starts_kubelet = |operation: &&Operation| {
            use Kind::{InitServer, JoinAgent, JoinServer, Rejoin, ResetServer, Restart};
            matches!(operation.kind(), InitServer | JoinServer | JoinAgent | Restart | ResetServer | Rejoin)
        };
        let address_of = |node: &Node| self.visited(&node.host).ok()?.findings.machine.addresses.first().copied();
        let behind_proxy = proxy::node_behind(desired, address_of).map(|(_, cause)| cause);
        let obstacle = |operation: &Operation| {
            let node = desired.nodes.get(&operation.node.as_ref()?.name)?;
            let findings = self.visited(&operation.target.as_ref()?.host).ok()?.findings;
            let cause = Self::on_cgroup_v1(node, &findings, desired).or(Self::binds_elsewhere(node, &findings));
            let cause = cause.or_else(|| Self::cannot_fetch_tailnet_key(node, &findings));
            let cause = cause.or(findings.occupied_data.map(|folder| {
                format!("{folder} holds files, which would go with the node; choose another `data_dir`, or move them")
            }));
            Some(Blocked {
                node: Some(node.identity.name.clone()),
                stack: None,
                cause: cause.or(behind_proxy.clone())?,
            })
        };
        plan.operations.iter().filter(starts_kubelet).filter_map(obstacle).collect()
    }

    fn on_cgroup_v1(node: &Node, findings: &Findings<D::Details>, desired: &Desired) -> Option<String> {
        // A kubelet that has run v1.35 or later on this host is allowed cgroup v1 in some other way.
        let applied = findings.machine.installation_of(&desired.cluster.name).and_then(|node| node.applied_version);
        let is_new = !node.version.is_before(1, 35, 0) && applied.is_none_or(|version| version.is_before(1, 35, 0));
        (findings.has_cgroup_v1 && is_new && !D::allows_cgroup_v1(node)).then(|| {
            format!(
                "its host has cgroup v1, on which the kubelet of {} does not start; boot it with \
                 `systemd.unified_cgroup_hierarchy=1`, or set `kubelet.failCgroupV1 = false`",
                node.version
            )
        })
    }

    /// Tailscale's key is fetched only when the host logs in, which is after its packages are installed.
    fn cannot_fetch_tailnet_key(node: &Node, findings: &Findings<D::Details>) -> Option<String> {
        let logs_in =
            node.needs.contains(&HostRequirement::Tailnet) && !findings.machine.met.contains(&HostRequirement::Tailnet);
        let failure = Secrets::preflight(node.tailnet_key.as_ref().filter(|_| logs_in)?).err()?;
        Some(failure.context("`tailscale.auth_key`").cause)
    }

    fn binds_elsewhere(node: &Node, findings: &Findings<D::Details>) -> Option<String> {
        let (bound, own) = node.bind_address.zip(findings.machine.addresses.first())?;
        (bound != *own).then(|| {
            format!("its API would listen at {bound}, and other nodes reach it at {own}; set `address = \"{bound}\"`, or correct `bind_address`")
        })
    }
}
