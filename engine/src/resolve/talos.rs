//! The keys that only one of the distributions has.

use super::cluster::table;
use super::reader::Reader;
use crate::spec::{self, Document, tree::Item};
use crate::stacks::manifest;
use crate::talos::{Management, Patch, Talos, TalosNode};
use crate::version::Version;

const IN_A_PATCH: &str = "remove it; what Talos offers in its place goes in `talos.patches`";
const K3S_KEYS: [(&str, &str); 12] = [
    ("cluster.disable", IN_A_PATCH),
    ("cluster.token", "remove it; to bring your own secrets, set `secrets` under [talos]"),
    ("cluster.imported", "remove it"),
    ("network.cilium_version", "remove it"),
    ("network.node_cidrs", IN_A_PATCH),
    ("network.api_sources", IN_A_PATCH),
    ("api.secrets_encryption", "remove it: Talos always encrypts Secrets"),
    ("snapshots", "remove it, and run `clusterplan snapshot save` on a schedule"),
    ("artifacts", "remove it; `talos.installer` and `metal3.image` say where Talos comes from"),
    ("registries", IN_A_PATCH),
    ("charts", "Talos has no Helm controller; put the output of `helm template` in a stack"),
    ("remediation", "remove it, and use `apply --replace`"),
];
const K3S_NODE_KEYS: &str =
    "k3s ssh packages longhorn keep_awake selinux kernel_modules sysctls runtime tailscale files interface name_from";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    K3s,
    Talos,
}

impl Flavour {
    pub(super) fn of(root: &Item, reader: &mut Reader<'_>) -> Self {
        let item = root.near("cluster");
        let written = item.get("distribution").and_then(Item::text).map(str::to_owned);
        let flavour = match reader.choice(item, "distribution", written, ["k3s", "talos"]) {
            Some("talos") => Flavour::Talos,
            _ => Flavour::K3s,
        };
        match flavour {
            Flavour::K3s => flavour.refuse(root, [("talos", ""), ("management", "")], reader),
            Flavour::Talos => flavour.refuse(root, K3S_KEYS, reader),
        }
        flavour
    }

    pub(super) fn check_node(self, item: &Item, reader: &mut Reader<'_>) {
        let keys = if self == Flavour::Talos { K3S_NODE_KEYS } else { "talos" };
        self.refuse(item, keys.split(' ').map(|key| (key, IN_A_PATCH)), reader);
    }

    fn refuse<'a>(self, table: &Item, keys: impl IntoIterator<Item = (&'a str, &'a str)>, reader: &mut Reader<'_>) {
        for (path, hint) in keys {
            let Some(item) = path.split('.').try_fold(table, Item::get) else { continue };
            let (other, hint) = match self {
                Flavour::K3s => ("Talos", "remove it, or set `distribution = \"talos\"` under [cluster]"),
                Flavour::Talos => ("K3s", hint),
            };
            reader.problems.error(item.at, format!("`{path}` is only for {other}"), hint);
        }
    }

    pub(super) fn version(self, text: &str) -> Result<Version, &'static str> {
        let version = text.parse::<Version>().ok().filter(|it| it.is_of_k3s() == (self == Flavour::K3s));
        version.ok_or(match self {
            Flavour::K3s => "name one exact release, such as \"v1.34.3+k3s1\"",
            Flavour::Talos => "name one exact release of Kubernetes, such as \"v1.34.3\"",
        })
    }
}

pub fn talos(root: &Item, reader: &mut Reader<'_>) -> Option<Talos> {
    let item = table(root, "talos");
    let spec: spec::Talos = reader.typed(&item);
    reader.require(&item, "[talos]", "version", "v1.12.6");
    reader.require(root.near("cluster"), "a Talos cluster", "endpoint", "k8s.example.com");
    if item.get("secrets").is_none() && root.get("management").is_none() {
        let hint = "set `secrets` under [talos] to the output of `talosctl gen secrets`, or add a [management] cluster";
        reader.problems.error(item.at, "the secrets bundle has nowhere to live", hint);
    }
    let secrets = spec.secrets.and_then(|secret| reader.secret(item.near("secrets"), secret));
    let timeout = reader.optional(&item, "timeout", spec.timeout, super::duration);
    let version = reader.optional(&item, "version", spec.version, |text| {
        let version = text.parse::<Version>().ok().filter(|it| !it.is_of_k3s() && !it.is_before(1, 12, 0));
        version.ok_or("name one exact release from v1.12.0 on, such as \"v1.12.6\"")
    })?;
    Some(Talos { version, secrets, timeout: timeout.unwrap_or(std::time::Duration::from_secs(1800)) })
}

pub fn management(root: &Item, reader: &mut Reader<'_>) -> Option<Management> {
    let item = root.get("management")?;
    let spec: spec::Management = reader.typed(&item);
    reader.require(item, "[management]", "kubeconfig", "~/.kube/management");
    reader.require(item, "[management]", "namespace", "metal3");
    let namespace = reader.optional(item, "namespace", spec.namespace, super::stacks::namespace);
    let kubeconfig = reader.path(item, "kubeconfig", spec.kubeconfig)?;
    Some(Management { kubeconfig, context: spec.context.map(|it| it.trim().to_owned()), namespace: namespace? })
}

pub fn node(node: &Item, spec: Option<spec::TalosNode>, reader: &mut Reader<'_>) -> TalosNode {
    let (item, spec) = (node.near("talos"), spec.unwrap_or_default());
    let written = item.near("patches").elements().iter().zip(spec.patches.into_iter().flatten());
    TalosNode {
        patches: written.filter_map(|(item, written)| patch(item, written, reader)).collect(),
        config: spec.config.and_then(|secret| reader.secret(item.near("config"), secret)),
        disk: reader.optional(item, "disk", spec.disk, |text| {
            text.starts_with("/dev/").then(|| text.to_owned()).ok_or("name a device, such as \"/dev/nvme0n1\"")
        }),
        installer: reader.optional(item, "installer", spec.installer, |text| {
            let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c));
            let lacks_tag = text.rsplit_once('/').is_some_and(|(_, name)| !name.is_empty() && !name.contains(':'));
            (is_plain && lacks_tag).then(|| text.to_owned()).ok_or("name an image without its tag, which is `version`")
        }),
    }
}

fn patch(item: &Item, written: Document, reader: &mut Reader<'_>) -> Option<Patch> {
    let text = match written {
        Document::File(path) => reader.file(item, "", Some(path))?,
        Document::Table(table) => serde_json::Value::from(table).to_string().into(),
    };
    let documents = manifest::documents(&text).and_then(|all| match all.iter().all(|it| it.is_object()) {
        true => Ok(all),
        false => Err("it is not a map; Talos 1.12 takes no JSON patches".into()),
    });
    let hint = "write a strategic merge patch, as `talosctl machineconfig patch` takes it";
    let documents =
        documents.map_err(|cause| reader.problems.error(item.at, format!("this is no patch: {cause}"), hint));
    documents.ok().filter(|all| !all.is_empty()).map(|documents| Patch { text, documents })
}
