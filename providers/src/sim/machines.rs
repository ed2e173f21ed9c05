//! What a provider does to the model.

use clusterplan_engine::config::Node;
use clusterplan_engine::observed::{Packaging, Service};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{MachineSettings, MachineStatus, Site, State};
use clusterplan_engine::types::names::{HostKey, MachineId};

use super::model::{Model, SimulatedHost};

impl Model {
    pub(super) fn instances_at(&self, site: &Site) -> Vec<MachineStatus> {
        self.instances.values().filter(|existing| existing.instance.site == *site).cloned().collect()
    }

    /// Makes the machine if it `may_create`, and leaves it running with these settings.
    pub(super) fn provide(&mut self, node: &Node, settings: &MachineSettings, may_create: bool) -> Result<(), Failure> {
        let instance =
            node.connection.place.instance().ok_or_else(|| Failure::new("the node has no provider"))?.clone();
        match self.instances.get(&node.host).zip(node.machine_spec.as_ref()) {
            Some((existing, wanted))
                if existing.settings != *settings && wanted.forces_replacement(&existing.settings).is_some() =>
            {
                return Err(Failure::new("the provider cannot change that in place"));
            }
            None if !may_create => return Err(Failure::new("the machine is gone")),
            None => {
                let id = MachineId::new(format!("simulated-{}", self.next_id()));
                self.hosts.insert(node.host.clone(), SimulatedHost::new(id));
            }
            Some(_) => {}
        }
        self.instances.insert(
            node.host.clone(),
            MachineStatus {
                instance,
                id: self.hosts.get(&node.host).and_then(|host| host.machine.instance_id.clone()),
                state: State::Running,
                settings: settings.clone(),
                disks: node.machine_spec.iter().flat_map(|spec| spec.disks.clone()).collect(),
                hidden_by: None,
                detail: Default::default(),
            },
        );
        self.boot(&node.host);
        Ok(())
    }

    pub(super) fn boot(&mut self, key: &HostKey) {
        let host = self.host_mut(key);
        host.reachable = true;
        host.machine.wants_reboot = false;
        if host.machine.packaging == Packaging::AwaitsReboot {
            host.machine.packaging = Packaging::Layered;
        }
        host.installation_mut()
            .into_iter()
            .filter(|installation| installation.starts_at_boot)
            .for_each(|installation| installation.service = Service::Running);
        self.note_state(key);
    }

    pub(super) fn delete_instance(&mut self, key: &HostKey) {
        self.instances.remove(key);
        self.hosts.remove(key);
        self.note_state(key);
    }
}
