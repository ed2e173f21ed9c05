//! What a node asks of its host: packages, kernel settings, its runtime and its tailnet.

use std::collections::BTreeSet;

use super::reader::Reader;
use crate::config::load::tree::Item;
use crate::config::schema;
use crate::types::requirement::{HostRequirement, Software};
use crate::types::secret::SecretRef;

/// The needs, and the key to the tailnet if there is one.
pub fn needs(
    item: &Item,
    spec: schema::HostSettings,
    reader: &mut Reader<'_>,
) -> (BTreeSet<HostRequirement>, Option<SecretRef>) {
    let mut needs: BTreeSet<HostRequirement> =
        reader.each(item, "packages", spec.packages, |name| format!("package {name}").parse());
    needs
        .append(&mut reader.each(item, "kernel_modules", spec.kernel_modules, |name| format!("module {name}").parse()));
    for (key, value) in spec.sysctls.unwrap_or_default() {
        let value = value.into_text().split_whitespace().collect::<Vec<_>>().join(" ");
        needs.extend(reader.parse(item.near("sysctls").near(&key), "sysctl", &key, |key| match key.contains(' ') {
            true => Err("a sysctl's name has no spaces"),
            false => format!("sysctl {key} {value}").parse::<HostRequirement>(),
        }));
    }
    if spec.longhorn == Some(true) {
        let iscsi = [
            HostRequirement::Software(Software::Iscsi),
            HostRequirement::Service("iscsid".into()),
            HostRequirement::Module("iscsi_tcp".into()),
        ];
        needs.extend(iscsi.into_iter().chain([HostRequirement::Software(Software::Nfs)]));
    }
    needs.extend((spec.keep_awake == Some(true)).then_some(HostRequirement::KeepAwake));
    if reader.choice(item, "selinux", spec.selinux, ["policy", "permissive"]) == Some("permissive") {
        needs.insert(HostRequirement::PermissiveSelinux);
    }
    if reader.choice(item, "runtime", spec.runtime, ["containerd", "docker"]) == Some("docker") {
        needs.extend([HostRequirement::Software(Software::Docker), HostRequirement::Service("docker".into())]);
    }
    let Some(tailscale) = spec.tailscale else { return (needs, None) };
    needs.insert(HostRequirement::Tailnet);
    needs.extend((tailscale.advertise_routes == Some(true)).then_some(HostRequirement::TailnetRoutes));
    (needs, tailscale.auth_key.and_then(|secret| reader.secret(item.near("tailscale").near("auth_key"), secret)))
}

/// Scripts, units and YAML all take the result as it is.
pub fn data_dir(text: &str) -> Result<String, &'static str> {
    const SYSTEM: &str = "bin boot dev etc lib lib64 proc run sbin sys tmp";
    let parts: Vec<&str> = text.split('/').filter(|part| !part.is_empty()).collect();
    let is_plain = |part: &&str| {
        ![".", ".."].contains(part) && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    if !text.starts_with('/') || !parts.iter().all(is_plain) || text.len() > 100 {
        return Err("write an absolute path of at most 100 letters, digits and `._-`");
    }
    match parts[..] {
        [] | ["home" | "opt" | "root" | "usr" | "var"] | ["var", "lib" | "log"] | ["usr", "local"] => {
            Err("name a folder that holds nothing else, such as \"/mnt/data/kubernetes\"")
        }
        [top, ..] if SYSTEM.split(' ').any(|name| name == top) => {
            Err("that folder is the system's, or is emptied at boot")
        }
        ["var", "lib", "clusterplan" | "kubelet", ..] => Err("clusterplan or the kubelet keeps its own files there"),
        _ => Ok(format!("/{}", parts.join("/"))),
    }
}
