//! Starts the model from a real observation, so that a change can be rehearsed.

use std::collections::BTreeMap;

use clusterplan_engine::config::Config;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{Observed, Ownership, Seen};
use clusterplan_engine::offline;
use clusterplan_engine::offline::ledger::Ledger;
use clusterplan_engine::types::names::KubeName;

use super::model::{Cluster, Model, Runner, SimulatedMember};

impl Model {
    pub fn from_observation(observed: &Observed, config: &Config) -> Self {
        let desired = &Desired::declared(config, observed);
        let mut model = Model { instances: observed.instances.clone(), ..Model::default() };
        for (host, seen) in &observed.hosts {
            match seen {
                Seen::Known(machine) => *model.host_mut(host).machine = machine.clone(),
                Seen::Unknown { .. } => model.host_mut(host).reachable = false,
            }
        }
        let mut runners: BTreeMap<KubeName, Runner> = BTreeMap::new();
        let records = observed
            .cluster
            .known()
            .into_iter()
            .flat_map(|view| view.records.values().map(move |record| (view, record)));
        for (view, record) in records {
            let (key, node) = (record.place.key(), desired.nodes.get(&record.identity.name));
            // Behind an unreachable host is, as far as anyone knows, the node that the record names.
            if let Some((host, node)) = model.hosts.get_mut(&key).filter(|host| !host.reachable).zip(node) {
                host.machine.id = record.machine.clone();
                host.machine.meet(node.needs.iter().cloned());
                host.machine.staged.insert(node.version);
                host.machine.ownership =
                    Ownership::Node(Box::new(offline::installation(desired, node, view.id.clone())));
            }
        }
        for (key, host) in model.hosts.clone() {
            model.note_state(&key);
            if let Some(installation) = host.machine.installation_of(&desired.cluster.name) {
                runners.insert(installation.identity.kube_name.clone(), Runner::Machine(key, host.machine.id.clone()));
            }
        }
        let runner = |name: Option<&KubeName>, up| {
            name.and_then(|name| runners.get(name).cloned()).unwrap_or(Runner::Unseen { up })
        };

        if let Some(view) = observed.cluster.known() {
            let members = view.members.iter().map(|member| SimulatedMember {
                id: member.id,
                node: member.node.clone(),
                runner: runner(member.node.as_ref(), member.healthy),
            });
            let nodes =
                view.nodes.iter().map(|(name, node)| (name.clone(), (runner(Some(name), node.ready), node.clone())));
            let cluster = Cluster {
                members: members.collect(),
                nodes: nodes.collect(),
                records: view.records.clone(),
                revision: view.revision.clone(),
                applications: observed.applications.clone(),
                progress: view.progress.clone(),
                stacks: Ledger::from_observation(&view.stacks, observed.objects.known()),
            };
            model.clusters.insert(view.id.clone(), cluster);
        }
        model
    }
}
