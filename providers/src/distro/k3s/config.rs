//! Writes `config.yaml`.
//!
//! The YAML is written here and not by a library, because its bytes are a stored format: if they
//! changed with a dependency, every node would restart.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use clusterplan_engine::config::{Cluster, Cni, Node, Setting, SettingError, Snapshots};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{Role, ServerPart};
use clusterplan_engine::types::requirement::{HostRequirement, Software};
use clusterplan_engine::types::secret::FingerprintKey;

use super::keys::{self, Type};
use super::layout;
use super::settings::entries_of;
use crate::linux::Edition;
use crate::local::Secrets;

pub const HEADER: &str = "# Written by clusterplan. The next apply undoes edits.";

pub fn render(cluster: &Cluster, node: &Node, secrets: &Secrets, edition: Edition) -> Result<String, SettingError> {
    let owned = owned_settings(cluster, node);
    let mut settings = super::arguments::settings_with_arguments(cluster, node)?;
    for (key, setting) in retention_in_s3(cluster, node).into_iter().filter(|_| edition == Edition::Present) {
        settings.entry(key.into()).or_insert(setting);
    }
    let mut all: BTreeMap<&str, &Setting> = settings.iter().map(|(key, setting)| (key.as_str(), setting)).collect();
    for (key, setting) in &owned {
        if all.insert(key, setting).is_some_and(|given| given != setting) {
            let message = format!("`k3s.{key}` contradicts what another key of the cluster or the node implies");
            return Err(SettingError { key: key.to_string(), message, hint: "remove it".into() });
        }
    }
    let mut text = format!("{HEADER}\n");
    for (key, setting) in all {
        let mut entries: Vec<&Setting> = entries_of(setting).iter().collect();
        if key.ends_with("-arg") {
            // Only the order within one flag means anything.
            entries.sort_by_key(|entry| super::arguments::flag_in(entry));
        }
        let values = entries
            .iter()
            .map(|entry| scalar(entry, secrets))
            .collect::<Result<Vec<_>, _>>()
            .map_err(|cause| SettingError::lacking_secret(key, &format!("the secret for `k3s.{key}`"), &cause))?;
        text += &entry(key, &values);
    }
    Ok(text)
}

/// `values` are already YAML.
fn entry(key: &str, values: &[String]) -> String {
    match values {
        [] => String::new(),
        [value] if keys::known(key).is_some_and(|key| key.kind != Type::List) => format!("{key}: {value}\n"),
        values => values.iter().fold(format!("{key}:\n"), |text, value| format!("{text}  - {value}\n")),
    }
}

fn owned_settings(cluster: &Cluster, node: &Node) -> Vec<(&'static str, Setting)> {
    let text = |value: &dyn ToString| Setting::Text(value.to_string());
    let mut owned = vec![("node-name", text(&node.identity.kube_name)), ("token-file", text(&layout::TOKEN))];
    owned.extend(node.attachment.as_ref().map(|attachment| {
        ("node-ip", Setting::List(attachment.addresses.iter().map(|address| text(address)).collect()))
    }));
    owned.extend(node.interface().map(|interface| ("flannel-iface", text(&interface))));
    owned.extend(
        node.needs.contains(&HostRequirement::Software(Software::Docker)).then_some(("docker", Setting::Boolean(true))),
    );
    owned.extend(node.data_dir.as_ref().map(|folder| ("data-dir", text(folder))));
    let networks = |networks: &[ipnet::IpNet]| Setting::List(networks.iter().map(|network| text(network)).collect());
    if node.identity.role == Role::Server {
        let mut names: BTreeSet<&str> = cluster.tls_sans.iter().map(String::as_str).collect();
        names.extend(cluster.endpoint.as_ref().map(|endpoint| endpoint.host.as_str()));
        owned.extend([
            ("agent-token-file", text(&layout::AGENT_TOKEN)),
            ("cluster-cidr", networks(&cluster.network.pod_cidrs)),
            ("service-cidr", networks(&cluster.network.service_cidrs)),
            ("disable", Setting::List(cluster.disable.iter().map(|name| text(name)).collect())),
            ("tls-san", Setting::List(names.iter().map(|name| text(name)).collect())),
        ]);
        owned.extend(cluster.api.secrets_encryption.then_some(("secrets-encryption", Setting::Boolean(true))));
        owned.extend(cluster.api_port.map(|port| ("https-listen-port", Setting::Integer(port.into()))));
        owned.extend(node.bind_address.map(|address| ("bind-address", text(&address))));
        owned.extend(node.identity.only.into_iter().flat_map(switches_of).map(|key| (*key, Setting::Boolean(true))));
        owned.extend(snapshot_settings(&cluster.snapshots).into_iter().filter(|_| node.identity.runs_etcd()));
        if cluster.network.cni != Cni::Flannel {
            owned.extend([("flannel-backend", text(&"none")), ("disable-network-policy", Setting::Boolean(true))]);
        }
    }
    owned
}

