//! A reviewed plan in a file, and the test of whether it is still the right plan.
//!
//! Nothing in the file is executed. It only says which of the freshly planned operations were
//! reviewed, and in which order.

mod diffs;
mod digest;
mod scope;

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use self::digest::FileDigest;
use self::scope::Scope;
use crate::config::Config;
use crate::desired::Desired;
use crate::observed::{Observed, Service};
use crate::plan::{Action, Disruption, ObjectAction, ObjectChange, ObjectDrift, Operation, Plan};
use crate::report::{NEW_NODE, NodeChange, Report};
use crate::types::document::Diff;
use crate::types::names::{ClusterId, NodeName, OperationId};
use crate::types::options::PlanOptions;
use crate::types::words;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedPlan {
    saved_plan_version: u32,
    pub plan: Report,
    /// Keys the fingerprints, so that those of two files cannot be compared.
    salt: String,
    file: FileDigest,
    /// What else was asked for. It must be asked for again, since nothing here is executed.
    flags: String,
    cluster_id: Option<ClusterId>,
    /// What each operation was planned for, beyond what `plan` shows.
    scopes: BTreeMap<OperationId, Scope>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is not a saved plan ({0}); make one with `clusterplan plan --out FILE`")]
    Malformed(#[from] serde_json::Error),
    #[error("it has format {0}, which a newer clusterplan wrote; upgrade, or plan again")]
    Newer(u32),
}

/// Why a saved plan will not run.
#[derive(Debug, PartialEq)]
pub enum Stale {
    AlreadyApplied,
    Differs(Vec<String>),
}

/// The present, to hold a saved plan against.
pub struct Present<'a> {
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    pub plan: &'a Plan,
    pub report: &'a Report,
}

impl SavedPlan {
    /// `offline` is the cluster file resolved without its secrets, under the key that `salt` gives.
    pub fn new(present: &Present<'_>, offline: &Config, salt: String) -> Self {
        SavedPlan {
            saved_plan_version: FORMAT_VERSION,
            plan: present.report.clone(),
            file: FileDigest::of(offline, &salt),
            flags: present.desired.options.flags(),
            salt,
            cluster_id: cluster_id(present).cloned(),
            scopes: present
                .plan
                .operations
                .iter()
                .map(|operation| (operation.id.clone(), Scope::of(operation, present.observed)))
                .collect(),
        }
    }

    pub fn read(bytes: &[u8]) -> Result<Self, ReadError> {
        #[derive(Deserialize)]
        struct Header {
            saved_plan_version: u32,
        }
        match serde_json::from_slice::<Header>(bytes)?.saved_plan_version {
            ..=FORMAT_VERSION => Ok(serde_json::from_slice(bytes)?),
            newer => Err(ReadError::Newer(newer)),
        }
    }

    pub fn salt(&self) -> &str {
        &self.salt
    }

    /// Needs no machine, so it comes first. `offline` is as for [`new`](Self::new).
    pub fn compare_file(&self, offline: &Config, options: &PlanOptions) -> Result<(), Stale> {
        let (saved, now) = (&self.file, FileDigest::of(offline, &self.salt));
        let (was, is) = (&self.plan.cluster.name, &offline.cluster.name);
        if was != is {
            return Err(Stale::Differs(vec![format!(
                "it is a plan for another cluster, {was}, and the cluster file describes {is}"
            )]));
        }
        if self.flags != options.flags() {
            let flags = if self.flags.is_empty() { "no flags" } else { &self.flags };
            return Err(Stale::Differs(vec![format!("it was planned with {flags}, and runs only with the same")]));
        }
        if saved.still_holds(&now) {
            return Ok(());
        }
        let added = now.nodes.keys().filter(|name| !saved.nodes.contains_key(*name));
        let changed = saved.nodes.keys().filter(|name| saved.nodes.get(*name) != now.nodes.get(*name));
        let place = match words::list(changed.chain(added), 5) {
            nodes if nodes.is_empty() => "in its stacks or its cluster-wide settings".into(),
            nodes => format!("for {nodes}"),
        };
        Err(Stale::Differs(vec![format!("the cluster file has changed, {place}")]))
    }

