//! Whether there is a cluster. A new one is founded only when it is certain that there is none.

use crate::config::Node;
use crate::desired::Desired;
use crate::observed::{ClusterView, Installation, Machine, Observed, Ownership, Phase, Record, Seen};
use crate::types::names::{Role, ServerPart};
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
    // A founder without an API cannot finish before a server with one has joined it.
    let completes = |founder: &Installation, other: &Installation| {
        let is_joining_api = other.identity.only == Some(ServerPart::ControlPlane) && other.phase == Phase::Joining;
        !founder.identity.serves_api() && is_joining_api && other.cluster_id == founder.cluster_id
    };
    let (founders, others): (Vec<&Installation>, Vec<_>) =
        installations.iter().partition(|installation| installation.phase == Phase::Founding);
    let is_unfinished = matches!(founders[..], [founder] if others.iter().all(|other| completes(founder, other)));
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
            "no server in the file holds the cluster to which {} still belong; put one of its servers back, at \
             its former `host`, or, if all are lost, run `clusterplan snapshot restore` or `clusterplan destroy`",
            words::list(installations.iter().map(|installation| &installation.identity.name), 3)
        ),
    };
    ClusterState::Silent { cause }
}

/// What may bring back a cluster that has data and does not answer, the least destructive first.
pub fn remedies(desired: &Desired, observed: &Observed) -> Vec<String> {
    let cluster = &desired.cluster.name;
    let has_data = |machine: &Machine| machine.installation_of(cluster).is_some_and(|server| server.has_etcd_data);
    if !observed.hosts.values().filter_map(Seen::known).any(has_data) {
        return Vec::new();
    }
    let servers = || desired.with_role(Role::Server);
    let is_declared = |record: &&Record| {
        servers().any(|server| {
            server.host == record.place.key()
                || observed.machine(&server.host).is_ok_and(|machine| machine.id == record.machine)
        })
    };
    let dropped = observed.former_servers.iter().filter(|record| !is_declared(record));
    let dropped = words::list(dropped.map(|record| format!("{} at {}", record.identity.name, record.place.key())), 5);
    let unknown = servers().filter(|server| observed.machine(&server.host).is_err());
    let name = |server: &Node| format!("{}{}", server.identity.name, if server.skip { " without `skip`" } else { "" });
    let unknown = words::list(unknown.map(name), 5);

    let mut remedies = Vec::new();
    remedies.extend((!unknown.is_empty()).then(|| format!("bring back {unknown}")));
    if !dropped.is_empty() {
        remedies.push(format!("put {dropped} back in the file and apply, which starts a stopped server"));
    } else if observed.former_servers.is_empty() {
        remedies.push("if a server left the file while it was down, put it back and apply".into());
    }
    let mut api_servers = servers().filter(|server| server.identity.serves_api());
    if api_servers.all(|server| !server.identity.runs_etcd()) {
        let way = "declare a new one, and run `clusterplan snapshot restore --from-server` with one of etcd's";
        remedies.push(format!("if every API server is lost for good, {way}"));
    }
    remedies.push(
        "if most servers are lost for good, `clusterplan snapshot restore` rebuilds it from a snapshot or from one server"
            .into(),
    );
    remedies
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
