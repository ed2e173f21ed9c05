//! Which of the manifests that Talos puts into a cluster a change concerns. Talos creates their objects, and never updates one.

use std::collections::{BTreeMap, BTreeSet};

use clusterplan_engine::types::document::{Diff, DiffLine, LineChange};
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::version::Version;
use clusterplan_engine::types::words::printable;
use serde_json::{Value, json};

use super::machine_config::{MachineConfig, short_digest};
use super::schema;
use super::state::Running;

const FLANNEL: &str = "05-flannel";
const KUBE_PROXY: &str = "10-kube-proxy";
const CORE_DNS: &str = "11-core-dns";
/// The user's own follow it, by their names or URLs.
const USERS: &str = "99-";
const DOWNLOADED: &str = "99-url:";

/// Talos's id for a manifest, without a URL. That may hold a token, and the marker is on the Node for all to read.
pub fn public_id(id: &str) -> String {
    if id.contains("://") { format!("{DOWNLOADED}{}", short_digest(id)) } else { id.into() }
}

/// What each manifest is made from, by its [`public_id`].
pub fn inputs(config: &MachineConfig) -> BTreeMap<String, Value> {
    if config.role() == Role::Agent {
        return BTreeMap::new();
    }
    let flannel = json!([config.at("/cluster/network/cni"), config.of_kind(schema::FLANNEL_KIND).next()]);
    let own = [
        (FLANNEL, config.cni() == "flannel", flannel),
        (KUBE_PROXY, !config.is_off("proxy"), config.at("/cluster/proxy").clone()),
        (CORE_DNS, !config.is_off("coreDNS"), config.at("/cluster/coreDNS").clone()),
    ];
    let own = own.into_iter().filter(|(_, is_on, _)| *is_on).map(|(id, _, input)| (id.to_owned(), input));
    let list = |path| config.at(path).as_array().into_iter().flatten();
    let inline = list("/cluster/inlineManifests").map(|manifest| (&manifest["name"], &manifest["contents"]));
    let inline =
        inline.chain(config.of_kind("KubeInlineManifestConfig").map(|inline| (&inline["name"], &inline["manifest"])));
    let users = inline.chain(list("/cluster/extraManifests").map(|url| (url, url)));
    let users =
        users.filter_map(|(name, input)| Some((public_id(&format!("{USERS}{}", name.as_str()?)), input.clone())));
    own.chain(users).collect()
}

/// The manifests to apply again once the node runs `wanted` on this release. The user's own roll only with an edit,
/// since they often start what another tool then takes over.
pub fn concerned(running: &Running, wanted: &MachineConfig, talos: Version) -> BTreeSet<String> {
    let is_upgrade = running.version != talos || running.config.kubernetes_version() != wanted.kubernetes_version();
    let former = inputs(&running.config);
    let changed = inputs(wanted)
        .into_iter()
        .filter(|(id, input)| former.get(id) != Some(input) || (is_upgrade && !id.starts_with(USERS)));
    changed.map(|(id, _)| id).collect()
}

fn title(id: &str) -> String {
    match (id, id.strip_prefix(USERS)) {
        (FLANNEL, _) => "Flannel".into(),
        (KUBE_PROXY, _) => "kube-proxy".into(),
        _ if id.starts_with(DOWNLOADED) => "one of `extraManifests`".into(),
        (_, Some(name)) => printable(&format!("the inline manifest {name}")),
        (_, None) => "CoreDNS".into(),
    }
}

/// What the plan says of the manifests.
pub fn forecast(running: &Running, wanted: &MachineConfig, talos: Version) -> Option<Diff> {
    let (rolled, kept) = (concerned(running, wanted, talos), inputs(wanted));
    let rolled =
        rolled.iter().map(|id| (LineChange::Added, format!("{} is applied, over any edit by hand", title(id))));
    let dropped = inputs(&running.config).into_keys().filter(|id| !kept.contains_key(id));
    let dropped =
        dropped.map(|id| (LineChange::Removed, format!("{}; its objects stay until you delete them", title(&id))));
    let lines: Vec<_> = rolled.chain(dropped).map(|(change, text)| DiffLine { change, text }).collect();
    (!lines.is_empty()).then(|| Diff { file: "add-ons (after the last server)".into(), lines })
}