    /// The freshly planned operations in the reviewed order, if all of them were reviewed.
    pub fn remainder(&self, present: &Present<'_>) -> Result<Plan, Stale> {
        if self.cluster_id.is_some()
            && self.cluster_id.as_ref() != cluster_id(present)
            && present.report.blocked.is_empty()
        {
            return Err(Stale::Differs(vec!["the hosts now hold another cluster, or none".into()]));
        }
        let differences = self.differences(present);
        if !differences.is_empty() {
            return Err(Stale::Differs(differences));
        }
        if present.plan.operations.is_empty() && !self.plan.operations.is_empty() {
            return Err(Stale::AlreadyApplied);
        }
        let fresh: HashMap<_, _> = present.plan.operations.iter().map(|operation| (&operation.id, operation)).collect();
        let positions: HashMap<_, _> =
            self.plan.operations.iter().zip(0..).map(|(step, position)| (&step.id, position)).collect();
        let operations = self.plan.operations.iter().map(|step| {
            let after = step.after.iter().map(|id| positions.get(id).copied().unwrap_or(usize::MAX)).collect();
            // What is already done stays as a barrier, which keeps the order among the rest.
            let done = Operation {
                id: step.id.clone(),
                action: Action::Barrier,
                node: None,
                target: None,
                repair: false,
                after,
            };
            match fresh.get(&step.id) {
                Some(&operation) => Operation { after: done.after, ..operation.clone() },
                None => done,
            }
        });
        Ok(Plan { operations: operations.collect(), ..present.plan.clone() })
    }

    /// Refuses if a workload that `rollout.keep_up` names would now fare worse, in the reviewed order.
    pub fn compare_forecast(&self, remainder: &Plan, desired: &Desired) -> Result<(), Stale> {
        let reviewed = &self.plan.impact;
        let applications = remainder.outlook.iter().flat_map(|outlook| &outlook.applications);
        let worse = applications.filter(|now| desired.rollout.keeps_up(&now.id)).filter(|now| {
            match reviewed.applications.iter().find(|then| then.id == now.id) {
                Some(then) => {
                    now.effect > then.effect
                        || now.least_ready.zip(then.least_ready).is_some_and(|(now, then)| now < then)
                }
                None => reviewed.staying_up.is_some() || (now.goes_down() && !desired.options.allows_downtime),
            }
        });
        let differences: Vec<_> = worse
            .map(|now| format!("{} would fare worse than was reviewed: {}, {}", now.id, now.effect, now.reason))
            .collect();
        if differences.is_empty() { Ok(()) } else { Err(Stale::Differs(differences)) }
    }

