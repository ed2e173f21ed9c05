//! libvirt's XML: what we define, and the little that we read back.

use clusterplan_engine::types::failure::Failure;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::settings::Network;
use crate::machine::vm::{Mark, SEED, SYSTEM_DISK, Settings};

/// It names our element in a domain's metadata.
pub const NAMESPACE: &str = "urn:clusterplan:vm";

#[derive(Deserialize)]
pub struct Domain {
    pub name: String,
    pub uuid: String,
    /// In KiB, whatever unit it was defined in.
    pub memory: u64,
    vcpu: Processors,
    #[serde(default)]
    metadata: Metadata,
    #[serde(default)]
    devices: Devices,
}

#[derive(Deserialize)]
struct Processors {
    #[serde(rename = "@current")]
    current: Option<u32>,
    #[serde(rename = "$text")]
    maximum: u32,
}

#[derive(Default, Deserialize)]
struct Metadata {
    clusterplan: Option<String>,
}

#[derive(Default, Deserialize)]
struct Devices {
    #[serde(default)]
    disk: Vec<Disk>,
}

#[derive(Deserialize)]
struct Disk {
    source: Option<Source>,
    target: Target,
}

#[derive(Deserialize)]
struct Source {
    #[serde(rename = "@file")]
    file: Option<String>,
}

#[derive(Deserialize)]
struct Target {
    #[serde(rename = "@dev")]
    device: String,
}

impl Domain {
    pub fn cpus(&self) -> u32 {
        self.vcpu.current.unwrap_or(self.vcpu.maximum)
    }

    pub fn mark(&self) -> &str {
        self.metadata.clusterplan.as_deref().unwrap_or_default()
    }

    pub fn has_volume(&self, volume: &str) -> bool {
        let mut files = self.devices.disk.iter().filter_map(|disk| disk.source.as_ref()?.file.as_deref());
        files.any(|file| file.rsplit('/').next() == Some(volume))
    }

    /// Others may have attached disks too.
    pub fn free_devices(&self) -> impl Iterator<Item = String> {
        devices().filter(|device| self.devices.disk.iter().all(|disk| disk.target.device != *device))
    }
}

#[derive(Deserialize)]
pub struct Pool {
    #[serde(rename = "@type")]
    pub kind: String,
    pub target: Option<PoolTarget>,
}

#[derive(Deserialize)]
pub struct PoolTarget {
    pub path: Option<String>,
}

#[derive(Deserialize)]
pub struct VirtualNetwork {
    #[serde(default)]
    ip: Vec<Addressing>,
}

#[derive(Deserialize)]
struct Addressing {
    dhcp: Option<IgnoredAny>,
}

impl VirtualNetwork {
    pub fn serves_dhcp(&self) -> bool {
        self.ip.iter().any(|ip| ip.dhcp.is_some())
    }
}

/// What a VM is made of that the hypervisor decides.
pub struct Platform {
    pub has_kvm: bool,
    pub is_arm: bool,
    /// Of the storage pool.
    pub folder: String,
    /// Whether libvirt itself hands out the network's addresses, and so knows them.
    pub knows_leases: bool,
}

pub fn read<T: DeserializeOwned>(text: &str) -> Result<T, Failure> {
    quick_xml::de::from_str(text)
        .map_err(|error| Failure::new(format!("virsh printed XML that we cannot read: {error}")))
}

/// On one line. A key that starts with `@` is an attribute.
fn write(root: &str, content: &Value) -> Result<String, Failure> {
    quick_xml::se::to_string_with_root(root, content).map_err(Failure::new)
}

fn devices() -> impl Iterator<Item = String> {
    ["", "a", "b"].into_iter().flat_map(|first| ('a'..='z').map(move |last| format!("vd{first}{last}")))
}

/// As a file, because AppArmor's helper does not follow a reference to a pool's volume.
fn disk_of(name: &str, volume: &str, device: &str, platform: &Platform) -> Value {
    let mut disk = json!({
        "@type": "file",
        "@device": "disk",
        "driver": { "@name": "qemu", "@type": "qcow2", "@discard": "unmap" },
        "source": { "@file": format!("{}/{volume}", platform.folder) },
        "target": { "@dev": device, "@bus": "virtio" },
        "serial": name,
    });
    match name {
        SYSTEM_DISK => disk["boot"] = json!({ "@order": 1 }),
        SEED => (disk["driver"], disk["readonly"]) = (json!({ "@name": "qemu", "@type": "raw" }), json!({})),
        _ => {}
    }
    disk
}

pub fn disk(name: &str, volume: &str, device: &str, platform: &Platform) -> Result<String, Failure> {
    write("disk", &disk_of(name, volume, device, platform))
}

pub fn system_volume(volume: &str) -> Result<String, Failure> {
    write("volume", &json!({ "name": volume, "target": { "format": { "@type": "qcow2" } } }))
}

/// For `virsh metadata`, which adds the namespace.
pub fn metadata(mark: &Mark) -> Result<String, Failure> {
    write("clusterplan", &json!(mark.text()))
}

pub fn domain(mark: &Mark, settings: &Settings, network: &Network, platform: &Platform) -> Result<String, Failure> {
    let names = settings.all_disks().map(|(name, _)| name).chain([SEED]);
    let disks: Value = names
        .zip(devices())
        .filter_map(|(name, device)| Some(disk_of(name, mark.disks.get(name)?, &device, platform)))
        .collect();
    let (kind, source) = match network {
        Network::Virtual(name) => ("network", json!({ "@network": name })),
        Network::Bridge(name) => ("bridge", json!({ "@bridge": name })),
    };
    let mut domain = json!({
        "@type": if platform.has_kvm { "kvm" } else { "qemu" },
        "name": mark.name,
        "uuid": mark.id,
        "metadata": { "clusterplan:clusterplan": { "@xmlns:clusterplan": NAMESPACE, "$text": mark.text() } },
        "memory": { "@unit": "MiB", "$text": settings.memory.mebibytes },
        "vcpu": settings.cpus,
        "os": { "type": { "@machine": if platform.is_arm { "virt" } else { "q35" }, "$text": "hvm" } },
        // The power button, by which it is stopped, needs ACPI.
        "features": { "acpi": {} },
        // QEMU's default processor is older than what Talos and some distributions need.
        "cpu": { "@mode": if platform.has_kvm { "host-passthrough" } else { "maximum" } },
        "devices": {
            "disk": disks,
            "interface": { "@type": kind, "source": source, "mac": { "@address": mark.mac_address() }, "model": { "@type": "virtio" } },
            "console": { "@type": "pty" },
            "channel": { "@type": "unix", "target": { "@type": "virtio", "@name": "org.qemu.guest_agent.0" } },
            "rng": { "@model": "virtio", "backend": { "@model": "random", "$text": "/dev/urandom" } },
        },
    });
    match platform.is_arm {
        true => domain["os"]["@firmware"] = "efi".into(),
        // The boot loader of some cloud images resets a machine that has no display adapter.
        false => domain["devices"]["video"] = json!({ "model": { "@type": "vga" } }),
    }
    write("domain", &domain)
}
