//! Puts into words what a play has found out about a workload.

use std::collections::{BTreeMap, HashMap};

use super::cluster::Cluster;
use super::scheduler::Obstacle;
use crate::observed::{ClusterView, Controller, Dependants, Workload};
use crate::plan::{Application, Effect, Outlook};
use crate::types::names::KubeName;
use crate::types::words;

/// When a replica that is missing comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Recovery {
    Elsewhere,
    /// Only once Kubernetes has given up on its node.
    AfterTimeout,
    WithNode(usize),
    /// Its node comes back, and other pods may have taken its place there.
    WithRoom,
    Never,
}

/// A workload's worst moment.
#[derive(Clone, Debug)]
pub struct Dip {
    pub least_ready: usize,
    pub nodes: Vec<usize>,
    pub recovery: Recovery,
    pub obstacle: Option<Obstacle>,
    /// Whether a replica is on those nodes only because an earlier drain may put it there.
    pub has_moved: bool,
}

#[derive(Default)]
pub struct Findings {
    pub dip: Option<Dip>,
    /// Each with the node that it concerns.
    pub blocks: Option<(usize, String)>,
    pub lost_claims: BTreeMap<String, usize>,
    /// The workload whose replacement may push it out, and the node that this comes from.
    pub preempted_by: Option<(usize, usize)>,
}

/// By the position of the workload.
pub type AllFindings = BTreeMap<usize, Findings>;

impl Findings {
    pub fn note(&mut self, dip: Dip) {
        let harm = |dip: &Dip| (std::cmp::Reverse(dip.least_ready), !dip.has_moved, dip.recovery);
        if self.dip.as_ref().is_none_or(|worst| harm(&dip) > harm(worst)) {
            self.dip = Some(dip);
        }
    }
}

/// Names nodes as the cluster file does.
pub struct Narrator<'a> {
    cluster: &'a Cluster<'a>,
    names: HashMap<&'a KubeName, &'a str>,
}

impl<'a> Narrator<'a> {
    pub fn new(cluster: &'a Cluster<'a>, view: &'a ClusterView) -> Self {
        let identities = view.records.values().map(|record| &record.identity);
        Narrator { cluster, names: identities.map(|node| (&node.kube_name, node.name.as_str())).collect() }
    }

    fn call(&self, node: &'a KubeName) -> &'a str {
        self.names.get(node).copied().unwrap_or(node.as_str())
    }

    fn name(&self, node: usize) -> &'a str {
        self.call(&self.cluster.applications.nodes[node].name)
    }

    /// A workload whose findings are empty stays up. Static pods are left out.
    pub fn outlook(&self, mut findings: AllFindings) -> Outlook {
        findings.retain(|&workload, _| self.cluster.applications.workloads[workload].controller != Controller::Kubelet);
        let judged = findings.iter().filter_map(|(&workload, findings)| self.application(workload, findings));
        let mut applications: Vec<_> = judged.collect();
        applications.sort_by(|one, other| (other.effect, &one.id).cmp(&(one.effect, &other.id)));
        Outlook { staying_up: findings.len() - applications.len(), applications }
    }

    fn application(&self, position: usize, findings: &Findings) -> Option<Application> {
        let workloads = &self.cluster.applications.workloads;
        let (workload, dip) = (&workloads[position], findings.dip.as_ref());
        let ready = self.cluster.ready_replicas(position);
        let is_judged = findings.preempted_by.is_none() && (workload.unjudged.is_none() || dip.is_none());
        let least_ready = dip.map_or(ready, |dip| dip.least_ready);
        let (effect, mut reason, nodes) = if !findings.lost_claims.is_empty() {
            let nodes = self.names_of(findings.lost_claims.values().copied());
            let claims = words::list(findings.lost_claims.keys(), 5);
            (Effect::LosesData, format!("the data of {claims} is only on {}", words::list(&nodes, 5)), nodes)
        } else if let Some((node, cause)) = &findings.blocks {
            (Effect::Blocks, format!("stops the drain of {}: {cause}", self.name(*node)), self.names_of([*node]))
        } else if let Some((other, node)) = findings.preempted_by.filter(|_| least_ready > 0) {
            (
                Effect::Unknown,
                format!("may be preempted to make room for {}", workloads[other].id),
                self.names_of([node]),
            )
        } else {
            let (dip, nodes) = (dip?, self.names_of(dip?.nodes.iter().copied()));
            match &workload.unjudged {
                Some(cause) => (Effect::Unknown, cause.clone(), nodes),
                None if least_ready == 0 => (Effect::Down, self.why_down(workload, dip, &nodes), nodes),
                None => {
                    let obstacle =
                        dip.obstacle.as_ref().map(|obstacle| format!("; a replacement {}", self.hindrance(obstacle)));
                    let least = format!("{least_ready} of {} replicas at the least", workload.pods.len());
                    (Effect::Degraded, least + &obstacle.unwrap_or_default(), nodes)
                }
            }
        };
        if effect != Effect::Down && least_ready == 0 && ready > 0 {
            reason += "; no replica stays ready";
        }
        if least_ready == 0 || effect == Effect::Unknown {
            reason.extend(workload.dependants.iter().map(|dependants| match dependants {
                Dependants::Lookups => "; without it, no pod can look up a name".into(),
                Dependants::Requests(webhook) => {
                    format!("; without it, the webhook {webhook} refuses all that it guards")
                }
            }));
        }
        let least_ready = (is_judged || least_ready == 0).then_some(least_ready).filter(|_| ready > 0);
        Some(Application { id: workload.id.clone(), effect, reason, nodes, least_ready })
    }

