//! Edits that no order of operations makes safe. One of these refuses the whole plan.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::desired::Desired;
use crate::observed::{ClusterView, Installation, Observed, Phase, Seen};
use crate::types::document::{Binding, Configuration};
use crate::types::keyring::SECRETS_ENCRYPTION;
use crate::types::names::{Identity, Role};
use crate::types::version::Version;
use crate::types::words;

pub fn refusals(desired: &Desired, observed: &Observed) -> BTreeSet<String> {
    if let Some(intent) = observed.unfinished_restore(&desired.cluster.name) {
        return [intent.reminder()].into();
    }
    if let Some(split) = observed.split(&desired.cluster.name).filter(|split| !split.is_ordered()) {
        let cure =
            "choose one with `clusterplan snapshot restore --from-server NODE`, with all those servers in the file";
        return [format!("{}; {cure}", split.describe())].into();
    }
    let mut refusals = [unknown_names, versions, systems, settings]
        .iter()
        .flat_map(|find| find(desired, observed))
        .collect::<BTreeSet<_>>();
    if !desired.options.only.is_empty()
        && observed.installations(&desired.cluster.name).any(|(_, installation)| installation.awaits_restart)
    {
        refusals.insert("a rotation of the token is unfinished; apply without --only first".into());
    }
    refusals
}

pub fn versions(desired: &Desired, observed: &Observed) -> BTreeSet<String> {
    let all = || observed.installations(&desired.cluster.name).map(|(_, installation)| installation);
    let servers = || all().filter(|installation| installation.is_server());
    let mut refusals = BTreeSet::new();
    let view = observed.cluster.known();
    let ours = || {
        all()
            .filter(|installation| view.is_none_or(|view| view.id == installation.cluster_id))
            .filter(|installation| installation.phase == Phase::Joined || installation.has_etcd_data)
    };
    let wanted = desired.cluster.version;
    let newest_server = desired.with_role(Role::Server).map(|server| server.version).max().unwrap_or(wanted);
    let reported: Vec<_> = view.into_iter().flat_map(ClusterView::server_versions).collect();
    let newest = ours().filter_map(Installation::newest_version).chain(reported.iter().copied()).max();
    let oldest = servers().filter_map(Installation::oldest_version).chain(reported).min();
    if let Some(newest) = newest.filter(|newest| *newest > wanted) {
        refusals.insert(format!("{wanted} would be a downgrade from {newest}; set `version` to {newest} or later"));
    }
    if let Some(oldest) = oldest.filter(|oldest| newest_server.minors_after(*oldest) > 1) {
        refusals.insert(format!(
            "going from {oldest} to {newest_server} would skip a minor version; apply a {} release first",
            oldest.next_minor()
        ));
    }
    let installed: BTreeMap<_, _> =
        ours().filter_map(|installation| Some((&installation.identity.name, installation.newest_version()?))).collect();
    for node in desired.nodes.values().filter(|node| node.version < wanted && !node.skip) {
        let floor = oldest.filter(|_| node.identity.role == Role::Server);
        if let Some(runs) =
            installed.get(&node.identity.name).copied().or(floor).filter(|version| *version > node.version)
        {
            let (name, held) = (&node.identity.name, node.version);
            refusals.insert(format!("{held} would be a downgrade from {runs} for {name}; raise its `version`"));
        }
    }

    refusals
}

/// An operating system may go back within its minor version, and forward by one.
fn systems(desired: &Desired, observed: &Observed) -> BTreeSet<String> {
    let steps = observed.installations(&desired.cluster.name).filter_map(|(_, installation)| {
        let node = desired
            .nodes
            .get(&installation.identity.name)
            .filter(|node| !node.skip && desired.replace_reason(node, observed).is_none())?;
        Some((installation.system_version?, node.rendered.system.as_ref()?.version))
    });
    let refusal = |(runs, wanted): (Version, Version)| match wanted.minors_after(runs) {
        ..0 => Some(format!("{wanted} would be a downgrade of the system from {runs}")),
        2.. => Some(format!(
            "going from {runs} to {wanted} would skip a minor version of the system; apply a {} release first",
            runs.next_minor()
        )),
        _ => None,
    };
    steps.filter_map(refusal).collect()
}

