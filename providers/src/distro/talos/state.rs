//! What a run learns or makes once, and then keeps.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use clusterplan_engine::config::talos::Schema;
use clusterplan_engine::observed::{Machine, Ownership};
use clusterplan_engine::types::connection::Place;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{KubeName, NodeName, Role};
use clusterplan_engine::types::version::Version;
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::addresses::Addresses;
use super::machine_config::MachineConfig;
use super::marker::Marker;
use super::talosctl::Call;
use crate::util::OncePerKey;

/// It has no `Debug`, so that it cannot reach a log.
pub struct Bundle {
    pub text: String,
    pub talosconfig: String,
    /// Unset while a new bundle has been used for nothing but planning.
    pub kept: OnceCell<()>,
}

impl Bundle {
    pub fn is_kept(&self) -> bool {
        self.kept.initialized()
    }

    pub fn call(&self, address: IpAddr, words: &str) -> Call {
        Call::new(words).to(address, address, &self.talosconfig)
    }
}

pub type ConfigResult = Result<Arc<MachineConfig>, Failure>;

/// What a node's configuration depends on, besides the file.
pub type Rendering = (NodeName, KubeName, Schema);

#[derive(Default)]
pub struct Configs {
    pub generated: OncePerKey<(Role, Version, Schema), ConfigResult>,
    pub rendered: OncePerKey<Rendering, ConfigResult>,
    /// By the link of the virtual address.
    pub with_vip: OncePerKey<(Rendering, String), ConfigResult>,
    /// The schema of the configuration that each node was found with.
    pub schemas: Mutex<HashMap<NodeName, Schema>>,
}

/// The snapshot that a restore has checked.
pub struct StagedSnapshot {
    pub path: PathBuf,
    /// It holds one that was fetched, until the run ends.
    pub _scratch: TempDir,
}

/// All that was learnt about a machine. Only `machine` leaves this crate.
#[derive(Clone)]
pub struct Findings {
    pub place: Place,
    pub address: IpAddr,
    pub machine: Machine,
    /// Present if it has our marker.
    pub running: Option<Running>,
}

#[derive(Clone)]
pub struct Running {
    pub config: Arc<MachineConfig>,
    pub marker: Marker,
    pub version: Version,
    pub has_etcd_data: bool,
    /// Another configuration waits for the next boot.
    pub has_staged: bool,
    /// Asked only of a server that has a virtual address, or is to get one.
    pub addresses: Addresses,
}

impl Running {
    /// The marker for this configuration after a change of ours to a part of it. An edit by hand still shows as one.
    pub fn marker_for(&self, changed: &MachineConfig) -> Marker {
        let mut marker = self.marker.clone();
        if marker.checksum == self.config.checksum() {
            marker.checksum = changed.checksum();
        }
        marker
    }

    /// Where the virtual address belongs. While no link fits, as when one has lost its lease, it stays where it is.
    pub fn link_for(&self, vip: Ipv4Addr, reached_at: IpAddr) -> Option<&str> {
        let present = || self.config.vip_link(vip).filter(|_| self.config.competes_for(vip));
        self.addresses.link_for(vip, reached_at).or_else(present)
    }
}

impl Findings {
    pub fn is_in_maintenance(&self) -> bool {
        self.machine.ownership == Ownership::Nobody
    }
}
