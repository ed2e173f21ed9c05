//! What would make a plan fail, or strand its nodes, as far as that shows before any host is touched.

use std::net::IpAddr;

use clusterplan_engine::desired::Desired;
use clusterplan_engine::plan::{Blocked, Kind, Operation, Plan};
use clusterplan_engine::types::destination::Destination;
use clusterplan_engine::types::version::Version;
use clusterplan_engine::types::words;

use super::distribution::Kubeadm;
use super::probe::etcd_version;
use super::{configuration, layout};
use crate::live::linux::LinuxDriver;

/// Why etcd cannot go from one release to the other.
pub fn etcd_step_objection(running: Version, wanted: Version) -> Option<String> {
    let cure = match wanted.minors_after(running) {
        2.. => format!("a {} release", running.next_minor()),
        // Earlier ones forget that they promoted a learner, which is how kubeadm joins a server.
        1 if running.is_before(3, 5, 20) => "3.5.26 or later".into(),
        1 if !running.is_before(3, 6, 0) && running.is_before(3, 6, 11) => "3.6.11 or a later 3.6".into(),
        _ => return None,
    };
    Some(format!(
        "etcd cannot go from {running} to {wanted}; first apply a patch that sets `etcd.local.imageTag` to {cure}"
    ))
}

/// The minor version of etcd that kubeadm brings.
fn usual_etcd(kubernetes: Version) -> &'static str {
    match kubernetes.minor() {
        ..34 => "3.5.0",
        34..37 => "3.6.0",
        37.. => "3.7.0",
    }
}

impl LinuxDriver<Kubeadm> {
    pub(super) fn obstacles(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        let obstacle = |operation: &Operation| {
            let cause = match operation.kind() {
                Kind::Restart => self
                    .etcd_step(operation, desired)
                    .or_else(|| self.stranded_by_new_endpoint(operation, desired))
                    .or_else(|| self.loss_of_vip(operation, desired)),
                Kind::RemoveMember => self.loss_of_endpoint(operation, desired),
                _ => None,
            };
            Some(Blocked { node: Some(operation.node.as_ref()?.name.clone()), stack: None, cause: cause? })
        };
        plan.operations.iter().filter_map(obstacle).collect()
    }

    /// By etcd's minor version alone, unless a patch names its release. Staging checks the exact one.
    fn etcd_step(&self, operation: &Operation, desired: &Desired) -> Option<String> {
        let running = self.visited(&operation.target.as_ref()?.host).ok()?.findings.details.etcd?;
        let version = desired.nodes.get(&operation.node.as_ref()?.name)?.version;
        etcd_step_objection(
            running,
            etcd_version(configuration::pinned_etcd(&desired.cluster).as_deref().unwrap_or(usual_etcd(version)))?,
        )
    }

    /// An adopted node has no proxy until its first restart, and kube-proxy follows the first server to the new endpoint.
    fn stranded_by_new_endpoint(&self, operation: &Operation, desired: &Desired) -> Option<String> {
        let present = self.visited(&operation.target.as_ref()?.host).ok()?.findings.details.endpoint?;
        let nodes = self.installations_of(&desired.cluster.name);
        let adopted =
            words::list(nodes.iter().filter(|node| node.has_imported_files).map(|node| &node.identity.name), 5);
        (present != layout::PROXY && configuration::endpoint(&desired.cluster) == layout::PROXY && !adopted.is_empty()).then(|| {
            format!("{adopted} would lose the API; keep the patch's `controlPlaneEndpoint` until `apply --rotate-certs` has restarted them")
        })
    }

    /// kube-proxy reaches the API at `controlPlaneEndpoint`, which an imported cluster keeps in a patch.
    fn loss_of_vip(&self, operation: &Operation, desired: &Desired) -> Option<String> {
        let present = self.visited(&operation.target.as_ref()?.host).ok()?.findings.vip.set_up_for?;
        let endpoint = configuration::endpoint(&desired.cluster).parse::<Destination>().ok()?;
        let stays = desired.cluster.vip.is_some_and(|vip| vip.address == present);
        (!stays && endpoint.host == IpAddr::from(present).into()).then(|| {
            format!("`vip` cannot leave {present} while that is `controlPlaneEndpoint`; first apply the file without that patch")
        })
    }

    fn loss_of_endpoint(&self, operation: &Operation, desired: &Desired) -> Option<String> {
        let (endpoint, host) =
            (configuration::endpoint(&desired.cluster).parse::<Destination>().ok()?, &operation.target.as_ref()?.host);
        let is_endpoint =
            self.visited(host).ok()?.findings.machine.addresses.iter().any(|&address| endpoint.host == address.into());
        is_endpoint.then(|| {
            "it cannot leave while its address is `controlPlaneEndpoint`; first apply the file without that patch"
                .into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etcd_goes_one_minor_version_at_a_time_and_only_from_a_patch_release_that_is_ready_for_it() {
        let is_refused =
            |from, to| etcd_step_objection(etcd_version(from).unwrap(), etcd_version(to).unwrap()).is_some();
        assert!(is_refused("3.5.16-0", "3.6.5-0") && is_refused("3.5.26-0", "3.7.0-0"));
        let usual = |kubernetes: &str| usual_etcd(kubernetes.parse().unwrap());
        assert!(is_refused("3.6.8-0", usual("v1.37.0")) && !is_refused("3.6.8-0", usual("v1.36.4")));
        assert!(is_refused("3.6.10-0", "3.7.0-0") && !is_refused("3.6.11-0", "3.7.0-0"));
        assert!(
            !is_refused("3.5.20-0", "3.6.5-0")
                && !is_refused("3.5.16-0", "3.5.26-0")
                && !is_refused("3.6.5-0", "3.6.4-0")
        );
    }
}
