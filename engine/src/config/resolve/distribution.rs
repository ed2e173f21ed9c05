//! Which distribution the file names, and the keys that it does not take.

use super::reader::Reader;
use crate::config::distribution::{Distributions, SupportedKeys};
use crate::config::load::shape;
use crate::config::load::tree::{Item, Value};
use crate::types::names::DistributionKind;
use crate::types::version::Version;

pub fn kind(root: &Item, reader: &mut Reader<'_>) -> DistributionKind {
    let item = root.near("cluster");
    let written = item.get("distribution").and_then(Item::text).map(str::to_owned);
    let chosen = reader.choice(item, "distribution", written, DistributionKind::ALL.map(DistributionKind::key));
    DistributionKind::ALL.into_iter().find(|kind| Some(kind.key()) == chosen).unwrap_or_default()
}

pub fn parse_version(kind: DistributionKind, text: &str) -> Result<Version, &'static str> {
    let is_k3s = kind == DistributionKind::K3s;
    text.parse::<Version>().ok().filter(|version| version.is_of_k3s() == is_k3s).ok_or(match is_k3s {
        true => "name one exact release, such as \"v1.34.3+k3s1\"",
        false => "name one exact release of Kubernetes, such as \"v1.34.3\"",
    })
}

/// The keys of the file's distribution, and those of the others for a hint.
pub struct KeyCheck {
    own: &'static SupportedKeys,
    all: Vec<(DistributionKind, &'static SupportedKeys)>,
}

type List = fn(&SupportedKeys) -> &'static [&'static str];

/// What every distribution takes, since the engine itself acts on it.
const FILE_KEYS: [&str; 10] = [
    "include",
    "cluster.name",
    "cluster.distribution",
    "cluster.version",
    "rollout",
    "defaults",
    "nodes",
    "pools",
    "stacks",
    "charts",
];
const NODE_KEYS: [&str; 12] = [
    "role",
    "host",
    "provider",
    "was",
    "node_name",
    "version",
    "zone",
    "protect",
    "skip",
    "labels",
    "annotations",
    "taints",
];

impl KeyCheck {
    pub fn new(kind: DistributionKind, distributions: &Distributions<'_>) -> Self {
        let keys = |kind| distributions(kind).supported_keys();
        KeyCheck { own: keys(kind), all: DistributionKind::ALL.map(|kind| (kind, keys(kind))).into() }
    }

    pub fn check_file(&self, root: &Item, reader: &mut Reader<'_>) {
        let supported = [&FILE_KEYS, self.own.file].concat();
        for (key, item) in root.entries().filter(|(key, _)| !supported.contains(&key.as_str())) {
            if !supported.iter().any(|path| path.split('.').next() == Some(key)) {
                self.refuse(key, item, |keys| keys.file, reader);
                continue;
            }
            for (path, item) in item.entries().map(|(inner, item)| (format!("{key}.{inner}"), item)) {
                if !supported.contains(&path.as_str()) {
                    self.refuse(&path, item, |keys| keys.file, reader);
                }
            }
        }
    }

    pub fn check_node(&self, node: &Item, reader: &mut Reader<'_>) {
        for (key, item) in node.entries() {
            let is_supported = NODE_KEYS.contains(&key.as_str()) || self.own.node.contains(&key.as_str());
            if !is_supported && shape::node_keys().any(|known| known == key) {
                self.refuse(key, item, |keys| keys.node, reader);
            }
        }
    }

    fn refuse(&self, path: &str, item: &Item, list: List, reader: &mut Reader<'_>) {
        if matches!(item.value, Value::Rejected) {
            return;
        }
        let covers = |known: &&str| *known == path || path.split('.').next() == Some(known);
        let others: Vec<_> =
            self.all.iter().filter(|(_, keys)| list(keys).iter().any(covers)).map(|(kind, _)| *kind).collect();
        let switch = others.first().map(|kind| format!(", or set `distribution = \"{}\"` under [cluster]", kind.key()));
        let hint = (self.own.hint)(path).map_or(format!("remove it{}", switch.unwrap_or_default()), str::to_owned);
        let names: Vec<_> = others.iter().map(ToString::to_string).collect();
        reader.problems.error(item.at, format!("`{path}` is only for {}", names.join(" and ")), hint);
    }
}
