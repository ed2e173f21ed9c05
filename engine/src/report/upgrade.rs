//! The answer of `clusterplan upgrade`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use serde::Serialize;

use super::masking::Masked;
use crate::backend::Observer;
use crate::config::{Concern, Topic};
use crate::desired::Desired;
use crate::observed::Observed;
use crate::types::names::ClusterName;
use crate::types::version::Version;
use crate::types::words;
use crate::upgrade::{self, Step, Usage, path};

/// What `clusterplan upgrade --format json` prints. Later releases may add fields.
#[derive(Serialize)]
pub struct Upgrade {
    pub cluster: ClusterName,
    pub simulated: bool,
    pub from: Version,
    /// Of `from`. Null if it is not known.
    pub end_of_support: Option<Date>,
    pub steps: Vec<Stage>,
    /// What could not be seen.
    pub unchecked: Vec<String>,
    /// The first step's version, unless that is blocked or not known.
    pub next: Option<Version>,
}

#[derive(Serialize)]
pub struct Stage {
    /// Only the minor version, if no release of that was found.
    pub version: String,
    pub status: Status,
    pub end_of_support: Option<Date>,
    pub findings: Vec<Concern>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// Nothing that was checked blocks it.
    Open,
    Blocked,
    /// The tables do not cover the release.
    Unknown,
}

/// All that the steps are judged by.
pub struct Evidence<'a> {
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    pub usage: &'a Usage,
    /// Absent if the hosts have not just been looked at.
    pub hosts: Option<&'a dyn Observer>,
    /// What the command has failed to see already.
    pub unchecked: Vec<String>,
    pub simulated: bool,
}

impl Upgrade {
    pub async fn of(from: Version, steps: &[Step], mut evidence: Evidence<'_>) -> Self {
        let Evidence { desired, observed, usage, simulated, .. } = evidence;
        let (mut stages, mut said, mut said_of_hosts) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for &step in steps {
            let mut findings = path::concerns(step, desired, observed, usage);
            // A range that ends blocks the step that leaves it, and needs no repeating after that.
            findings.retain(|finding| {
                finding.topic != Topic::Chart || said.insert(finding.message.replace(&step.to_string(), ""))
            });
            findings.extend(evidence.of_hosts(step, step.from == from, &mut said_of_hosts).await);
            findings.sort_by_key(|finding| !finding.blocks);
            findings.iter_mut().for_each(|finding| finding.message.mask());
            let status = match findings.iter().any(|finding| finding.blocks) {
                true => Status::Blocked,
                false if step.is_known() => Status::Open,
                false => Status::Unknown,
            };
            let end_of_support = upgrade::end_of_support(step.to);
            stages.push(Stage { version: step.to_string(), status, end_of_support, findings });
        }
        let mut unchecked = std::mem::take(&mut evidence.unchecked);
        if !steps.is_empty() {
            unchecked.extend(steps.iter().filter_map(|step| step.unknown_removals_warning()));
            unchecked.extend(path::blind_spots(desired, usage).into_iter().chain(evidence.unseen_hosts()));
        }
        unchecked.mask();
        let first = steps.first().zip(stages.first());
        Upgrade {
            cluster: desired.cluster.name.clone(),
            simulated,
            from,
            end_of_support: upgrade::end_of_support(from),
            next: first.filter(|(step, stage)| step.is_exact && stage.status == Status::Open).map(|(step, _)| step.to),
            steps: stages,
            unchecked,
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.steps.first().is_some_and(|stage| stage.status == Status::Blocked)
    }
}

impl Evidence<'_> {
    /// What the backend would refuse in a plan. Each cause is told at the first step that has it.
    async fn of_hosts(&self, step: Step, is_first: bool, said: &mut BTreeSet<String>) -> Vec<Concern> {
        let (plan, desired) = path::trial(step.to, self.desired, self.observed);
        let Some(backend) = self.hosts.filter(|_| !plan.operations.is_empty()) else { return Vec::new() };
        let (mut causes, version) = (BTreeMap::<_, Vec<_>>::new(), step.to.to_string());
        for blocked in backend.preflight(&plan, &desired).await {
            causes.entry(blocked.cause).or_default().extend(blocked.node);
        }
        let new = causes.into_iter().filter(|(cause, _)| said.insert(cause.replace(&version, "")));
        let concerns = new.map(|(cause, nodes)| {
            // The steps before it may change that.
            let when = if is_first { "" } else { ", as things are now" };
            let cause = cause.replace(&version, &step.to_string());
            Concern::obstacle(Topic::Host, format!("on {}{when}: {cause}", words::list(nodes, 3)))
        });
        concerns.collect()
    }

    fn unseen_hosts(&self) -> Option<String> {
        let hosts = self.desired.nodes.values().filter(|node| !node.skip && node.rendered.system.is_none());
        let unseen = hosts.filter(|node| self.hosts.is_none() || self.observed.machine(&node.host).is_err());
        let names = words::list(unseen.map(|node| &node.identity.name), 5);
        (!names.is_empty()).then(|| format!("the hosts of {names} were not looked at, for cgroup v1 or etcd's release"))
    }
}