/// The switches that leave a server only this part.
pub fn switches_of(part: ServerPart) -> &'static [&'static str] {
    match part {
        ServerPart::Etcd => &["disable-apiserver", "disable-controller-manager", "disable-scheduler"],
        ServerPart::ControlPlane => &["disable-etcd"],
    }
}

fn snapshot_settings(snapshots: &Snapshots) -> Vec<(&'static str, Setting)> {
    let on = |key| (key, Setting::Boolean(true));
    let text = |key, value: Option<&str>| Some((key, Setting::Text(value?.to_owned())));
    let mut settings = Vec::from_iter(match snapshots.schedule.as_deref() {
        Some("off") => Some(on("etcd-disable-snapshots")),
        schedule => text("etcd-snapshot-schedule-cron", schedule),
    });
    settings.extend(snapshots.retention.map(|count| ("etcd-snapshot-retention", Setting::Integer(count.into()))));
    if let Some(bucket) = &snapshots.s3 {
        let without_tls = bucket.endpoint.as_deref().and_then(|endpoint| endpoint.strip_prefix("http://"));
        settings.extend([Some(on("etcd-s3")), without_tls.map(|_| on("etcd-s3-insecure"))].into_iter().flatten());
        settings.extend(text("etcd-s3-endpoint", without_tls.or(bucket.endpoint.as_deref())));
        settings.extend(text("etcd-s3-bucket", Some(&bucket.name)));
        settings.extend(text("etcd-s3-region", bucket.region.as_deref()));
        settings.extend(text("etcd-s3-folder", bucket.folder.as_deref()));
        if let Some((access, secret)) = bucket.keys.clone() {
            settings.extend([
                ("etcd-s3-access-key", Setting::Secret(access)),
                ("etcd-s3-secret-key", Setting::Secret(secret)),
            ]);
        }
    }
    settings
}

/// In S3, K3s counts together all snapshots whose names begin alike, so each server's get a beginning of their own.
/// The node's name would not do: that of cp-1 also begins that of cp-10.
pub fn retention_in_s3(cluster: &Cluster, node: &Node) -> Vec<(&'static str, Setting)> {
    let snapshots = &cluster.snapshots;
    if !node.identity.runs_etcd() || snapshots.s3.is_none() || snapshots.schedule.as_deref() == Some("off") {
        return Vec::new();
    }
    let digest = FingerprintKey::new(b"").fingerprint(node.identity.name.as_str()).to_string();
    let name = ("etcd-snapshot-name", Setting::Text(format!("etcd-snapshot-{digest:.8}")));
    // Some releases keep five in S3 unless this says otherwise. Older ones skip the key.
    let count = snapshots.retention.map(|count| ("etcd-s3-retention", Setting::Integer(count.into())));
    std::iter::once(name).chain(count).filter(|(key, _)| !node.settings.contains_key(*key)).collect()
}

fn scalar(setting: &Setting, secrets: &Secrets) -> Result<String, Failure> {
    Ok(match setting {
        Setting::Text(text) => string(text),
        Setting::Integer(number) => number.to_string(),
        Setting::Boolean(flag) => flag.to_string(),
        // A line with a comment is masked when it is read back, whatever its key.
        Setting::Secret(secret) => format!("{} # secret", string(&secrets.reveal(secret)?)),
        Setting::List(_) => return Err("a list cannot hold a list".into()),
    })
}

/// Bare only where no version of YAML reads anything but this string.
fn string(text: &str) -> String {
    const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_bare = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._/=-".contains(c))
        && !KEYWORDS.contains(&text.to_lowercase().as_str());
    if is_bare {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            ' '..='~' => quoted.push(c),
            _ => _ = write!(quoted, "\\U{:08x}", u32::from(c)),
        }
    }
    quoted + "\""
}

/// The drop-in that founds a cluster or, given a URL, joins one. Taints are here so that they
/// hold from the moment that the node registers.
pub fn join_file(url: Option<&str>, taints: impl Iterator<Item = String>) -> String {
    let first = url.map_or("cluster-init: true\n".into(), |url| entry("server", &[string(url)]));
    first + &entry("node-taint", &taints.map(|taint| string(&taint)).collect::<Vec<_>>())
}

/// The drop-in of a node that has registered, and so needs no taints.
pub fn join_file_for(url: &str) -> String {
    join_file(Some(url), std::iter::empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_reads_back_unchanged(text in r"(\PC|[\x01-\x1f]|: | #|\*|\]|\$1|yes|No|0644|1e3|~){0,12}") {
            let parsed: serde_json::Value = serde_saphyr::from_str(&entry("log", &[string(&text)])).unwrap();
            prop_assert_eq!(parsed["log"].as_str(), Some(text.as_str()));
        }
    }
}
