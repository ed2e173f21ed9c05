//! What would happen if nodes were lost.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Serialize;

use crate::config::{Cluster, ZONE_LABEL};
use crate::forecast::Losses;
use crate::observed::{Applications, ClusterView, Record};
use crate::plan::Application;
use crate::types::failure::{ErrorCode, Failure};
use crate::types::names::{ClusterName, KubeName};
use crate::types::words;

/// What `clusterplan what-if --format json` prints. Later releases may add fields.
#[derive(Serialize)]
pub struct WhatIf {
    pub cluster: ClusterName,
    pub simulated: bool,
    pub scenarios: Vec<Scenario>,
}

#[derive(Serialize)]
pub struct Scenario {
    pub lost: Vec<String>,
    /// Set if the nodes were tried as one zone.
    pub zone: Option<String>,
    pub quorum: bool,
    /// Whether the API's endpoint still answers. Null if that depends on where a name or an address leads.
    pub endpoint: Option<bool>,
    pub applications: Vec<Application>,
}

#[derive(Clone, Debug)]
pub enum Loss {
    Node(String),
    Zone(String),
}

impl Scenario {
    pub fn takes_down(&self) -> bool {
        !self.quorum || self.endpoint == Some(false) || self.applications.iter().any(Application::goes_down)
    }
}

/// A node of the cluster, ours or not.
struct Member<'a> {
    name: &'a str,
    kube_name: &'a KubeName,
    zone: Option<&'a str>,
    record: Option<&'a Record>,
}

impl WhatIf {
    /// All `losses` happen together. With none, each node and each zone is tried.
    pub fn of(
        losses: &[Loss],
        cluster: &Cluster,
        view: &ClusterView,
        applications: &Applications,
        simulated: bool,
    ) -> Result<Self, Failure> {
        let records: BTreeMap<_, _> =
            view.records.values().map(|record| (&record.identity.kube_name, record)).collect();
        let members = view.nodes.iter().map(|(kube_name, node)| {
            let record = records.get(kube_name).copied();
            let zone = record.and_then(|record| record.zone.as_ref()).map(|zone| zone.as_str());
            let name = record.map_or(kube_name.as_str(), |record| record.identity.name.as_str());
            Member { name, kube_name, zone: zone.or(node.labels.get(ZONE_LABEL).map(String::as_str)), record }
        });
        let mut members: Vec<_> = members.collect();
        members.sort_by_key(|member| member.name);
        let (forecast, api_servers) = (Losses::new(applications, view), view.api_servers());
        let scenario = |lost: Vec<&Member<'_>>, zone: Option<&str>| {
            let kube_names: Vec<_> = lost.iter().map(|member| member.kube_name).collect();
            let left = view
                .voters()
                .filter(|voter| voter.healthy && voter.node.as_ref().is_none_or(|node| !kube_names.contains(&node)));
            let quorum = left.count() > view.voters().count() / 2;
            let has_api = quorum && api_servers.iter().any(|(server, is_up)| *is_up && !kube_names.contains(server));
            Scenario {
                lost: lost.iter().map(|member| member.name.into()).collect(),
                zone: zone.map(Into::into),
                quorum,
                endpoint: if has_api { endpoint_answers(cluster, &members, &kube_names) } else { Some(false) },
                applications: forecast.of(&kube_names, has_api).applications,
            }
        };
        let scenarios = if losses.is_empty() {
            let zones: BTreeSet<_> = members.iter().filter_map(|member| member.zone).collect();
            let of_zone =
                |zone| scenario(members.iter().filter(|member| member.zone == Some(zone)).collect(), Some(zone));
            members.iter().map(|member| scenario(vec![member], None)).chain(zones.into_iter().map(of_zone)).collect()
        } else {
            losses.iter().try_for_each(|loss| loss.require_known(&members))?;
            let zone = if let [Loss::Zone(zone)] = losses { Some(zone.as_str()) } else { None };
            vec![scenario(
                members.iter().filter(|member| losses.iter().any(|loss| loss.covers(member))).collect(),
                zone,
            )]
        };
        Ok(WhatIf { cluster: cluster.name.clone(), simulated, scenarios })
    }
}

impl Loss {
    fn covers(&self, member: &Member<'_>) -> bool {
        match self {
            Loss::Node(name) => {
                [member.name, member.kube_name.as_str()].iter().any(|known| known.eq_ignore_ascii_case(name))
            }
            Loss::Zone(zone) => member.zone.is_some_and(|known| known.eq_ignore_ascii_case(zone)),
        }
    }

    fn require_known(&self, members: &[Member<'_>]) -> Result<(), Failure> {
        let (noun, name, known): (_, _, BTreeSet<_>) = match self {
            _ if members.iter().any(|member| self.covers(member)) => return Ok(()),
            Loss::Node(name) => ("node", name, members.iter().map(|member| member.name).collect()),
            Loss::Zone(name) => ("zone", name, members.iter().filter_map(|member| member.zone).collect()),
        };
        let hint = if known.is_empty() { "none".into() } else { words::list(known, 10) };
        Err(ErrorCode::InvalidInput.because(format!("the cluster has no {noun} {name}; it has {hint}")))
    }
}

/// Without an `endpoint`, clients and agents may use any server.
fn endpoint_answers(cluster: &Cluster, members: &[Member<'_>], lost: &[&KubeName]) -> Option<bool> {
    let Some(host) = cluster.endpoint.as_ref().map(|endpoint| &endpoint.host) else { return Some(true) };
    // It follows any server that is ready.
    if cluster.vip.is_some_and(|vip| *host == IpAddr::from(vip.address).into()) {
        return Some(true);
    }
    let is_it = |record: &Record| {
        record.addresses.iter().any(|&address| *host == address.into())
            || record.place.native().is_some_and(|destination| destination.host == *host)
    };
    let holder = members.iter().find(|member| member.record.is_some_and(is_it))?;
    Some(!lost.contains(&holder.kube_name))
}
