//! What would make a plan fail on any distribution, as far as that shows before a host is touched.

use clusterplan_engine::desired::Desired;
use clusterplan_engine::plan::{Blocked, Kind, Operation, Plan};

use super::distribution::{LinuxDistribution, LinuxDriver};

impl<D: LinuxDistribution> LinuxDriver<D> {
    /// The nodes whose new kubelet would refuse to start.
    pub(super) fn on_cgroup_v1(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        let starts_kubelet = |operation: &&Operation| {
            use Kind::{InitServer, JoinAgent, JoinServer, Rejoin, ResetServer, Restart};
            matches!(operation.kind(), InitServer | JoinServer | JoinAgent | Restart | ResetServer | Rejoin)
        };
        let obstacle = |operation: &Operation| {
            let node = desired.nodes.get(&operation.node.as_ref()?.name)?;
            let findings = self.visited(&operation.target.as_ref()?.host).ok()?.findings;
            // One that has come up on such a release was told so in a way of its own.
            let has_run = findings.machine.installation_of(&desired.cluster.name).and_then(|node| node.applied_version);
            let is_new = !node.version.is_before(1, 35, 0) && has_run.is_none_or(|version| version.is_before(1, 35, 0));
            (findings.has_cgroup_v1 && is_new && !D::allows_cgroup_v1(node)).then(|| Blocked {
                node: Some(node.identity.name.clone()),
                stack: None,
                cause: format!(
                    "its host has cgroup v1, on which the kubelet of {} does not start; boot it with \
                     `systemd.unified_cgroup_hierarchy=1`, or set `kubelet.failCgroupV1 = false`",
                    node.version
                ),
            })
        };
        plan.operations.iter().filter(starts_kubelet).filter_map(obstacle).collect()
    }
}
