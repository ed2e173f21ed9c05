//! What a snapshot holds at its last revision.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::ClusterId;
use clusterplan_engine::types::words;
use prost::Message;
use serde_json::Value;

use super::bolt::Bolt;
use crate::kubernetes::certificates::cluster_of;

const REGISTRY: &str = "/registry/";
const SECRETS: &str = "/registry/secrets/";
/// Kubernetes publishes the cluster's authorities in these ConfigMaps.
const AUTHORITIES: [&str; 2] = [
    "/registry/configmaps/kube-system/kube-root-ca.crt",
    "/registry/configmaps/kube-system/extension-apiserver-authentication",
];
/// Enough for `k8s:enc:PROVIDER:v1:KEY:`.
const SECRET_HEADER: usize = 256;

/// etcd's message of that name.
#[derive(Message)]
struct KeyValue {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
    #[prost(bytes, tag = 5)]
    value: Vec<u8>,
}

/// A ConfigMap in Kubernetes's envelope.
#[derive(Message)]
struct Stored {
    #[prost(message, tag = 2)]
    object: Option<ConfigMap>,
}

#[derive(Message)]
struct ConfigMap {
    #[prost(btree_map = "string, string", tag = 2)]
    data: BTreeMap<String, String>,
}

/// It has no `Debug`, so that it cannot reach a log.
pub struct Contents {
    pub revision: u64,
    /// Of Kubernetes's objects, only as much of the value is kept as is needed here.
    entries: BTreeMap<String, Vec<u8>>,
}

impl Contents {
    pub fn read(file: &File) -> Result<Self, Failure> {
        let mut contents = Contents { revision: 0, entries: BTreeMap::new() };
        let database = Bolt::open(file).map_err(Failure::new)?;
        database.each("key", |revision, message| contents.replay(revision, message)).map_err(Failure::new)?;
        Ok(contents)
    }

    /// `revision` is two numbers of eight bytes with `_` between them, and then `t` for a deletion.
    fn replay(&mut self, revision: &[u8], message: &[u8]) -> Option<()> {
        self.revision = u64::from_be_bytes(*revision.first_chunk()?);
        let KeyValue { key, value } = KeyValue::decode(message).ok()?;
        let key = String::from_utf8_lossy(&key).into_owned();
        let kept = match key.as_str() {
            key if key.starts_with(SECRETS) => value.len().min(SECRET_HEADER),
            key if key.starts_with(REGISTRY) && !AUTHORITIES.contains(&key) => 0,
            _ => value.len(),
        };
        match revision.get(17) {
            Some(b't') => self.entries.remove(&key),
            _ => self.entries.insert(key, value[..kept].to_vec()),
        };
        Some(())
    }

    /// For a key that is not Kubernetes's.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.entries.get(key).map(Vec::as_slice)
    }

    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        self.entries.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value.as_slice())))
    }

    /// By resource, as kubectl names it.
    pub fn object_counts(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for resource in self.under(REGISTRY).filter_map(|(key, _)| resource_of(key)) {
            *counts.entry(resource).or_default() += 1;
        }
        counts
    }

    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.under("/registry/minions/").map(|(name, _)| name)
    }

    /// Whether this is one of the cluster's authorities. `None` if the snapshot names none.
    pub fn trusts(&self, authority: &ClusterId) -> Option<bool> {
        let maps =
            AUTHORITIES.iter().filter_map(|key| Stored::decode(self.get(key)?.strip_prefix(b"k8s\0")?).ok()?.object);
        let bundles: Vec<_> = maps.flat_map(|map| map.data.into_values()).collect();
        let certificates = bundles.iter().flat_map(|bundle| bundle.split_inclusive("-----END CERTIFICATE-----"));
        certificates.filter_map(|pem| cluster_of(pem.trim_start())).map(|found| found == *authority).max()
    }

    /// Fails unless this EncryptionConfiguration names the key of each encrypted Secret.
    pub fn require_keys_in(&self, configuration: &Value) -> Result<(), Failure> {
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let mut known = BTreeSet::new();
        for provider in items(&configuration["resources"]).iter().flat_map(|resource| items(&resource["providers"])) {
            for (kind, settings) in provider.as_object().into_iter().flatten() {
                let keys = items(&settings["keys"]);
                known.extend(keys.iter().filter_map(|key| Some(format!("{kind}:v1:{}:", key["name"].as_str()?))));
            }
        }
        let is_unreadable = |(_, value): &(&str, &[u8])| {
            let sealed = value.strip_prefix(b"k8s:enc:").filter(|sealed| !sealed.starts_with(b"kms:"));
            sealed.is_some_and(|sealed| !known.iter().any(|header| sealed.starts_with(header.as_bytes())))
        };
        match words::list(self.under(SECRETS).filter(is_unreadable).map(|(name, _)| name), 3) {
            names if names.is_empty() => Ok(()),
            names => Err(Failure::new(format!("it lacks the key that encrypts the Secrets {names}"))),
        }
    }
}

/// `None` for the API server's own bookkeeping.
fn resource_of(key: &str) -> Option<String> {
    let mut parts = key.split('/');
    Some(match (parts.next()?, parts.next()?) {
        ("ranges" | "masterleases" | "peerserverleases", _) => return None,
        ("minions", _) => "nodes".into(),
        ("controllers", _) => "replicationcontrollers".into(),
        ("ingress", _) => "ingresses".into(),
        ("services", "endpoints") => "endpoints".into(),
        (group, resource) if group.contains('.') => format!("{resource}.{group}"),
        (resource, _) => resource.into(),
    })
}
