//! Which host an order gets, and what a plan should say of that.

use clusterplan_engine::desired::Desired;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::ClusterName;
use clusterplan_engine::types::words::list;
use serde_json::json;

use super::host::{BareMetalHost, UNHEALTHY, node_of};
use super::settings::Settings;
use crate::machine::provider::Order;

pub fn is_remedied(machine: &str, desired: &Desired) -> bool {
    desired
        .remedied()
        .and_then(|node| node.connection.place.instance())
        .is_some_and(|instance| instance.name == machine)
}

/// The hosts that the order could get, the best first. A selector leaves those that the file names.
fn candidates<'a>(
    hosts: &'a [BareMetalHost],
    order: &Order<'_>,
    desired: &Desired,
) -> Result<Vec<&'a BareMetalHost>, Failure> {
    let settings = Settings::of(order.settings);
    if let Some(name) = &settings.host {
        let host = hosts.iter().find(|host| host.name() == name);
        let host = host.ok_or_else(|| format!("the management cluster's namespace has no BareMetalHost {name}"))?;
        return host.objection().or(host.disk_conflict(order.disk)).map_or(Ok(vec![host]), |cause| Err(cause.into()));
    }
    let named: Vec<_> =
        desired.nodes.values().filter_map(|node| node.machine_spec.as_ref()?.settings.get("host")).collect();
    let fitting = || hosts.iter().filter(|host| host.fits(&settings, order) && !named.contains(&&json!(host.name())));
    let free = || fitting().filter(|host| host.objection().is_none());
    let mut usable: Vec<_> = free().filter(|host| host.disk_conflict(order.disk).is_none()).collect();
    usable.sort_by_key(|host| host.rank());
    if !usable.is_empty() {
        return Ok(usable);
    }
    let conflict = free().find_map(|host| host.disk_conflict(order.disk));
    Err(Failure::new(conflict.unwrap_or_else(|| {
        let error = fitting().find_map(BareMetalHost::error).map(|error| format!("; {error}")).unwrap_or_default();
        format!("none of the {} hosts that fit `metal3.selector` is free{error}", fitting().count())
    })))
}

pub fn choose<'a>(
    hosts: &'a [BareMetalHost],
    order: &Order<'_>,
    desired: &Desired,
) -> Result<&'a BareMetalHost, Failure> {
    Ok(candidates(hosts, order, desired)?[0])
}

/// Makes it look as it will once its machine is deleted.
fn vacate(host: &mut BareMetalHost, desired: &Desired) {
    if host.machine().is_some_and(|machine| is_remedied(machine, desired)) {
        host.0["metadata"]["annotations"][UNHEALTHY] = "true".into();
    }
    (host.0["spec"]["consumerRef"], host.0["spec"]["image"]) = (json!(null), json!(null));
    (host.0["status"]["errorType"], host.0["status"]["provisioning"]) = (json!(null), json!({ "state": "available" }));
}

/// Some Ironics decompress, as a host that runs from this very image shows.
fn unusable_image(hosts: &[BareMetalHost], order: &Order<'_>) -> Option<String> {
    let settings = Settings::of(order.settings);
    let has_worked =
        |host: &BareMetalHost| host.state() == "provisioned" && settings.image.as_deref() == Some(host.image());
    (settings.is_compressed() && !hosts.iter().any(has_worked)).then(|| {
        "`metal3.image` is compressed, and Metal3 would write it to the disk as it is; serve it decompressed".into()
    })
}

/// For each order, why it would get no host.
pub fn shortages(
    mut hosts: Vec<BareMetalHost>,
    cluster: &ClusterName,
    orders: &[Order<'_>],
    deleted: &[&str],
    desired: &Desired,
) -> Vec<Option<String>> {
    let images: Vec<_> = orders.iter().map(|order| unusable_image(&hosts, order)).collect();
    let mut judge = |order: &Order<'_>| {
        if let Some(ours) = hosts.iter_mut().find(|host| host.is(cluster, order.name)) {
            if !deleted.contains(&order.name) {
                return ours.disk_conflict(order.disk).filter(|_| ours.state() != "provisioned");
            }
            // A replacement gives up its host first. No other removal is sure to.
            vacate(ours, desired);
        }
        let chosen = match choose(&hosts, order, desired) {
            Ok(host) => host.name().to_owned(),
            Err(failure) => return Some(failure.cause),
        };
        let host = hosts.iter_mut().find(|host| host.name() == chosen)?;
        host.0["spec"]["consumerRef"] = host.claim(cluster, order)["spec"]["consumerRef"].take();
        None
    };
    orders.iter().zip(images).map(|(order, image)| image.or(judge(order))).collect()
}

/// For each order, the disk of each host that it could get. A selector chooses only when its turn comes.
pub fn overwrites(
    mut hosts: Vec<BareMetalHost>,
    cluster: &ClusterName,
    orders: &[Order<'_>],
    deleted: &[&str],
    desired: &Desired,
) -> Vec<Vec<String>> {
    let leaving = hosts.iter_mut().filter(|host| deleted.iter().any(|machine| host.is(cluster, machine)));
    leaving.for_each(|host| vacate(host, desired));
    let disks = |order: &Order<'_>| {
        let ours = hosts.iter().find(|host| host.is(cluster, order.name) && !host.is_marked_unhealthy());
        let possible = ours.map_or_else(|| candidates(&hosts, order, desired).unwrap_or_default(), |ours| vec![ours]);
        possible.into_iter().map(BareMetalHost::overwritten).collect()
    };
    orders.iter().map(disks).collect()
}

pub fn warnings(hosts: &[BareMetalHost], cluster: &ClusterName, deleted: &[&str], desired: &Desired) -> Vec<String> {
    let (mut warnings, mut leaving) = (Vec::new(), Vec::new());
    for (host, machine) in hosts.iter().filter_map(|host| Some((host, host.machine()?))) {
        if !host.is(cluster, machine) {
            continue;
        }
        let (name, node) = (host.name(), node_of(cluster, machine));
        if !deleted.contains(&machine) {
            let declared = desired.nodes.values().find(|declared| declared.identity.name.as_str() == node);
            let conflict = host.disk_conflict(declared.and_then(|node| node.talos.disk.as_deref()));
            warnings.extend(
                conflict.filter(|_| host.state() == "provisioned").map(|conflict| format!("{node}: {conflict}")),
            );
            continue;
        }
        leaving.push(name);
        if !host.is_cleaned() {
            let how =
                if host.stays_on() { "it is never powered off, so it may" } else { "if it is powered on, it can" };
            warnings.push(format!("{name} is not cleaned, and {how} boot as {node} again and rejoin; erase its disk"));
        }
        if is_remedied(machine, desired) && Settings::of(&host.claimed_with()).host.is_none() {
            warnings.push(format!(
                "if Metal3 fails to wipe {name}, {node} moves on without waiting; see that {name} stays off"
            ));
        }
    }
    if !leaving.is_empty() {
        warnings.push(format!(
            "Metal3 erases at most partition tables, so the cluster's keys and data can still be read from the disks of {}; \
             erase them before they go to anyone else",
            list(&leaving, 10)
        ));
    }
    warnings
}
