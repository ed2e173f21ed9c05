//! One node's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::distribution::{KeyCheck, parse_version};
use super::labels;
use super::machine::{self, Fleet};
use super::reader::Reader;
use super::roster::Declared;
use crate::config::cluster::Cluster;
use crate::config::distribution::{Distribution, SettingError};
use crate::config::load::tree::{Item, Value};
use crate::config::node::{Naming, Node, Pool, RenderedConfig, Setting, Settings, ZONE_LABEL};
use crate::config::schema::{self, Element, Scalar};
use crate::types::connection::{Connection, Credentials, Place};
use crate::types::destination::Destination;
use crate::types::machine::{Instance, Site};
use crate::types::names::{
    DistributionKind, HostKey, Identity, KubeName, NodeName, ProviderName, Role, ServerPart, Zone,
};
use crate::types::requirement::HostRequirement;
use crate::types::taint::Taint;

/// What every node is resolved against.
pub struct Context<'a> {
    pub kind: DistributionKind,
    pub keys: KeyCheck,
    pub cluster: Option<&'a Cluster>,
    pub fleet: Fleet<'a>,
    pub distribution: &'a dyn Distribution,
}

pub fn node(
    declared: &Declared,
    context: &Context<'_>,
    first_server: Option<&Settings>,
    reader: &mut Reader<'_>,
) -> Option<Node> {
    let item = &declared.item;
    let spec: schema::Node = reader.typed(item);
    let owner = format!("node {}", declared.name);
    reader.require(item, &owner, "role", "agent");
    let name: Option<NodeName> = reader.parse(item, "node name", &declared.name, str::parse);
    let kube_name: Option<KubeName> = reader.optional(item, "node_name", spec.node_name, KubeName::normalised);
    let was: Option<NodeName> = reader.optional(item, "was", spec.was, str::parse);
    let role = reader.optional(item, "role", spec.role, str::parse);
    let only = reader.optional(item, "only", spec.only, |text| match role {
        Some(Role::Agent) => Err("remove it: it is for servers"),
        Some(Role::Server) | None => text.parse::<ServerPart>(),
    });
    reader.optional(item, "provider", spec.provider, |text| text.to_lowercase().parse::<ProviderName>());
    let newest = context.cluster.map(|cluster| cluster.version);
    let version = reader.optional(item, "version", spec.version, |text| match parse_version(context.kind, text) {
        Ok(version) if newest.is_some_and(|newest| version > newest) => {
            Err("a node can only be held back; raise `version` under [cluster], and hold back the others")
        }
        parsed => parsed,
    });
    let provider = machine::provider_of(item);
    if provider.is_none() && declared.count.is_none() {
        reader.require(item, &owner, "host", "192.0.2.11");
    }
    if provider.is_some() && was.is_some() {
        reader.problems.error(
            item.near("was").at,
            "a node cannot be renamed if a provider makes its machine, which is named after it",
            "keep the name; or remove `was`, which replaces the node and its machine",
        );
    }
    let destination = destination(item, spec.host, spec.ssh.unwrap_or_default(), context.cluster, reader);
    let credentials = credentials(item.get("ssh"), reader);
    let zone = reader.optional(item, "zone", spec.zone, labels::value).filter(|zone| !zone.is_empty());
    let labels = labels(item.near("labels"), spec.labels.unwrap_or_default(), zone.as_deref(), reader);
    let annotations = spec.annotations.into_iter().flatten().filter_map(|(key, value)| {
        Some((reader.parse(item.near("annotations").near(&key), "annotation", &key, labels::key)?, value.into_text()))
    });
    let annotations = annotations.collect();
    let taints = taints(item, spec.taints, reader);
    let naming = match reader.choice(item, "name_from", spec.name_from, ["key", "hostname", "fqdn"]) {
        _ if kube_name.is_some() || provider.is_some() => Naming::AsWritten,
        Some("hostname") => Naming::Hostname,
        Some("fqdn") => Naming::Fqdn,
        _ => Naming::AsWritten,
    };
    let addressing = super::address::addressing(item, spec.address, spec.interface, context.cluster, reader);
    let bind_address = super::address::bind_address(item, spec.bind_address, role, context.cluster, reader);
    let data_dir = reader.optional(item, "data_dir", spec.data_dir, super::host::data_dir);
    let tuning = super::tuning::tuning(item, spec.tuning, role, reader);
    let (mut needs, tailnet_key) = super::host::needs(item, spec.system, reader);
    if let Some(cluster) = context.cluster.filter(|_| role == Some(Role::Server) && only != Some(ServerPart::Etcd)) {
        needs.extend(context.distribution.needs_of_api_server(cluster));
    }
    if needs.contains(&HostRequirement::Tailnet)
        && context.cluster.is_some_and(|cluster| cluster.network.pod_cidrs.iter().any(|cidr| cidr.addr().is_ipv6()))
    {
        let message = "IPv6 pods do not fit a tailnet: an overlay leaves them less than the 1280 bytes a packet needs";
        reader.problems.error(item.near("tailscale").at, message, "use an IPv4 `pod_cidr`, or leave out `tailscale`");
    }
    if needs.contains(&HostRequirement::Tailnet) && addressing.is_some() {
        reader.problems.error(
            item.near("tailscale").at,
            "the tailnet decides this node's address",
            "remove `address` and `interface`",
        );
    }
    context.fleet.check_tables(declared, reader);
    let machine_spec = provider.as_ref().map(|provider| {
        context.fleet.machine_spec(provider, declared, needs.contains(&HostRequirement::Tailnet), reader)
    });
    context.keys.check_node(item, reader);
    let talos = super::talos::node(item, spec.talos, reader);
    let settings_item = item.near("k3s");
    let settings = settings(settings_item, spec.k3s.unwrap_or_default(), reader);
    let mut report =
        |error: SettingError| reader.problems.error(settings_item.near(&error.key).at, error.message, error.hint);
    let is_sound =
        context.distribution.check(role, version.or(newest), &settings).into_iter().map(&mut report).count() == 0;

    let (name, role) = name.zip(role)?;
    let place = match provider {
        Some(provider) => {
            let name = context.cluster.map_or(name.to_string(), |cluster| cluster.machine_name(&name));
            Place::Provided(Instance { site: Site { provider, host: destination }, name })
        }
        None if declared.count.is_some() => {
            reader.problems.error(
                item.near("count").at,
                "`count` needs a provider that makes machines",
                "set `provider`, or list `hosts`",
            );
            return None;
        }
        None => Place::Native(destination?),
    };
    let mut node = Node {
        identity: Identity { kube_name: kube_name.unwrap_or(was.as_ref().unwrap_or(&name).into()), name, role, only },
        was,
        host: place.key(),
        connection: Connection { place, credentials },
        version: version.or(newest)?,
        zone: zone.map(Zone::new),
        protect: spec.protect.unwrap_or(false),
        skip: spec.skip.unwrap_or(false),
        labels,
        annotations,
        taints,
        naming,
        attachment: addressing.as_ref().and_then(|addressing| addressing.explicit()),
        addressing,
        bind_address,
        data_dir,
        tuning,
        machine_spec,
        needs,
        tailnet_key,
        settings,
        talos,
        rendered: RenderedConfig::default(),
        render_error: None,
    };
    machine::take_zone(&mut node);
    if let Some(cluster) = context.cluster.filter(|_| is_sound) {
        node.rendered = context
            .distribution
            .render(cluster, &node, first_server.unwrap_or(&node.settings))
            .map_err(report)
            .unwrap_or_default();
    }
    if let Some(conflict) = node.rendered.system.as_ref().and_then(|system| system.disk_conflict.as_ref()) {
        let message = format!("{} cannot be installed: {conflict}", node.identity.name);
        reader.problems.warning(item.near("talos").near("patches").at, message, "name the disk in `talos.disk` alone");
    }
    Some(node)
}

