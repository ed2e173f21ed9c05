//! The tables of a Talos cluster.

use super::reader::Reader;
use crate::config::load::tree::Item;
use crate::config::schema::{self, Document};
use crate::config::talos::{Management, Patch, Talos, TalosNode};
use crate::types::stacks::manifest;
use crate::types::version::Version;

pub fn talos(root: &Item, reader: &mut Reader<'_>) -> Option<Talos> {
    let item = root.table_at("talos");
    let spec: schema::Talos = reader.typed(&item);
    reader.require(&item, "[talos]", "version", "v1.12.6");
    if root.near("cluster").get("vip").is_none() {
        reader.require(root.near("cluster"), "a Talos cluster without `vip`", "endpoint", "k8s.example.com");
    }
    if item.get("secrets").is_none() && root.get("management").is_none() {
        let hint = "set `secrets` under [talos] to the output of `talosctl gen secrets`, or add a [management] cluster";
        reader.problems.error(item.at, "the secrets bundle has nowhere to live", hint);
    }
    let secrets = spec.secrets.and_then(|secret| reader.secret(item.near("secrets"), secret));
    let timeout = reader.optional(&item, "timeout", spec.timeout, super::duration);
    let version = reader.optional(&item, "version", spec.version, |text| {
        let version =
            text.parse::<Version>().ok().filter(|version| !version.is_of_k3s() && !version.is_before(1, 12, 0));
        version.ok_or("name one exact release from v1.12.0 on, such as \"v1.12.6\"")
    })?;
    Some(Talos { version, secrets, timeout: timeout.unwrap_or(std::time::Duration::from_secs(1800)) })
}

pub fn management(root: &Item, reader: &mut Reader<'_>) -> Option<Management> {
    let item = root.get("management")?;
    let spec: schema::Management = reader.typed(item);
    reader.require(item, "[management]", "kubeconfig", "~/.kube/management");
    reader.require(item, "[management]", "namespace", "metal3");
    let namespace = reader.optional(item, "namespace", spec.namespace, super::values::namespace);
    let kubeconfig = reader.path(item, "kubeconfig", spec.kubeconfig)?;
    Some(Management {
        kubeconfig,
        context: spec.context.map(|context| context.trim().to_owned()),
        namespace: namespace?,
    })
}

pub fn node(node: &Item, spec: Option<schema::TalosNode>, reader: &mut Reader<'_>) -> TalosNode {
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
    let documents = manifest::documents(&text).and_then(|all| match all.iter().all(|document| document.is_object()) {
        true => Ok(all),
        false => Err("it is not a map; Talos 1.12 takes no JSON patches".into()),
    });
    let hint = "write a strategic merge patch, as `talosctl machineconfig patch` takes it";
    let documents =
        documents.map_err(|cause| reader.problems.error(item.at, format!("this is no patch: {cause}"), hint));
    documents.ok().filter(|all| !all.is_empty()).map(|documents| Patch { text, documents })
}
