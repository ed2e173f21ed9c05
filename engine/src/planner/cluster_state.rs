//! Whether there is a cluster. A new one is founded only when it is certain that there is none.

use crate::desired::Desired;
use crate::observed::{ClusterView, Installation, Machine, Observed, Ownership, Phase, Seen};
use crate::types::names::Role;
use crate::types::words;

pub enum ClusterState<'a> {
    /// There is no cluster yet, for certain, or its founding is unfinished.
    Unfounded,
    Answering(&'a ClusterView),
    /// There may be a cluster, and it does not answer.
    Silent {
        cause: String,
    },
}

pub fn cluster_state<'a>(desired: &Desired, observed: &'a Observed) -> ClusterState<'a> {
    let installations: Vec<&Installation> =
        observed.installations(&desired.cluster.name).map(|(_, installation)| installation).collect();
    let is_unfinished = matches!(installations[..], [only] if only.phase == Phase::Founding);
    let cause = match (&observed.cluster, doubt(desired, observed)) {
        (Seen::Known(view), _) if !is_unfinished => return ClusterState::Answering(view),
        (_, None) if installations.is_empty() || is_unfinished => return ClusterState::Unfounded,
        (Seen::Unknown { cause }, _)
            if !is_unfinished && installations.iter().any(|installation| installation.has_etcd_data) =>
        {
            format!("the cluster does not answer: {cause}")
        }
        (_, Some(doubt)) => doubt,
        (_, None) => format!(
            "no server in the file holds the cluster to which {} still belong; keep one of its servers in the file \
             or, if all are lost, run `clusterplan snapshot restore` or `clusterplan destroy`",
            words::list(installations.iter().map(|installation| &installation.identity.name), 3)
        ),
    };
    ClusterState::Silent { cause }
}

/// Why there could be a cluster although none was found.
fn doubt(desired: &Desired, observed: &Observed) -> Option<String> {
    let is_opaque =
        |host| observed.machine(host).map_or(true, |machine| matches!(machine.ownership, Ownership::Unmanaged { .. }));
    if let Some(server) = desired.with_role(Role::Server).find(|server| is_opaque(&server.host)) {
        return Some(format!("the server {} is unknown, and may hold the cluster", server.identity.name));
    }
    if let Some(former) = observed.former_servers.iter().find(|server| observed.machine(&server.place.key()).is_err()) {
        return Some(format!(
            "the former server {} is unknown, and may hold the cluster; if it is gone for good, delete the state file",
            former.identity.name
        ));
    }
    let is_marked = |seen: &Seen<_>| {
        matches!(seen, Seen::Known(Machine { ownership: Ownership::Unmanaged { is_marked: true, .. }, .. }))
    };
    observed
        .hosts
        .iter()
        .find(|(_, seen)| is_marked(seen))
        .map(|(host, _)| format!("{host} has a marker that may be this cluster's"))
}
