//! What becomes of a node's former machine, when it is to join on another or afresh.

use std::borrow::Cow;

use super::renames::unchangeable;
use super::{Joiner, NodeGroups};
use crate::config::Node;
use crate::desired::ReplaceReason;
use crate::observed::{ClusterView, Installation, Machine, Ownership, Phase};
use crate::plan::Target;
use crate::planner::claims::Claims;
use crate::planner::cluster_state::ClusterState;
use crate::planner::removal::{Disposal, Removal};
use crate::types::failure::Failure;

impl<'a> NodeGroups<'a> {
    /// Present if the node is to start afresh.
    pub(super) fn replacement(&self, node: &'a Node, claims: &Claims<'_>) -> Option<Result<Joiner<'a>, Failure>> {
        let replace_reason = self.desired.replace_reason(node, self.observed)?;
        if node.machine_spec.is_none() {
            return self.rebuild(node, claims).transpose();
        }
        let existing = self.observed.instances.get(&node.host)?;
        let former = || {
            let machine =
                self.observed.machine(&node.host).is_ok().then(|| self.usable_machine(node, claims)).transpose()?;
            let is_free = machine.is_some_and(|machine| {
                let is_up = self.view().is_some_and(|view| view.is_up(&node.identity));
                !is_up
                    && machine
                        .installation_of(&self.desired.cluster.name)
                        .is_none_or(|installation| installation.phase == Phase::Waiting)
            });
            match (self.view(), self.record(&node.identity.name)) {
                (Some(view), Some(record)) if machine.is_some() || self.observed.vouches_for(&node.host) => {
                    Removal::of(record, Some(&node.host), &self.desired.cluster.name, self.observed, view)
                }
                _ if is_free && !matches!(self.cluster_state, ClusterState::Silent { .. }) => {
                    Ok(Removal::unused(&node.identity, &existing.instance))
                }
                _ => Err(format!(
                    "{replace_reason} needs a new machine, and the present one cannot be shown to be this node's to give up").into()),
            }
        };
        let machine = Machine::unmade(&node.host);
        let target = Target { host: node.host.clone(), machine: machine.id.clone() };
        Some(former().map(|former| Joiner {
            node,
            machine: Cow::Owned(machine),
            target,
            begun: None,
            former: Some(former),
            replaces: true,
            is_resized: false,
            replacements: if let ReplaceReason::Unhealthy(attempt) = replace_reason { attempt } else { 0 },
        }))
    }

    /// Wipes a machine that no provider can make anew. Absent if the node is not on it yet.
    fn rebuild(&self, node: &'a Node, claims: &Claims<'_>) -> Result<Option<Joiner<'a>>, Failure> {
        let machine = self.usable_machine(node, claims)?;
        if machine.installation_of(&self.desired.cluster.name).is_none() {
            return Ok(None);
        }
        let (view, record) = self
            .view()
            .zip(self.record(&node.identity.name))
            .ok_or("it is not rebuilt while the cluster cannot vouch for it")?;
        if record.protect {
            return Err("it is protected; apply `protect = false` first".into());
        }
        let target = Target { host: node.host.clone(), machine: machine.id.clone() };
        Ok(Some(Joiner {
            node,
            machine: Cow::Owned(Machine {
                ownership: Ownership::Nobody,
                staged: Default::default(),
                ..machine.clone()
            }),
            former: Some(Removal::new(&node.identity, Disposal::Rebuild(target.clone()), view)),
            target,
            begun: None,
            replaces: true,
            is_resized: false,
            replacements: 0,
        }))
    }

    /// What must leave before the node can join on this machine.
    pub(super) fn former(
        &self,
        node: &Node,
        target: &Target,
        begun: Option<&Installation>,
        view: &ClusterView,
        claims: &Claims<'_>,
    ) -> Result<Option<Removal>, Failure> {
        let identity = &node.identity;
        if let Some(installation) = begun {
            let must_reset = self.missed_restore(node) || (installation.phase == Phase::Joined && identity.runs_etcd());
            return Ok(must_reset.then(|| Removal::new(identity, Disposal::Reset(target.clone()), view)));
        }
        if let Some(holder) = claims.kube_names.get(&identity.kube_name).filter(|holder| ***holder != identity.name) {
            return Err(format!(
                "{holder} still has the Kubernetes name {}; it can join once {holder} has left",
                identity.kube_name
            )
            .into());
        }
        match view.records.get(&identity.name) {
            Some(record) if record.identity != *identity => Err(unchangeable(node, &record.identity).into()),
            Some(record) => match claims.rival_of(record) {
                Some(other) => Err(format!("its machine is now declared as {other}; move one node at a time").into()),
                _ if record.place.key() == node.host
                    && self.observed.instances.contains_key(&node.host)
                    && !view.is_up(identity) =>
                {
                    Ok(Some(Removal::new(identity, Disposal::Gone, view)))
                }
                _ => Removal::of(record, Some(&node.host), &self.desired.cluster.name, self.observed, view).map(Some),
            },
            None if view.nodes.contains_key(&identity.kube_name) || view.is_up(identity) => Err(format!(
                "the cluster has a node called {} that clusterplan did not add; delete that Node, or set `node_name`",
                identity.kube_name
            )
            .into()),
            None => Ok(Some(Removal::new(identity, Disposal::Gone, view))),
        }
    }
}
