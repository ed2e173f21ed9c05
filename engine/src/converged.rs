//! The observation that applying a cluster file would end in. It lets two files be compared offline.

use crate::desired::{Desired, Node};
use crate::names::{ClusterId, HostKey, MachineId, Role};
use crate::observed::{
    ClusterView, Installation, KubeNode, Machine, Member, MemberId, Observed, Occupant, Phase, Record, Seen, Service,
};

/// What planning `next` would observe if `applied` had been applied and every other host were empty.
pub fn converged(applied: Option<&Desired>, next: &Desired) -> Observed {
    let hosts = next.nodes.values().map(|node| (node.host.clone(), Seen::Known(empty_machine(&node.host))));
    let mut observed = Observed {
        hosts: hosts.collect(),
        cluster: Seen::Unknown { cause: "it is new".into() },
        former_servers: Vec::new(),
    };
    let Some(applied) = applied else { return observed };

    let mut view = ClusterView::empty(ClusterId::new("converged"));
    for node in applied.nodes.values() {
        let mut machine = empty_machine(&node.host);
        machine.occupant = Occupant::Node(Box::new(installation(applied, node, view.id.clone())));
        machine.staged.insert(applied.cluster.version);
        let kube_node = KubeNode {
            ready: true,
            version: Some(applied.cluster.version),
            cordoned_by_us: false,
            labels: node.labels.clone(),
            taints: node.taints.clone(),
        };
        view.nodes.insert(node.identity.kube_name.clone(), kube_node);
        view.records.insert(node.identity.name.clone(), Record::new(node, &machine));
        // Another SSH port on the same host is taken for the same machine.
        let successor =
            next.nodes.get(&node.identity.name).filter(|it| it.reach.destination.host == node.reach.destination.host);
        observed.hosts.insert(successor.unwrap_or(node).host.clone(), Seen::Known(machine));
    }
    let members = applied.with_role(Role::Server).zip(1..).map(|(server, id)| Member {
        id: MemberId(id),
        node: Some(server.identity.kube_name.clone()),
        healthy: true,
        voter: true,
        leader: false,
    });
    view.members = members.collect();
    observed.cluster = Seen::Known(view);
    observed
}

/// Edits whose effect only the machines can tell.
pub fn blind_spots(applied: &Desired, next: &Desired) -> Vec<String> {
    let (old, new) = (&applied.cluster.network, &next.cluster.network);
    let moves = |node: &Node| {
        applied
            .nodes
            .get(&node.identity.name)
            .is_some_and(|it| it.reach.destination.host != node.reach.destination.host)
    };
    let spots = [
        (
            next.nodes.values().any(moves),
            "a new `host` is taken for a new machine; if it is the same one, the real plan only notes its address",
        ),
        (
            old.api_sources != new.api_sources,
            "`api_sources` changes who may reach the API through the servers' firewalls",
        ),
        (old.node_cidrs != new.node_cidrs, "`node_cidrs` changes whom the firewalls admit"),
        (
            applied.artifacts.origin != next.artifacts.origin,
            "`artifacts` changes where the binary that runs as root comes from",
        ),
    ];
    spots.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning.into()).collect()
}

fn empty_machine(host: &HostKey) -> Machine {
    Machine::empty(MachineId::new(host.as_str()), None)
}

/// A node that runs as `desired` describes it.
pub fn installation(desired: &Desired, node: &Node, cluster_id: ClusterId) -> Installation {
    Installation {
        cluster: desired.cluster.name.clone(),
        cluster_id,
        identity: node.identity.clone(),
        phase: Phase::Joined,
        protect: node.protect,
        applied: node.setup.configuration.clone(),
        applied_version: Some(desired.cluster.version),
        on_disk: node.setup.configuration.documents.clone(),
        binary_version: Some(desired.cluster.version),
        service: Service::Running,
        starts_at_boot: true,
        has_etcd_data: node.identity.role == Role::Server,
    }
}
