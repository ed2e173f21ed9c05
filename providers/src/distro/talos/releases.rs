//! What differs between Talos's releases, by their source.

use std::ops::RangeInclusive;

use clusterplan_engine::types::version::Version;

pub const NEWEST_KNOWN_MINOR: u16 = 14;

/// Each release of Talos runs six minor versions of Kubernetes: 1.12 runs 1.30 to 1.35.
pub fn kubernetes_minors(talos: Version) -> RangeInclusive<u16> {
    talos.minor().saturating_add(18)..=talos.minor().saturating_add(23)
}

/// Whether `talosctl upgrade` drains unless it is told not to, and a node no longer asks etcd whether it may go down.
pub fn upgrades_from_the_client(talos: Version) -> bool {
    talos.minor() >= 13
}

/// Whether it lists the objects that it has put into the cluster.
pub fn keeps_inventory(talos: Version) -> bool {
    talos.minor() >= 13
}

pub fn has_installer_outside_factory(talos: Version) -> bool {
    talos.minor() < 14
}

/// Fields that its nodes still take, and `validate --strict` does not.
pub fn deprecated_fields(talos: Version) -> &'static [&'static str] {
    if talos.minor() < 14 { &[] } else { &["/machine/files", "/machine/baseRuntimeSpecOverrides"] }
}
