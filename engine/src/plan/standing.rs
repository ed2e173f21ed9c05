//! Whether there is a cluster. A new one is founded only when it is certain that there is none.

use crate::desired::Desired;
use crate::names::Role;
use crate::observed::{ClusterView, Installation, Observed, Phase, Seen};
use crate::words;

pub enum Standing<'a> {
    /// There is no cluster yet, for certain, or its founding is unfinished.
    Unfounded,
    Answering(&'a ClusterView),
    /// There may be a cluster, and it does not answer.
    Silent {
        cause: String,
    },
}

pub fn standing<'a>(desired: &Desired, observed: &'a Observed) -> Standing<'a> {
    let installations: Vec<&Installation> = observed.installations(&desired.cluster.name).map(|(_, it)| it).collect();
    let unknown_server = desired.with_role(Role::Server).find(|server| observed.machine(&server.host).is_err());
    let is_unfinished = matches!(installations[..], [only] if only.phase == Phase::Founding);
    let cause = match (&observed.cluster, unknown_server) {
        (Seen::Known(view), _) if !is_unfinished => return Standing::Answering(view),
        (_, None) if installations.is_empty() || is_unfinished => return Standing::Unfounded,
        (Seen::Unknown { cause }, _) if !is_unfinished && installations.iter().any(|it| it.has_etcd_data) => {
            format!("the cluster does not answer: {cause}")
        }
        (_, Some(server)) => format!("the server {} is unknown, and may hold the cluster", server.identity.name),
        (_, None) => format!(
            "no server in the file holds the cluster to which {} still belong; keep one of its servers in the file \
             or, if all are lost, run `clusterplan destroy`",
            words::list(installations.iter().map(|it| &it.identity.name), 3)
        ),
    };
    Standing::Silent { cause }
}
