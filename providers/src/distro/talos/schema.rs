//! Where Talos 1.14 has moved a machine configuration's fields. All other code names them by their older paths.

use clusterplan_engine::config::talos::Schema;
use clusterplan_engine::types::stacks::{nested, overlay};
use serde_json::{Value, json};

pub const FLANNEL_KIND: &str = "KubeFlannelCNIConfig";
pub const INSTALL_KIND: &str = "UnattendedInstallConfig";
const ADMISSION_KIND: &str = "KubeAdmissionControlConfig";

/// Each older path, with its document and its path there. The first that fits counts.
const MOVED: [(&str, &str, &str); 19] = [
    ("/machine/nodeAnnotations", "KubeNodeConfig", "/annotations"),
    ("/machine/nodeLabels", "KubeNodeConfig", "/labels"),
    ("/machine/nodeTaints", "KubeNodeConfig", "/taints"),
    ("/machine/kubelet/nodeIP", "KubeNodeConfig", "/nodeIP"),
    ("/machine/kubelet/registerWithFQDN", "KubeNodeConfig", "/registerWithFQDN"),
    ("/machine/kubelet/extraConfig", "KubeletConfig", "/config"),
    ("/machine/kubelet", "KubeletConfig", ""),
    ("/machine/install/image", INSTALL_KIND, "/installer/image"),
    ("/machine/install", INSTALL_KIND, "/provisioning"),
    ("/cluster/apiServer/auditPolicy", "KubeAuditPolicyConfig", "/configuration"),
    ("/cluster/apiServer/certSANs", "KubeAPIServerConfig", "/certExtraSANs"),
    ("/cluster/apiServer", "KubeAPIServerConfig", ""),
    ("/cluster/controlPlane/localAPIServerPort", "KubeAPIServerConfig", "/apiPort"),
    ("/cluster/controlPlane/endpoint", "KubeClusterConfig", "/endpoint"),
    ("/cluster/network", "KubeNetworkConfig", ""),
    ("/cluster/controllerManager", "KubeControllerManagerConfig", ""),
    ("/cluster/scheduler", "KubeSchedulerConfig", ""),
    ("/cluster/proxy", "KubeProxyConfig", ""),
    ("/cluster/coreDNS", "KubeCoreDNSConfig", ""),
];

/// The other fields that cannot stand beside what `gen config` makes for 1.14.
const REPLACED: [&str; 8] = [
    "/machine/controlPlane",
    "/machine/features/hostDNS",
    "/machine/features/kubePrism",
    "/machine/network/nameservers",
    "/machine/network/searchDomains",
    "/cluster/allowSchedulingOnControlPlanes",
    "/cluster/clusterName",
    "/cluster/discovery",
];

/// The API server's flags for which 1.14's document refers to others.
const REPLACED_FLAGS: [&str; 4] = ["oidc-", "anonymous-auth", "authentication-config", "authorization-"];

pub fn contract(schema: Schema) -> &'static str {
    match schema {
        Schema::V1_12 => "--talos-version=v1.12",
        Schema::V1_14 => "--talos-version=v1.14",
    }
}

/// The document and the path to which 1.14 has moved this one.
pub fn moved(path: &str) -> Option<(&'static str, String)> {
    MOVED.iter().find_map(|(old, kind, new)| {
        let rest = path.strip_prefix(old).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        Some((*kind, format!("{new}{rest}")))
    })
}

/// The value that a document of either schema gives the field at this older path.
pub fn field<'a>(document: &'a Value, path: &str) -> Option<&'a Value> {
    match document["kind"].as_str() {
        None => document.pointer(path),
        Some(kind) => document.pointer(&moved(path).filter(|(new, _)| *new == kind)?.1),
    }
}

/// Whether a patch would conflict with the documents of 1.14.
pub fn needs_older(patch: &Value) -> bool {
    MOVED.iter().map(|(old, ..)| old).chain(&REPLACED).any(|path| patch.pointer(path).is_some())
}

