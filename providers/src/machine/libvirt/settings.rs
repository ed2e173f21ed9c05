//! The `libvirt` table of a node.

use clusterplan_engine::config::{ProviderContext, SettingError};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{MachineSettings, MachineSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::machine::vm;

/// The name of the network and of the pool that libvirt's tools set up.
const DEFAULT: &str = "default";

/// A VM under libvirt and QEMU.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Written {
    #[serde(flatten)]
    vm: vm::Written,
    /// One of libvirt's networks, "default" by default. It cannot change, except on a tailnet.
    network: Option<String>,
    /// A bridge of the hypervisor, in place of `network`. Changing it replaces the VM.
    bridge: Option<String>,
    /// The storage pool for its disks, "default" by default. Changing it replaces the VM.
    pool: Option<String>,
}

/// The settings that only libvirt has.
#[derive(Deserialize, Serialize)]
pub struct Placement {
    #[serde(flatten)]
    pub network: Network,
    pub pool: String,
}

#[derive(Deserialize, Serialize)]
pub enum Network {
    #[serde(rename = "network")]
    Virtual(String),
    #[serde(rename = "bridge")]
    Bridge(String),
}

impl Placement {
    pub fn of(settings: &MachineSettings) -> Result<Self, Failure> {
        vm::read_settings(settings)
    }
}

impl Written {
    pub fn machine_spec(self, context: ProviderContext) -> Result<MachineSpec, Vec<SettingError>> {
        let mut errors = Vec::new();
        if self.vm.image.is_none() && self.vm.checksum.is_none() {
            let hint = "set `libvirt.image` to the URL of a cloud image, and `libvirt.checksum` to its SHA-256";
            errors.push(SettingError::new("image", "libvirt needs an image to boot", hint));
        }
        if self.network.is_some() && self.bridge.is_some() {
            errors.push(SettingError::new("bridge", "a VM has a `network` or a `bridge`, not both", "remove one"));
        }
        let mut name = |key: &str, written: Option<String>, longest: usize, lister: &str| {
            let name = written.as_deref().unwrap_or(DEFAULT).trim().to_owned();
            // virsh would read a leading dash as an option.
            let is_name = (1..=longest).contains(&name.len())
                && !name.starts_with('-')
                && !name.contains(|c: char| c == '/' || c.is_control());
            let hint = format!("write its name as `{lister}` does");
            errors.extend((!is_name).then(|| SettingError::new(key, format!("`libvirt.{key}` is not valid"), hint)));
            name
        };
        let network = match self.bridge {
            Some(_) => Network::Bridge(name("bridge", self.bridge, 15, "ip link")),
            None => Network::Virtual(name("network", self.network, 255, "virsh net-list")),
        };
        let placement = Placement { network, pool: name("pool", self.pool, 255, "virsh pool-list") };
        let mut spec = match self.vm.machine_spec("libvirt", context) {
            Ok(spec) if errors.is_empty() => spec,
            other => return Err(errors.into_iter().chain(other.err().into_iter().flatten()).collect()),
        };
        spec.settings.extend(json!(placement).as_object().cloned().unwrap_or_default());
        spec.replace.extend(["network", "bridge", "pool"].map(String::from));
        if !context.on_tailnet {
            spec.fixed.push("network".into());
            // VMs may move from one bridge to another, and not from a bridge to a network.
            spec.fixed.extend(matches!(placement.network, Network::Virtual(_)).then(|| "bridge".to_owned()));
        }
        // Any other network may be routed or bridged, which only the hypervisor knows.
        let is_private = matches!(&placement.network, Network::Virtual(name) if name == DEFAULT);
        spec.private_network = is_private.then(|| format!("libvirt's network {DEFAULT:?}"));
        spec.shares_hardware = true;
        Ok(spec)
    }
}
