//! A VM's configuration as Proxmox gives it: its sizes, its drives, and our mark in its description.

use std::collections::BTreeMap;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::ClusterName;
use serde::Deserialize;
use serde_json::Value;

use crate::machine::vm::Mark;

const NOTICE: &str = "clusterplan knows this VM by the next line. Write your notes above or below.";

#[derive(Deserialize)]
pub struct Config(BTreeMap<String, Value>);

/// One of a VM's drives, attached or unused.
pub struct Drive {
    /// Such as `scsi0` or `unused1`.
    pub slot: String,
    pub volume: String,
    options: String,
}

/// From a list such as `a=1,b=2`.
fn property<'a>(list: &'a str, key: &str) -> Option<&'a str> {
    list.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

impl Drive {
    pub fn option(&self, key: &str) -> Option<&str> {
        property(&self.options, key)
    }

    pub fn is_cloud_init(&self) -> bool {
        self.is_cd() && self.volume.contains("-cloudinit")
    }

    pub fn is_cd(&self) -> bool {
        self.option("media") == Some("cdrom") || self.volume == "none"
    }

    /// It holds the firmware's variables or the TPM's state.
    pub fn is_firmware(&self) -> bool {
        ["efidisk0", "tpmstate0"].contains(&self.slot.as_str())
    }

    pub fn bytes(&self) -> Option<u64> {
        let size = self.option("size")?;
        let power = ['K', 'M', 'G', 'T'].iter().position(|unit| size.ends_with(*unit)).map_or(0, |index| index + 1);
        let number: f64 = size.trim_end_matches(char::is_alphabetic).parse().ok()?;
        Some((number * 1024f64.powi(power as i32)) as u64)
    }

    /// Proxmox destroys each volume that a VM lists and owns, and the volume's name says who owns it.
    /// A name that we cannot read counts as this VM's.
    pub fn is_destroyed_with(&self, vmid: u32) -> bool {
        let Some((_, name)) = self.volume.split_once(':').filter(|_| !self.is_cd() && !self.volume.starts_with('/'))
        else {
            return false;
        };
        let mut parts = name.rsplit('/');
        let in_name = parts.next().and_then(|file| file.strip_prefix("vm-")?.split('-').next()?.parse::<u32>().ok());
        let in_folder = parts.next().and_then(|folder| folder.parse().ok());
        in_folder.or(in_name).is_none_or(|owner| owner == vmid)
    }
}

/// A restored backup keeps the UUID, so the line also holds the number of the VM that it was written for.
fn line_start(vmid: u32) -> String {
    format!("clusterplan:{vmid} ")
}

/// Keeps whatever else the description says.
pub fn description(present: &str, vmid: u32, mark: &Mark) -> String {
    let (start, line) = (line_start(vmid), format!("{}{}", line_start(vmid), mark.text()));
    let mut lines: Vec<&str> = present.lines().collect();
    match lines.iter_mut().find(|old| old.trim_start().starts_with(&start)) {
        Some(old) => *old = &line,
        None => lines.extend([NOTICE, "", &line]),
    }
    lines.join("\n")
}

impl Config {
    /// Proxmox sends some numbers as strings, and others not.
    pub fn text(&self, key: &str) -> String {
        self.0.get(key).map_or(String::new(), |value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn is_protected(&self) -> bool {
        self.text("protection") == "1"
    }

    pub fn cpus(&self) -> u32 {
        let number = |key| self.text(key).parse::<u32>().ok();
        number("vcpus").unwrap_or(number("cores").unwrap_or(1).saturating_mul(number("sockets").unwrap_or(1)))
    }

    pub fn mebibytes(&self) -> u64 {
        let memory = self.text("memory");
        property(&memory, "current").or(memory.split(',').next()).and_then(|size| size.parse().ok()).unwrap_or(512)
    }

    pub fn uuid(&self) -> String {
        property(&self.text("smbios1"), "uuid").unwrap_or_default().to_lowercase()
    }

    pub fn drives(&self) -> Vec<Drive> {
        let kinds = ["ide", "sata", "scsi", "virtio", "efidisk", "tpmstate", "unused"];
        let slots = self.0.keys().filter(|key| kinds.contains(&key.trim_end_matches(|c: char| c.is_ascii_digit())));
        let drive = |slot: &String| {
            let options = self.text(slot);
            let unnamed = options.split(',').find(|part| !part.contains('='));
            let volume = property(&options, "file").or(unnamed).unwrap_or(&options).to_owned();
            Drive { slot: slot.clone(), volume, options }
        };
        slots.map(drive).collect()
    }

    /// Absent unless the description marks this very VM as the cluster's.
    pub fn mark(&self, cluster: &ClusterName, vmid: u32) -> Result<Option<Mark>, Failure> {
        let (description, start) = (self.text("description"), line_start(vmid));
        let Some(text) = description.lines().find_map(|line| line.trim().strip_prefix(&start)) else { return Ok(None) };
        // A template's clone is marked as it is made, and can be given the mark's UUID only afterwards.
        let noted: Value = serde_json::from_str(text).unwrap_or_default();
        let is_new_clone = noted["stage"] == "begun" && noted["disks"] == serde_json::json!({});
        let uuid = noted["id"].as_str().filter(|_| is_new_clone).map_or_else(|| self.uuid(), str::to_owned);
        Mark::read(text, cluster, &self.text("name"), &uuid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_volume_that_is_plainly_anothers_outlives_its_vm() {
        for (value, is_destroyed) in [
            ("local-lvm:vm-100-disk-0,size=4G", true),
            ("local-lvm:base-9000-disk-0/vm-100-disk-0", true),
            ("nas:9000/base-9000-disk-0.qcow2/100/vm-100-disk-0.qcow2", true),
            ("nas:100/vm-9999-copied.raw", true),
            ("linstor:pm-4f2a_100", true),
            ("local-lvm:vm-1000-disk-0", false),
            ("backup=0,file=nas:9999/vm-9999-pvc-1.raw", false),
            ("/dev/disk/by-path/pci-0000:00:1f.2-ata-1", false),
            ("local:iso/rescue.iso,media=cdrom", false),
        ] {
            let config = Config([("scsi1".into(), value.into()), ("scsihw".into(), "lsi".into())].into());
            let drives: Vec<_> = config.drives().iter().map(|drive| drive.is_destroyed_with(100)).collect();
            assert_eq!(drives, [is_destroyed], "{value}");
        }
    }
}