pub fn settings(desired: &Desired, observed: &Observed) -> BTreeSet<String> {
    let servers = || observed.servers(&desired.cluster.name).map(|(_, server)| server);
    let mut refusals = BTreeSet::new();
    if servers().map(|server| &server.cluster_id).collect::<BTreeSet<_>>().len() > 1 {
        let names = words::list(servers().map(|server| &server.identity.name), 7);
        refusals.insert(format!(
            "the servers {names} belong to different clusters that are all called {}; list the hosts of one",
            desired.cluster.name
        ));
        return refusals;
    }

    let mut holders = HashMap::with_capacity(desired.nodes.len());
    for Identity { name, kube_name, .. } in desired.nodes.values().map(|node| &node.identity) {
        refusals.extend(holders.insert(kube_name, name).map(|first| {
            format!("{first} and {name} would both be called {kube_name} in Kubernetes; give one a `node_name`")
        }));
    }

    if let Some(model) = desired.with_role(Role::Server).next() {
        for server in servers() {
            let may_turn_on = desired.distribution.changes_secrets_key() && !server.encrypts_secrets();
            let changed = changes(&server.applied, &model.rendered.configuration, Binding::FixedForCluster);
            for (key, change) in changed.filter(|(key, _)| !desired.distribution.may_change(key)) {
                if !(may_turn_on && key == SECRETS_ENCRYPTION) {
                    let way = desired.distribution.way_to_change(key).unwrap_or("build a new cluster");
                    refusals.insert(format!("{change} once the cluster exists; put it back, or {way}"));
                } else if let Seen::Unknown { cause } = server.secrets_keys() {
                    refusals.insert(format!("`{key}` cannot be turned on for {}: {cause}", server.identity.name));
                }
            }
        }
    }
    for (machine, installation) in observed
        .installations(&desired.cluster.name)
        .filter(|(_, installation)| installation.has_etcd_data || installation.phase == Phase::Joined)
    {
        let name = &installation.identity.name;
        let Some(node) = desired.nodes.get(name) else { continue };
        let is_replaced = desired.replace_reason(node, observed).is_some();
        if !node.skip && !is_replaced && observed.machine(&node.host).is_ok_and(|declared| declared.id == machine.id) {
            let changes = changes(&installation.applied, &node.rendered.configuration, Binding::FixedForNode);
            refusals.extend(changes.map(|(_, change)| {
                format!("{change} while {name} is in the cluster; put it back, or remove {name} and add it again")
            }));
        }
    }
    for (node, existing) in desired.nodes.values().filter_map(|node| Some((node, observed.instances.get(&node.host)?)))
    {
        let fixed = node
            .machine_spec
            .iter()
            .filter(|_| !node.skip)
            .flat_map(|spec| spec.fixed.iter().map(|key| (key, spec.settings.get(key))));
        for (key, wanted) in fixed {
            if let Some(present) = existing.settings.get(key).filter(|present| Some(*present) != wanted) {
                refusals.insert(format!("`{key}` is {present} on machines that exist, and with another they could not reach each other; keep it, by setting it if need be, or build a new cluster"));
            }
        }
        if let Some(address) = node.machine_spec.as_ref().and_then(|spec| spec.address_out_of_range()) {
            let name = &node.identity.name;
            refusals.insert(format!("{name} would have {address}, which is outside its pool's `address`; widen that"));
        }
        let kept =
            node.machine_spec.as_ref().filter(|_| !node.skip && desired.replace_reason(node, observed).is_none());
        if let Some(key) = kept.and_then(|spec| spec.shrinks(&existing.settings)) {
            let (name, present) = (&node.identity.name, &existing.settings[key]);
            refusals.insert(format!(
                "`{key}` of {name} is {present} and cannot get smaller; put it back, or remove {name} and add it again"
            ));
        }
    }
    refusals
}

fn unknown_names(desired: &Desired, observed: &Observed) -> BTreeSet<String> {
    let options = &desired.options;
    if options.only.is_empty() && options.replace.is_empty() {
        return BTreeSet::new();
    }
    let known = super::narrow::selectable(desired, observed);
    let only =
        options.only.iter().map(String::as_str).filter(|name| !known.contains(name) && options.served.is_empty());
    let replace = options.replace.iter().filter(|name| !desired.nodes.contains_key(name)).map(|name| name.as_str());
    let complain = |flag, name| {
        let hint = words::nearest(name, known.iter().copied()).map(|nearest| format!("; did you mean {nearest}?"));
        format!("{flag} names {name}, which is not in the file{}", hint.unwrap_or_default())
    };
    only.map(|name| complain("--only", name)).chain(replace.map(|name| complain("--replace", name))).collect()
}

fn changes<'a>(
    old: &'a Configuration,
    new: &'a Configuration,
    binding: Binding,
) -> impl Iterator<Item = (&'a str, String)> {
    old.differing(new, binding).into_iter().map(move |key| {
        let value = |configuration: &'a Configuration| {
            configuration.bound.get(key).map_or("its default", |setting| &setting.value)
        };
        (key, format!("`{key}` cannot change from {} to {}", value(old), value(new)))
    })
}