pub fn flag_needs_older(api_server_flag: &str) -> bool {
    REPLACED_FLAGS.iter().any(|start| api_server_flag.starts_with(start))
}

pub fn document(kind: &str) -> Value {
    json!({ "apiVersion": "v1alpha1", "kind": kind })
}

pub fn deletion() -> Value {
    json!({ "$patch": "delete" })
}

/// The value under the keys of a path.
pub fn under(path: &str, value: Value) -> Value {
    nested(&path.split('/').skip(1).map(str::to_owned).collect::<Vec<_>>(), value)
}

/// Also takes out the tables that this leaves empty.
pub fn take(table: &mut Value, keys: &[&str]) -> Option<Value> {
    let (table, (key, rest)) = (table.as_object_mut()?, keys.split_first()?);
    if rest.is_empty() {
        return table.remove(*key);
    }
    let taken = take(table.get_mut(*key)?, rest);
    if table[*key] == json!({}) {
        table.remove(*key);
    }
    taken
}

/// What 1.14 writes in place of a disk's path.
pub fn disk_selector(disk: &str) -> String {
    match disk.starts_with("/dev/disk/") {
        true => format!("{} in disk.symlinks", json!(disk)),
        false => format!("disk.dev_path == {}", json!(disk)),
    }
}

/// The patches that do to a configuration with these documents what `patch` does to one of the older schema.
pub fn translated(mut patch: Value, base: &[Value]) -> Vec<Value> {
    if patch["kind"].is_string() {
        return vec![patch];
    }
    let mut patches = Vec::new();
    let mut rehome = |path: &str, kind: &str, contents: &dyn Fn(Value) -> Vec<Value>| {
        let keys: Vec<_> = path.split('/').skip(1).collect();
        let value = base.iter().any(|document| document["kind"] == kind).then(|| take(&mut patch, &keys)).flatten();
        patches.extend(value.into_iter().flat_map(contents).map(|content| {
            let mut document = document(kind);
            overlay(&mut document, content);
            document
        }));
    };
    rehome("/machine/install/disk", INSTALL_KIND, &|disk| {
        vec![under("/provisioning/diskSelector/match", disk_selector(disk.as_str().unwrap_or_default()).into())]
    });
    // We set it only to turn Flannel off.
    rehome("/cluster/network/cni", FLANNEL_KIND, &|_| vec![deletion()]);
    rehome("/cluster/apiServer/admissionControl", ADMISSION_KIND, &|plugins| {
        plugins.as_array().cloned().unwrap_or_default()
    });
    for (old, kind, new) in MOVED {
        rehome(old, kind, &|value| vec![under(new, value)]);
    }
    patches.extend(Some(patch).filter(|rest| *rest != json!({})));
    patches
}

/// Whether a component is turned off, in any of the ways that Talos has for that. `at` gives a field by its pointer.
pub fn is_off<'a>(component: &str, at: impl Fn(&str) -> &'a Value) -> bool {
    *at(&format!("/cluster/{component}/disabled")) == true
        || *at(&format!("/cluster/{component}/enabled")) == false
        || *at(&format!("/machine/controlPlane/{component}/disabled")) == true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_translated_field_is_found_by_its_older_path_and_none_stays_behind() {
        let base: Vec<_> = MOVED.iter().map(|(_, kind, _)| document(kind)).collect();
        for path in MOVED.map(|(old, ..)| format!("{old}/name")) {
            let patch = under(&path, "value".into());
            assert_eq!(translated(patch.clone(), &[]), std::slice::from_ref(&patch));
            let [moved] = &translated(patch, &base)[..] else { panic!("{path}") };
            assert!(!needs_older(moved) && moved["kind"].is_string(), "{path}");
            assert_eq!(field(moved, &path), Some(&json!("value")), "{path}");
        }
        assert_eq!(moved("/cluster/networks"), None);
    }
}