/// `template` is what each member is like, but for its name and zone.
pub fn pool(template: Node, declared: &Declared, reader: &mut Reader<'_>) -> Pool {
    let (item, count) = (&declared.item, declared.count.unwrap_or(0));
    let spec: schema::Pool = reader.typed(item);
    let zones: Vec<String> = reader.each(item, "zones", spec.zones, labels::value);
    reader.parse::<NodeName, _>(item, "node name", &format!("{}-{}", declared.name, count.max(10_000)), str::parse);
    if let Some(name) = item.get("node_name") {
        reader.problems.error(name.at, "the members of this pool cannot share a `node_name`", "remove it");
    }
    let pool = Pool {
        name: template.identity.name.to_string(),
        count,
        zones: zones.into_iter().map(Zone::new).collect(),
        without: Default::default(),
        template,
    };
    let without = reader.each(item, "without", spec.without, |text| {
        let name = text.parse::<NodeName>().ok();
        name.filter(|name| pool.number_in(name.as_str()).is_some_and(|number| number > 0))
            .ok_or(format!("name a member of this pool, such as \"{}-2\"", pool.name))
    });
    Pool { without, ..pool }
}

/// Where the node is looked for, if that much of it is valid.
pub fn host_key(item: &Item) -> Option<HostKey> {
    let mut destination: Destination =
        item.get("host").filter(|_| machine::provider_of(item).is_none())?.text()?.trim().parse().ok()?;
    if let Some(Value::Integer(port)) = item.get("ssh").and_then(|ssh| ssh.get("port")).map(|port| &port.value) {
        destination.port = destination.port.or(u16::try_from(*port).ok());
    }
    Some(destination.key())
}

fn destination(
    item: &Item,
    host: Option<String>,
    ssh: schema::Ssh,
    cluster: Option<&Cluster>,
    reader: &mut Reader<'_>,
) -> Option<Destination> {
    let user = reader.optional(item.near("ssh"), "user", ssh.user, str::parse);
    let port = reader.optional(item.near("ssh"), "port", ssh.port.map(|port| port.to_string()), |text| {
        text.parse().ok().filter(|port| *port != 0).ok_or("write a number from 1 to 65535")
    });
    let written: Destination = reader.optional(item, "host", host, str::parse)?;
    if let (Some(cluster), Ok(address)) = (cluster, written.host.as_str().parse::<IpAddr>()) {
        for (key, network) in cluster.network.internal() {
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
    let spec: schema::Ssh = reader.typed(item);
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
        let text = value.into_text();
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

fn settings(item: &Item, written: BTreeMap<String, schema::Setting>, reader: &mut Reader<'_>) -> Settings {
    let mut settings = Settings::new();
    for (key, value) in written {
        let at = item.near(&key);
        let setting = match value {
            schema::Setting::Text(text) => Some(Setting::Text(text.trim().into())),
            schema::Setting::Integer(number) => Some(Setting::Integer(number)),
            schema::Setting::Boolean(flag) => Some(Setting::Boolean(flag)),
            schema::Setting::Secret(secret) => reader.secret(at, secret).map(Setting::Secret),
            schema::Setting::List(entries) => {
                let entries = entries.into_iter().zip(at.elements()).filter_map(|(entry, at)| match entry {
                    Element::Text(text) => Some(Setting::Text(text.trim().into())),
                    Element::Secret(secret) => reader.secret(at, secret).map(Setting::Secret),
                });
                Some(Setting::List(entries.collect()))
            }
        };
        settings.extend(setting.map(|setting| (key, setting)));
    }
    settings
}
