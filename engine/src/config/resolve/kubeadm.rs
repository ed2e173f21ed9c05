//! The table `[kubeadm]`.

use serde_json::Value;

use super::reader::Reader;
use crate::config::load::tree::Item;
use crate::config::{Kubeadm, schema};
use crate::types::stacks::manifest;

const KINDS: [&str; 5] = [
    "ClusterConfiguration",
    "InitConfiguration",
    "JoinConfiguration",
    "UpgradeConfiguration",
    "KubeProxyConfiguration",
];

pub fn kubeadm(root: &Item, reader: &mut Reader<'_>) -> Kubeadm {
    let item = root.table_at("kubeadm");
    let spec: schema::Kubeadm = reader.typed(&item);
    let image_repository = reader.optional(&item, "image_repository", spec.image_repository, |text| {
        let name = text.trim_end_matches('/').to_lowercase();
        let is_plain = !name.is_empty()
            && !name.contains("//")
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c));
        is_plain.then_some(name).ok_or("write HOST or HOST/PATH, with no https:// before it")
    });
    let written = item.near("patches").elements().iter().zip(spec.patches.into_iter().flatten());
    Kubeadm { image_repository, patches: written.flat_map(|(item, written)| patches(item, written, reader)).collect() }
}

fn patches(item: &Item, written: schema::Document, reader: &mut Reader<'_>) -> Vec<Value> {
    let documents = match written {
        schema::Document::Table(table) => Ok(vec![table.into()]),
        schema::Document::File(path) => {
            reader.file(item, "", Some(path)).map_or(Ok(Vec::new()), |text| manifest::documents(&text))
        }
    };
    let documents = documents.unwrap_or_else(|cause| {
        reader.problems.error(item.at, format!("this is no patch: {cause}"), "write it as YAML");
        Vec::new()
    });
    for document in &documents {
        let version = document["apiVersion"].as_str().filter(|version| version.starts_with("kubeadm.k8s.io/"));
        match document["kind"].as_str().unwrap_or_default() {
            "KubeletConfiguration" => reader.problems.error(
                item.at,
                "the kubelet takes no patch",
                "put its fields in `kubelet`, under [defaults]",
            ),
            kind if !KINDS.contains(&kind) => reader.problems.error(
                item.at,
                "this patch names no `kind` of kubeadm's",
                format!("write one of {KINDS:?}"),
            ),
            _ if version.is_some_and(|version| !version.ends_with("/v1beta4")) => {
                reader.problems.error(
                    item.at,
                    "this patch is not for kubeadm.k8s.io/v1beta4",
                    "convert it with `kubeadm config migrate`",
                );
            }
            _ if [document, &document["apply"], &document["node"]]
                .iter()
                .any(|table| !table["skipPhases"].is_null()) =>
            {
                reader.problems.error(
                    item.at,
                    "this patch sets `skipPhases`, and clusterplan chooses the phases",
                    "to leave out an add-on, set `dns.disabled` or `proxy.disabled` in a ClusterConfiguration",
                );
            }
            _ => {}
        }
    }
    documents
}
