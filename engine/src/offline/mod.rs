//! The observation that applying a cluster file would end in. It lets two files be compared offline.

pub mod ledger;

use std::collections::{HashMap, HashSet};

use self::ledger::Ledger;
use crate::config::{Config, Node};
use crate::desired::Desired;
use crate::observed::{
    ClusterView, Installation, KubeNode, Machine, Member, MemberId, Observed, Ownership, Phase, Record, Seen, Service,
};
use crate::types::keyring::Keyring;
use crate::types::machine::{MachineStatus, State};
use crate::types::names::{ClusterId, MachineId, Role};

/// What planning `next` would observe if `applied` had been applied and every other host were empty.
pub fn converged(applied: Option<&Config>, next: &Config) -> Observed {
    let mut observed = Observed::nothing();
    let mut ledger = Ledger::default();
    if let Some(applied) = applied.map(|applied| Desired::declared(applied, &Observed::nothing())) {
        let mut view = ClusterView::empty(ClusterId::new("converged"));
        let renamed: HashMap<_, _> = next.nodes.values().filter_map(|node| Some((node.was.as_ref()?, node))).collect();
        for (name, node) in applied.nodes.iter() {
            let successor = next.nodes.get(name).or(renamed.get(name).copied());
            add_node(node, &applied, successor, &mut view, &mut observed);
        }
        let members = applied.etcd_servers().zip(1..).map(|(server, id)| Member {
            id: MemberId(id),
            node: Some(server.identity.kube_name.clone()),
            healthy: true,
            voter: true,
            leader: false,
            address: None,
        });
        view.members = members.collect();
        // A checksum does not cover the namespace that a stack gives its objects.
        let objects = next.stacks.values().flat_map(|stack| &stack.objects);
        let staying: HashSet<_> = objects.map(|object| (&object.id, &object.checksum)).collect();
        for (name, stack) in &applied.stacks {
            ledger.apply(
                name,
                stack,
                |_| true,
                |object| !staying.contains(&(&object.id, &object.checksum)),
                applied.key(),
            );
            ledger.settle(name);
        }
        view.stacks = ledger.inventories.clone();
        observed.objects = Seen::Known(ledger.states(&next.stacks, next.key()));
        observed.cluster = Seen::Known(view);
    }
    for node in next.candidates(&observed.instances, observed.cluster.known()).values() {
        let machine = || if node.machine_spec.is_some() { Machine::unmade(&node.host) } else { empty_machine(node) };
        observed.hosts.entry(node.host.clone()).or_insert_with(|| Seen::Known(machine()));
    }
    observed
}

fn add_node(node: &Node, applied: &Desired, successor: Option<&Node>, view: &mut ClusterView, observed: &mut Observed) {
    let mut machine = empty_machine(node);
    machine.ownership = Ownership::Node(Box::new(installation(applied, node, view.id.clone())));
    machine.staged.insert(node.version);
    machine.meet(node.needs.iter().cloned());
    let kube_node = KubeNode {
        ready: true,
        trouble: None,
        outage: None,
        version: Some(node.version),
        cordoned_by_us: false,
        annotations: node.annotations.clone(),
        labels: node.labels.clone(),
        taints: node.taints.clone(),
    };
    view.nodes.insert(node.identity.kube_name.clone(), kube_node);
    view.records.insert(node.identity.name.clone(), Record::new(node, &machine));
    if let Some((instance, machine_spec)) = node.connection.place.instance().zip(node.machine_spec.as_ref()) {
        let existing = MachineStatus {
            instance: instance.clone(),
            id: None,
            state: State::Running,
            settings: machine_spec.settings.clone(),
            disks: machine_spec.disks.clone(),
            hidden_by: None,
            detail: Default::default(),
        };
        observed.instances.insert(node.host.clone(), existing);
    }
    let successor = successor.filter(|successor| is_same_host(successor, node));
    observed.hosts.insert(successor.unwrap_or(node).host.clone(), Seen::Known(machine));
}

/// Another SSH port on the same host is taken for the same machine.
fn is_same_host(a: &Node, b: &Node) -> bool {
    a.host == b.host
        || a.connection.place.native().zip(b.connection.place.native()).is_some_and(|(a, b)| a.host == b.host)
}

/// Edits whose effect only the machines can tell.
pub fn blind_spots(applied: &Config, next: &Config) -> Vec<String> {
    let (old, new) = (&applied.cluster.network, &next.cluster.network);
    let [old_nodes, new_nodes] = [applied, next].map(|config| Desired::declared(config, &Observed::nothing()).nodes);
    let any_node = |differs: fn(&Node, &Node) -> bool| {
        let former = |new: &Node| old_nodes.get(&new.identity.name).or_else(|| old_nodes.get(new.was.as_ref()?));
        new_nodes.values().any(|new| former(new).is_some_and(|old| differs(old, new)))
    };
    let spots = [
        (
            any_node(|old, new| !is_same_host(old, new)),
            "a new `host` is taken for a new machine; if it is the same one, the real plan only notes its address",
        ),
        (
            any_node(|old, new| {
                old.machine_spec != new.machine_spec
                    && new.machine_spec.as_ref().is_some_and(|spec| spec.replace.is_empty())
            }),
            "a plugin's settings change, and only the plugin can tell whether that replaces the machine",
        ),
        (
            old.api_sources != new.api_sources,
            "`api_sources` changes who may reach the API through the servers' firewalls",
        ),
        (applied.rollout.check != next.rollout.check, "`rollout.check` changes a command that runs where `apply` does"),
        (
            any_node(|old, new| old.addressing != new.addressing),
            "only the host can tell whether a new `address` or `interface` changes the node's address",
        ),
        (
            any_node(|old, new| {
                old.rendered.system.is_some() && old.rendered.configuration != new.rendered.configuration
            }),
            "machine configurations are compared by their patches; only a real plan validates them, and shows the result",
        ),
        (old.node_cidrs != new.node_cidrs, "`node_cidrs` changes whom the firewalls admit"),
        (
            applied.artifacts.origin != next.artifacts.origin,
            "`artifacts` changes where the binary that runs as root comes from",
        ),
    ];
    spots.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning.into()).collect()
}

fn empty_machine(node: &Node) -> Machine {
    Machine::empty(MachineId::new(node.host.as_str()), None)
}

/// A node that runs as `desired` describes it.
pub fn installation(desired: &Desired, node: &Node, cluster_id: ClusterId) -> Installation {
    Installation {
        cluster: desired.cluster.name.clone(),
        cluster_id,
        identity: node.identity.clone(),
        phase: Phase::Joined,
        protect: node.protect,
        applied: node.rendered.configuration.clone(),
        applied_version: Some(node.version),
        on_disk: node.rendered.configuration.documents.clone(),
        files: node.rendered.files.clone(),
        files_on_disk: node.rendered.files.clone(),
        binary_version: Some(node.version),
        service: Service::Running,
        starts_at_boot: true,
        has_etcd_data: node.identity.runs_etcd(),
        is_on_sqlite: false,
        token: node.rendered.token.clone(),
        awaits_restart: false,
        certificates: None,
        has_imported_files: false,
        system_version: node.rendered.system.as_ref().map(|system| system.version),
        forecast: Vec::new(),
        api_servers: None,
        keyring: (desired.cluster.api.secrets_key.filter(|_| node.identity.role == Role::Server))
            .map(|key| Seen::Known(Keyring::only(key))),
    }
}