    fn names_of(&self, nodes: impl IntoIterator<Item = usize>) -> Vec<String> {
        let mut names: Vec<String> = nodes.into_iter().map(|node| self.name(node).into()).collect();
        names.sort();
        names.dedup();
        names
    }

    fn why_down(&self, workload: &Workload, dip: &Dip, nodes: &[String]) -> String {
        let place = words::list(nodes, 5);
        let replicas = match (workload.pods.len(), nodes.len()) {
            _ if workload.controller == Controller::Nothing => format!("a pod with no controller, on {place}"),
            (1, _) if dip.obstacle.is_some() => "one replica".into(),
            (1, _) => format!("one replica, on {place}"),
            (_, 1) if dip.has_moved => format!("earlier drains may put all its replicas on {place}"),
            (_, 1) => format!("all its ready replicas are on {place}"),
            _ => format!("its replicas on {place} may be missing together"),
        };
        let obstacle = dip.obstacle.as_ref().map(|obstacle| match obstacle {
            other if workload.pods.len() > 1 => format!(", and a replacement {}", self.hindrance(other)),
            Obstacle::Volume(Some(node)) => format!(", and its volume is on {}", self.call(node)),
            other => format!(", and it {}", self.hindrance(other)),
        });
        let until = match dip.recovery {
            Recovery::Elsewhere => "until a replacement is ready".into(),
            Recovery::AfterTimeout => "until Kubernetes replaces it, by default after five minutes".into(),
            Recovery::WithNode(node) => format!("until {} is back", self.name(node)),
            Recovery::WithRoom => "until its node is back and has room for it".into(),
            Recovery::Never => "for good".into(),
        };
        format!("{replicas}{}: down {until}", obstacle.unwrap_or_default())
    }

    /// Follows the name of a pod.
    fn hindrance(&self, obstacle: &Obstacle) -> String {
        match obstacle {
            Obstacle::NoNode => "has no other node to go to".into(),
            Obstacle::Volume(Some(node)) => format!("needs its volume on {}", self.call(node)),
            Obstacle::Volume(None) => "has a volume that no other node can reach".into(),
            Obstacle::Selectors => "selects no other node".into(),
            Obstacle::Taints => "does not tolerate the other nodes' taints".into(),
            Obstacle::HostPort(port) => format!("needs the host port {port}, which no other node has free"),
            Obstacle::Resource(name, amount) => {
                format!("needs {}, which no other node has free", quantity(name, *amount))
            }
            Obstacle::Affinity => "must be near a pod that no other node has".into(),
            Obstacle::AntiAffinity => "is kept off the other nodes by anti-affinity".into(),
            Obstacle::Spread(key) => format!("would break its spread over {key}"),
        }
    }
}

fn quantity(resource: &str, thousandths: i64) -> String {
    let (amount, rounded) = (thousandths as f64 / 1000.0, |number: f64| (number * 100.0).round() / 100.0);
    let mebibytes = amount / f64::from(1 << 20);
    let size = if mebibytes >= 1024.0 {
        format!("{} GiB", rounded(mebibytes / 1024.0))
    } else {
        format!("{} MiB", rounded(mebibytes))
    };
    match resource {
        "cpu" => format!("{amount} CPU"),
        "memory" => size,
        "pods" => "a place for a pod".into(),
        _ if resource == "ephemeral-storage" || resource.starts_with("hugepages-") => format!("{size} of {resource}"),
        _ => format!("{amount} of {resource}"),
    }
}
