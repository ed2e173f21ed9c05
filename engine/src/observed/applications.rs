//! The cluster's pods, and all that decides where they may run.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::types::names::KubeName;
use crate::types::selector::{Labels, Selector};
use crate::types::taint::{Taint, TaintEffect};
use crate::types::workload::WorkloadId;

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// A node's name stands among its labels under this key, for the selectors that go by fields.
pub const NAME_FIELD: &str = "metadata.name";

/// By the resource's name, in thousandths of its unit.
pub type Resources = BTreeMap<String, i64>;

/// It has no nodes if the pods are not known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Applications {
    pub nodes: Vec<PodHost>,
    pub workloads: Vec<Workload>,
    pub budgets: Vec<Budget>,
    /// By their claims, as `NAMESPACE/NAME`. Only those that some nodes cannot reach.
    pub volumes: BTreeMap<String, Volume>,
}

/// A Node, as the scheduler sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodHost {
    pub name: KubeName,
    pub labels: Labels,
    /// Without those that only repeat `is_ready` and `is_cordoned`.
    pub taints: BTreeSet<Taint>,
    pub is_ready: bool,
    pub is_cordoned: bool,
    /// Absent if it has room for anything.
    pub allocatable: Option<Resources>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub id: WorkloadId,
    pub controller: Controller,
    /// Those that have neither ended nor begun to stop.
    pub pods: Vec<Pod>,
    pub constraints: Constraints,
    /// Why it cannot be told where and when its pods come back.
    pub unjudged: Option<String>,
    pub dependants: BTreeSet<Dependants>,
}

/// How a pod that is gone comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Controller {
    /// A new one is made at once.
    Replicas,
    /// A new one is made once the old one has stopped, and those before it are ready.
    StatefulSet,
    /// It belongs to its node, and is not evicted.
    DaemonSet,
    /// It is a static pod: it is not evicted, and its node's own files say what it is.
    Kubelet,
    Nothing,
}

/// What fails with a workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Dependants {
    Lookups,
    /// The requests that pass this admission webhook, which fails closed.
    Requests(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pod {
    pub name: String,
    pub node: Option<KubeName>,
    pub labels: Labels,
    pub is_ready: bool,
    /// Kubernetes evicts such a pod whatever its budgets.
    pub is_pending: bool,
    /// How long it took to be ready.
    pub start_seconds: u32,
    pub requests: Resources,
    /// As `NAMESPACE/NAME`.
    pub claims: Vec<String>,
    pub has_empty_dir: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Constraints {
    /// Of each list, one selector must match the node.
    pub node_selectors: Vec<Vec<Selector>>,
    pub preferred_nodes: Vec<(i32, Selector)>,
    pub tolerations: Vec<Toleration>,
    /// As `PORT/PROTOCOL`.
    pub host_ports: Vec<String>,
    pub affinities: Vec<Affinity>,
    pub spreads: Vec<Spread>,
    pub priority: i32,
    pub may_preempt: bool,
}

/// What is absent matches anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<TaintEffect>,
    /// Whether it ends after a time.
    pub expires: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Affinity {
    pub kind: AffinityKind,
    /// Absent for all.
    pub namespaces: Option<Vec<String>>,
    pub selector: Selector,
    pub topology_key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AffinityKind {
    Required,
    Forbidden,
    /// Negative for anti-affinity.
    Weighted(i32),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub topology_key: String,
    pub max_skew: i32,
    pub is_required: bool,
    pub selector: Selector,
    pub min_domains: usize,
    /// Whether only the nodes that the pod selects count, and whether only those that it tolerates.
    pub honors_selectors: bool,
    pub honors_taints: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub namespace: String,
    pub name: String,
    pub selector: Selector,
    /// `usize::MAX` if Kubernetes cannot work it out, and so allows no eviction.
    pub least_healthy: usize,
    pub is_spent: bool,
    pub always_evicts_unready: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    /// One must match the node.
    pub selectors: Vec<Selector>,
    /// The node whose own disk holds it.
    pub node: Option<KubeName>,
}

impl Constraints {
    pub fn selects(&self, node: &PodHost) -> bool {
        self.node_selectors.iter().all(|terms| terms.iter().any(|term| term.matches(&node.labels)))
    }

    pub fn toleration_of(&self, taint: &Taint) -> Option<&Toleration> {
        self.tolerations.iter().find(|toleration| {
            toleration.key.as_ref().is_none_or(|key| *key == taint.key)
                && toleration.value.as_ref().is_none_or(|value| *value == taint.value)
                && toleration.effect.is_none_or(|effect| effect == taint.effect)
        })
    }

    pub fn tolerates(&self, node: &PodHost) -> bool {
        node.taints
            .iter()
            .all(|taint| taint.effect == TaintEffect::PreferNoSchedule || self.toleration_of(taint).is_some())
    }

    pub fn tolerates_cordon(&self) -> bool {
        let key = "node.kubernetes.io/unschedulable".into();
        self.toleration_of(&Taint { key, value: String::new(), effect: TaintEffect::NoSchedule }).is_some()
    }
}

impl Workload {
    pub fn is_evictable(&self) -> bool {
        !matches!(self.controller, Controller::DaemonSet | Controller::Kubelet)
    }

    /// Where its ready pods are.
    pub fn ready_nodes(&self) -> impl Iterator<Item = &KubeName> {
        self.pods.iter().filter(|pod| pod.is_ready).filter_map(|pod| pod.node.as_ref())
    }
}

impl Budget {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}