    fn differences(&self, present: &Present<'_>) -> Vec<String> {
        let mut differences = Vec::new();
        let mut note = |node: Option<&NodeName>, what: String| {
            differences.push(node.map_or(what.clone(), |node| format!("{node}: {what}")));
        };
        for blocked in &present.report.blocked {
            if !self
                .plan
                .blocked
                .iter()
                .any(|reviewed| (&reviewed.node, &reviewed.stack) == (&blocked.node, &blocked.stack))
            {
                note(blocked.node.as_ref(), blocked.cause.clone());
            }
        }
        for drift in &present.report.drift {
            if !self.plan.drift.contains(drift) && (drift.diff.is_some() || !was_interrupted_on(&drift.node, present)) {
                note(Some(&drift.node), drift.what.clone());
            }
        }
        let steps: HashMap<_, _> = self.plan.operations.iter().map(|step| (&step.id, step)).collect();
        for operation in present.plan.operations.iter().filter(|operation| operation.action != Action::Barrier) {
            let node = operation.node.as_ref().map(|node| &node.name);
            let now = Scope::of(operation, present.observed);
            let what = match steps.get(&operation.id).zip(self.scopes.get(&operation.id)) {
                None => "is needed now, and was not reviewed",
                // What was to be known only at apply is known now.
                Some((_, reviewed)) if reviewed.is_open_ended && operation.disruption() == Disruption::None => continue,
                Some((_, reviewed)) if reviewed.machine != now.machine => {
                    "would run on another machine than was reviewed"
                }
                Some((step, reviewed))
                    if step.disruption < operation.disruption()
                        || (reviewed.was_down && !now.was_down && operation.disruption() > Disruption::None)
                        || !now.items.iter().all(|item| reviewed.items.contains(item)) =>
                {
                    "would do more than was reviewed"
                }
                Some(_) => continue,
            };
            note(node, format!("{} {what}", operation.id));
        }
        let reviewed: HashMap<_, &NodeChange> = self.plan.nodes.iter().map(|change| (&change.node, change)).collect();
        for change in &present.report.nodes {
            let Some(reviewed) = reviewed.get(&change.node) else { continue };
            let agrees = if has_upgraded_control_plane(&change.node, present) { diffs::is_rest } else { diffs::agree };
            // A new node's settings come from the file alone, which has been compared.
            let is_reviewed = |diff: &&Diff| {
                diff.file.starts_with(NEW_NODE)
                    || reviewed.diffs.iter().any(|other| other.file == diff.file && agrees(&other.lines, &diff.lines))
            };
            for Diff { file, .. } in change.diffs.iter().filter(|diff| !is_reviewed(diff)) {
                note(Some(&change.node), format!("{file} would change in another way than was reviewed"));
            }
            // The first saved plans name no disk.
            let is_new = |disk: &&String| !reviewed.overwrites.is_empty() && !reviewed.overwrites.contains(disk);
            for disk in change.overwrites.iter().filter(is_new) {
                note(Some(&change.node), format!("it could overwrite {disk}, which was not reviewed"));
            }
            for volume in change.lost_volumes.iter().filter(|volume| !reviewed.lost_volumes.contains(volume)) {
                note(Some(&change.node), format!("the volume {volume} would be lost too"));
            }
        }

        let reviewed: HashMap<_, _> =
            self.plan.stacks.iter().flat_map(|stack| &stack.objects).map(|object| (&object.object, object)).collect();
        for now in present.report.stacks.iter().flat_map(|stack| &stack.objects) {
            if reviewed.get(&now.object).is_some_and(|before| !is_as_reviewed(before, now)) {
                note(None, format!("{} would change in another way than was reviewed", now.object));
            }
        }
        differences
    }
}

fn is_as_reviewed(reviewed: &ObjectChange, now: &ObjectChange) -> bool {
    let is_absent =
        |object: &ObjectChange| object.change == ObjectAction::Add || object.drift == Some(ObjectDrift::Deleted);
    match (is_absent(reviewed), is_absent(now)) {
        // The first saved plans show nothing of a new object.
        (true, true) => reviewed.diff.is_empty() || diffs::agree(&reviewed.diff, &now.diff),
        (false, false) => reviewed.change == now.change && diffs::agree(&reviewed.diff, &now.diff),
        _ => false,
    }
}

fn cluster_id<'a>(present: &Present<'a>) -> Option<&'a ClusterId> {
    present.observed.cluster_id(&present.desired.cluster.name)
}

/// Whether the node has had the first half of its upgrade, so that only a part of its diff is left.
fn has_upgraded_control_plane(name: &NodeName, present: &Present<'_>) -> bool {
    let Present { desired, observed, .. } = present;
    let node = desired.nodes.get(name).filter(|_| desired.distribution.upgrades_control_planes_first());
    let installed = node.and_then(|node| observed.installation_at(&node.host, &desired.cluster.name));
    installed.is_some_and(|installation| installation.binary_version > installation.applied_version)
}

/// Whether the node holds what the plan was to write, and has not yet come up with it.
fn was_interrupted_on(name: &NodeName, present: &Present<'_>) -> bool {
    let Some(node) = present.desired.nodes.get(name) else { return false };
    let installed = present.observed.installation_at(&node.host, &present.desired.cluster.name);
    installed.is_some_and(|installation| {
        let is_written = installation.on_disk == node.rendered.configuration.documents
            && installation.binary_version == Some(node.version);
        // A system keeps no copy of what it ran before.
        let is_on_trial = node.rendered.system.is_some() && installation.service == Service::Starting;
        is_written
            && (is_on_trial
                || installation.applied.documents != installation.on_disk
                || installation.applied_version != installation.binary_version)
    })
}
