//! What a node asks of its host: packages, kernel settings, its runtime and its tailnet.

use std::collections::BTreeSet;

use super::reader::Reader;
use crate::need::{Need, Software};
use crate::secret::SecretRef;
use crate::spec;
use crate::spec::tree::Item;

/// The needs, and the key to the tailnet if there is one.
pub fn needs(item: &Item, spec: spec::Host, reader: &mut Reader<'_>) -> (BTreeSet<Need>, Option<SecretRef>) {
    let mut needs: BTreeSet<Need> =
        reader.each(item, "packages", spec.packages, |name| format!("package {name}").parse());
    needs
        .append(&mut reader.each(item, "kernel_modules", spec.kernel_modules, |name| format!("module {name}").parse()));
    for (key, value) in spec.sysctls.unwrap_or_default() {
        let value = value.into_text().split_whitespace().collect::<Vec<_>>().join(" ");
        needs.extend(reader.parse(item.near("sysctls").near(&key), "sysctl", &key, |key| match key.contains(' ') {
            true => Err("a sysctl's name has no spaces"),
            false => format!("sysctl {key} {value}").parse::<Need>(),
        }));
    }
    if spec.longhorn == Some(true) {
        let iscsi = [Need::Software(Software::Iscsi), Need::Service("iscsid".into()), Need::Module("iscsi_tcp".into())];
        needs.extend(iscsi.into_iter().chain([Need::Software(Software::Nfs)]));
    }
    needs.extend((spec.keep_awake == Some(true)).then_some(Need::KeepAwake));
    if reader.choice(item, "selinux", spec.selinux, ["policy", "permissive"]) == Some("permissive") {
        needs.insert(Need::PermissiveSelinux);
    }
    if reader.choice(item, "runtime", spec.runtime, ["containerd", "docker"]) == Some("docker") {
        needs.extend([Need::Software(Software::Docker), Need::Service("docker".into())]);
    }
    let Some(tailscale) = spec.tailscale else { return (needs, None) };
    needs.insert(Need::Tailnet);
    needs.extend((tailscale.advertise_routes == Some(true)).then_some(Need::TailnetRoutes));
    (needs, tailscale.auth_key.and_then(|secret| reader.secret(item.near("tailscale").near("auth_key"), secret)))
}
