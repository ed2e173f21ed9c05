//! A machine's way out of the cluster: because its node left the file, or moved, or was wiped.

use super::builder::{Builder, Index};
use crate::observed::{ClusterView, MemberId, Observed, Ownership, Record};
use crate::plan::{Action, Target};
use crate::types::failure::Failure;
use crate::types::machine::Instance;
use crate::types::names::{ClusterName, HostKey, Identity, Role, Zone};

pub struct Removal {
    pub identity: Identity,
    pub zone: Option<Zone>,
    pub up: bool,
    pub disposal: Disposal,
    pub members: Vec<MemberId>,
    has_node: bool,
    is_drained: bool,
}

pub enum Disposal {
    /// The machine is at hand, and is uninstalled.
    Wipe(Target),
    /// The machine is uninstalled, and then joins afresh.
    Rebuild(Target),
    /// Its provider deletes the machine, which need not be at hand.
    Delete(Instance, Option<Target>),
    /// The machine stays, and joins afresh once the cluster has forgotten it.
    Reset(Target),
    /// Nothing is left on the machine.
    Gone,
    /// The machine cannot be reached, and keeps whatever is on it.
    Abandon { host: HostKey, cause: String },
}

impl Removal {
    pub fn new(identity: &Identity, disposal: Disposal, view: &ClusterView) -> Self {
        let node = view.nodes.get(&identity.kube_name);
        Removal {
            identity: identity.clone(),
            zone: view.records.get(&identity.name).and_then(|record| record.zone.clone()),
            up: view.is_up(identity),
            disposal,
            members: view.members_of(&identity.kube_name).map(|member| member.id).collect(),
            has_node: node.is_some(),
            is_drained: node.is_some_and(|node| node.cordoned_by_us),
        }
    }

    /// For a machine that never became the node.
    pub fn unused(identity: &Identity, instance: &Instance) -> Self {
        Removal {
            identity: identity.clone(),
            zone: None,
            up: false,
            disposal: Disposal::Delete(instance.clone(), None),
            members: Vec::new(),
            has_node: false,
            is_drained: false,
        }
    }

    /// Decides the fate of a recorded machine, or says why it cannot leave. `successor` is where
    /// the file now looks for the node.
    pub fn of(
        record: &Record,
        successor: Option<&HostKey>,
        cluster: &ClusterName,
        observed: &Observed,
        view: &ClusterView,
    ) -> Result<Self, Failure> {
        let host = record.place.key();
        let seen = observed.machine(&host);
        let installation = seen.ok().and_then(|machine| machine.installation_of(cluster));
        let installation = installation.filter(|installation| {
            installation.cluster_id == view.id && installation.identity.name == record.identity.name
        });
        let up = view.is_up(&record.identity);
        let target = seen
            .ok()
            .filter(|_| installation.is_some())
            .map(|machine| Target { host: host.clone(), machine: machine.id.clone() });
        let holds_nothing_else = seen.map_or(observed.vouches_for(&host), |machine| {
            matches!(machine.ownership, Ownership::Nobody | Ownership::Prepared(_))
        });
        let made = observed.instances.get(&host).filter(|_| target.is_some() || (!up && holds_nothing_else));
        let disposal = match seen {
            _ if let Some(existing) = made => Disposal::Delete(existing.instance.clone(), target),
            _ if let Some(target) = target => Disposal::Wipe(target),
            // Only a removal that was cut short proves that it is gone. It may be on a colleague's laptop.
            Ok(machine) if !up && !machine.exists => match view.nodes.contains_key(&record.identity.kube_name) {
                true => Disposal::Abandon {
                    host,
                    cause: "its provider has no such machine here: it was deleted, or is on another computer".into(),
                },
                false => Disposal::Gone,
            },
            Ok(machine) if !up && (machine.id == record.machine || successor == Some(&host)) => Disposal::Gone,
            Ok(_) if up => {
                return Err(format!(
                    "it is still up in the cluster, but the machine at {host} is not the one that runs it; \
                     correct its `host` or, if it was just reinstalled, wait a minute"
                )
                .into());
            }
            Err(cause) if up => {
                return Err(format!(
                    "it is still up in the cluster, so it cannot be abandoned, and {host} is out of reach: {cause}"
                )
                .into());
            }
            Ok(_) => Disposal::Abandon { host, cause: "another machine answers there".into() },
            Err(cause) => Disposal::Abandon { host, cause: cause.into() },
        };
        let is_rebuilt = matches!(disposal, Disposal::Gone) && successor.is_some();
        if record.protect && !is_rebuilt {
            return Err(format!(
                "it is protected; to remove it from {}, apply `protect = false` first",
                record.place.key()
            )
            .into());
        }

        Ok(Removal::new(&record.identity, disposal, view))
    }

    /// The machine, if it is at hand.
    pub fn target(&self) -> Option<&Target> {
        match &self.disposal {
            Disposal::Wipe(target) | Disposal::Rebuild(target) | Disposal::Reset(target) => Some(target),
            Disposal::Delete(_, target) => target.as_ref(),
            Disposal::Gone | Disposal::Abandon { .. } => None,
        }
    }

    /// Adds the operations, and returns the last that matters to other nodes. A node that stays
    /// in the file keeps its record.
    pub fn add_to(&self, builder: &mut Builder, after: Vec<Index>, stays_in_file: bool) -> Vec<Index> {
        let target = self.target();

        let wipes = matches!(self.disposal, Disposal::Wipe(_) | Disposal::Rebuild(_));
        let abandons = matches!(self.disposal, Disposal::Abandon { .. });
        let mut steps = Vec::new();
        steps.extend((builder.checks && self.up && !self.is_drained).then_some((Action::Check, None)));
        if (wipes || matches!(self.disposal, Disposal::Delete(..))) && self.has_node {
            steps.push((Action::Drain { leaving: true }, None));
        }
        steps.extend(self.members.iter().map(|&member| (Action::RemoveMember { member }, target)));
        if self.has_node || abandons {
            steps.push((Action::DeleteNode { abandons }, target));
        }
        if wipes {
            steps.push((Action::Uninstall { rejoins: matches!(self.disposal, Disposal::Rebuild(_)) }, target));
        }
        if let Disposal::Delete(instance, _) = &self.disposal {
            steps.push((Action::DeleteMachine { instance: instance.clone() }, None));
        }
        if let Disposal::Abandon { host, cause } = &self.disposal {
            builder.warn(format!(
                "{} is abandoned ({cause}). Its software, tokens and volumes stay on the machine that was at {host}: \
                 wipe it before it comes back",
                self.identity.name
            ));
        }

        let mut last = after;
        let is_idle = steps.is_empty();
        last.extend(builder.proxy_updates.get(&self.identity.name).filter(|_| self.identity.role == Role::Agent));
        for (action, target) in steps {
            let step = builder.add(action, &self.identity, target, last);
            last = vec![builder.mark_repair(step, !self.up)];
        }
        if !is_idle {
            builder.removals.extend(&last);
        }
        if !stays_in_file {
            builder.add(Action::DeleteRecord, &self.identity, None, last.clone());
        }
        last
    }
}
