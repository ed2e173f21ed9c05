//! One node's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::Distribution;
use super::labels::{self, ZONE_LABEL};
use super::reader::Reader;
use super::roster::Declared;
use crate::desired::{Cluster, Node, Setting, Settings, Setup, Taint};
use crate::names::{HostKey, Identity, KubeName, NodeName, Zone};
use crate::reach::{Credentials, Destination, Reach};
use crate::spec::tree::{Item, Value};
use crate::spec::{self, Entry, Scalar};

pub fn node(
    declared: &Declared,
    cluster: Option<&Cluster>,
    first_server: Option<&Settings>,
    distribution: &dyn Distribution,
    reader: &mut Reader<'_>,
) -> Option<Node> {
    let item = &declared.item;
    let spec: spec::Node = item.read();
    let owner = format!("node {}", declared.name);
    reader.require(item, &owner, "role", "agent");
    let name: Option<NodeName> = reader.parse(item, "node name", &declared.name, str::parse);
    let kube_name: Option<KubeName> = reader.optional(item, "node_name", spec.node_name, str::parse);
    let role = reader.optional(item, "role", spec.role, str::parse);
    let is_native = spec.provider.is_none()
        || reader
            .optional(item, "provider", spec.provider, |text| {
                text.eq_ignore_ascii_case("native").then_some(()).ok_or("this release supports only \"native\"")
            })
            .is_some();
    if is_native {
        reader.require(item, &owner, "host", "192.0.2.11");
    }
    let destination = destination(item, spec.host, spec.ssh.unwrap_or_default(), cluster, reader);
    let credentials = credentials(item.get("ssh"), reader);
    let zone = reader.optional(item, "zone", spec.zone, labels::value).filter(|zone| !zone.is_empty());
    let labels = labels(item.near("labels"), spec.labels.unwrap_or_default(), zone.as_deref(), reader);
    let taints = taints(item, spec.taints, reader);
    let settings_item = item.near("k3s");
    let settings = settings(settings_item, spec.k3s.unwrap_or_default(), reader);

    let mut errors = distribution.check(role, &settings);
    let identity =
        name.zip(role).map(|(name, role)| Identity { kube_name: kube_name.unwrap_or((&name).into()), name, role });
    let mut setup = Setup::default();
    if let (Some(cluster), Some(identity), true) = (cluster, &identity, errors.is_empty()) {
        match distribution.set_up(cluster, identity, &settings, first_server.unwrap_or(&settings)) {
            Ok(made) => setup = made,
            Err(error) => errors.push(error),
        }
    }
    for error in errors {
        reader.problems.error(settings_item.near(&error.key).at, error.message, error.hint);
    }
    let destination = destination?;
    Some(Node {
        identity: identity?,
        host: destination.key(),
        reach: Reach { destination, credentials },
        zone: zone.map(Zone::new),
        protect: spec.protect.unwrap_or(false),
        skip: spec.skip.unwrap_or(false),
        labels,
        taints,
        settings,
        setup,
    })
}

/// Where the node is looked for, if that much of it is valid.
pub fn host_key(item: &Item) -> Option<HostKey> {
    let mut destination: Destination = item.get("host")?.text()?.trim().parse().ok()?;
    if let Some(Value::Integer(port)) = item.get("ssh").and_then(|ssh| ssh.get("port")).map(|port| &port.value) {
        destination.port = destination.port.or(u16::try_from(*port).ok());
    }
    Some(destination.key())
}

fn destination(
    item: &Item,
    host: Option<String>,
    ssh: spec::Ssh,
    cluster: Option<&Cluster>,
    reader: &mut Reader<'_>,
) -> Option<Destination> {
    let user = reader.optional(item.near("ssh"), "user", ssh.user, str::parse);
    let port = reader.optional(item.near("ssh"), "port", ssh.port.map(|port| port.to_string()), |text| {
        text.parse().ok().filter(|port| *port != 0).ok_or("write a number from 1 to 65535")
    });
    let written: Destination = reader.optional(item, "host", host, str::parse)?;
    if let (Some(cluster), Ok(address)) = (cluster, written.host.as_str().parse::<IpAddr>()) {
        for (key, network) in [("pod_cidr", cluster.network.pod_cidr), ("service_cidr", cluster.network.service_cidr)] {
            if network.contains(&address) {
                let message = format!("host {address} overlaps `{key}` {network}");
                reader.problems.error(item.near("host").at, message, format!("choose another `{key}` under [network]"));
            }
        }
    }
    Some(Destination { host: written.host, user: written.user.or(user), port: written.port.or(port) })
}

pub fn credentials(ssh: Option<&Item>, reader: &mut Reader<'_>) -> Credentials {
    let Some(item) = ssh else { return Credentials::default() };
    let spec: spec::Ssh = item.read();
    Credentials {
        key: reader.path(item, "key", spec.key),
        config: reader.path(item, "config", spec.config),
        known_hosts: reader.path(item, "known_hosts", spec.known_hosts),
        accept_new_host_keys: spec.accept_new_host_keys.unwrap_or(false),
        passphrase: spec.passphrase.and_then(|secret| reader.secret(item.near("passphrase"), secret)),
        sudo_password: spec.sudo_password.and_then(|secret| reader.secret(item.near("sudo_password"), secret)),
    }
}

fn labels(
    item: &Item,
    written: BTreeMap<String, Scalar>,
    zone: Option<&str>,
    reader: &mut Reader<'_>,
) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    for (key, value) in written {
        let text = match value {
            Scalar::Text(text) => text,
            Scalar::Integer(number) => number.to_string(),
            Scalar::Boolean(flag) => flag.to_string(),
        };
        let at = item.near(&key);
        let value = reader.parse(at, "label value", &text, labels::value);
        labels.extend(reader.parse(at, "label", &key, labels::key).zip(value));
    }
    if let Some(zone) = zone
        && labels.insert(ZONE_LABEL.to_owned(), zone.to_owned()).is_some_and(|written| written != zone)
    {
        reader.problems.error(item.near(ZONE_LABEL).at, "this label contradicts `zone`", "remove it: `zone` sets it");
    }
    labels
}

fn taints(item: &Item, written: Option<Vec<String>>, reader: &mut Reader<'_>) -> BTreeSet<Taint> {
    let taints: BTreeSet<Taint> = reader.each(item, "taints", written, labels::taint);
    let mut seen = BTreeSet::new();
    for taint in taints.iter().filter(|taint| !seen.insert((&taint.key, taint.effect))) {
        let message = format!("two taints have the key `{}` and the same effect", taint.key);
        reader.problems.error(item.near("taints").at, message, "keep one of them");
    }
    taints
}

fn settings(item: &Item, written: BTreeMap<String, spec::Setting>, reader: &mut Reader<'_>) -> Settings {
    let mut settings = Settings::new();
    for (key, value) in written {
        let at = item.near(&key);
        let setting = match value {
            spec::Setting::Text(text) => Some(Setting::Text(text)),
            spec::Setting::Integer(number) => Some(Setting::Integer(number)),
            spec::Setting::Boolean(flag) => Some(Setting::Boolean(flag)),
            spec::Setting::Secret(secret) => reader.secret(at, secret).map(Setting::Secret),
            spec::Setting::List(entries) => {
                let entries = entries.into_iter().zip(at.elements()).filter_map(|(entry, at)| match entry {
                    Entry::Text(text) => Some(Setting::Text(text)),
                    Entry::Secret(secret) => reader.secret(at, secret).map(Setting::Secret),
                });
                Some(Setting::List(entries.collect()))
            }
        };
        settings.extend(setting.map(|setting| (key, setting)));
    }
    settings
}
