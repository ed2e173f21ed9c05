//! Which of a host's disks Metal3 writes the image to, and which it cleans.

use clusterplan_engine::types::words::{list, printable};
use serde_json::{Map, Value, json};

use super::host::BareMetalHost;

const GIB: u64 = 1 << 30;

/// Its kernel name first, since inspection prefers the link by path.
fn names(disk: &Value) -> Vec<&str> {
    let others = disk["alternateNames"].as_array().into_iter().flatten();
    let mut names: Vec<_> = others.chain([&disk["name"]]).filter_map(Value::as_str).collect();
    names.sort_by_key(|name| name.starts_with("/dev/disk/"));
    names
}

fn name(disk: &Value) -> &str {
    names(disk).first().copied().unwrap_or_default()
}

fn size(disk: &Value) -> u64 {
    disk["sizeBytes"].as_u64().unwrap_or(0)
}

/// Ironic's agent ignores case and outer spaces.
fn fits(disk: &Value, hint: &str, wanted: &Value) -> bool {
    let plain = |value: &Value| value.as_str().unwrap_or_default().trim().to_lowercase();
    match hint {
        "deviceName" => names(disk).iter().any(|name| name.to_lowercase() == plain(wanted)),
        "minSizeGigabytes" => Some(size(disk) / GIB) >= wanted.as_u64(),
        "rotational" => *wanted == (disk["rotational"] == true),
        "model" | "vendor" => plain(&disk[hint]).contains(&plain(wanted)),
        _ => plain(&disk[hint]) == plain(wanted),
    }
}

impl BareMetalHost {
    fn storage(&self) -> &[Value] {
        self.0["status"]["hardware"]["storage"].as_array().map_or(&[], Vec::as_slice)
    }

    /// Its own, or else those of its hardware profile.
    fn hints(&self) -> Map<String, Value> {
        let profiles = [self.text("/status/hardwareProfile"), self.text("/spec/hardwareProfile")];
        let guessed = if self.text("/spec/bmc/address").starts_with("libvirt") { "libvirt" } else { "unknown" };
        let of_profile = match profiles.into_iter().find(|name| !name.is_empty()).unwrap_or(guessed) {
            "libvirt" => json!({ "deviceName": "/dev/vda" }),
            "openstack" => json!({ "deviceName": "/dev/vdb" }),
            "dell" => json!({ "hctl": "0:0:0:0" }),
            "dell-raid" => json!({ "hctl": "0:2:0:0" }),
            "empty" => json!({}),
            _ => json!({ "deviceName": "/dev/sda" }),
        };
        let mut hints =
            self.0["spec"]["rootDeviceHints"].as_object().or(of_profile.as_object()).cloned().unwrap_or_default();
        hints.retain(|_, value| *value != "" && *value != 0);
        hints
    }

    fn has_root_volume(&self) -> bool {
        let volumes = self.0["spec"]["raid"]["softwareRAIDVolumes"].as_array();
        volumes.into_iter().flatten().any(|volume| volume["rootVolume"] == true)
    }

    /// The inspected disks that could get the image. Of several, the agent takes the first that it comes across.
    fn root_disks(&self) -> Vec<&Value> {
        let (hints, disks) = (self.hints(), self.storage().iter());
        match () {
            () if self.has_root_volume() => Vec::new(),
            () if hints.is_empty() => {
                Vec::from_iter(disks.filter(|disk| size(disk) >= 4 * GIB).min_by_key(|disk| (size(disk), name(disk))))
            }
            () => disks.filter(|disk| hints.iter().all(|(hint, wanted)| fits(disk, hint, wanted))).collect(),
        }
    }

    fn root_disk(&self) -> String {
        let (disks, hints) = (self.root_disks(), self.hints());
        printable(&match () {
            () if self.has_root_volume() => "the root RAID volume".into(),
            () if !disks.is_empty() => disks.into_iter().map(name).collect::<Vec<_>>().join(" or "),
            () if hints.is_empty() => "the smallest disk of 4 GiB or more".into(),
            () => format!("the uninspected disk with {}", Value::from(hints)),
        })
    }

    pub fn is_cleaned(&self) -> bool {
        self.text("/spec/automatedCleaningMode") != "disabled"
    }

    /// Cleaning takes the partition table off every disk, whatever the hints say.
    pub fn cleaned_disks(&self) -> Vec<String> {
        self.storage().iter().filter(|_| self.is_cleaned()).map(|disk| printable(name(disk))).collect()
    }

    /// What provisioning it destroys. A host's first provisioning begins with a cleaning.
    pub fn overwritten(&self) -> String {
        let root = self.root_disk();
        let others: Vec<_> = self.cleaned_disks().into_iter().filter(|disk| *disk != root).collect();
        match others.is_empty() {
            true => format!("{root} of {}", self.name()),
            false => format!("{root} of {} (cleaning also erases {})", self.name(), list(&others, usize::MAX)),
        }
    }

    /// Why the image may go to another disk than the one that the file expects.
    pub fn disk_conflict(&self, expected: Option<&str>) -> Option<String> {
        let expected = expected?;
        let is_named = !self.has_root_volume() && self.hints().get("deviceName").is_some_and(|name| name == expected);
        let agrees = is_named || matches!(self.root_disks()[..], [disk] if names(disk).contains(&expected));
        (!agrees).then(|| {
            format!(
                "`talos.disk` is {expected}, but Metal3 writes to {} of {}; set the host's `rootDeviceHints`, or remove `talos.disk`",
                self.root_disk(),
                self.name()
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(spec: Value) -> BareMetalHost {
        let by_path = "/dev/disk/by-path/pci-0";
        let storage = json!([
            { "name": by_path, "alternateNames": ["/dev/sda", by_path], "sizeBytes": 900 * GIB, "rotational": true, "hctl": "0:0:0:0" },
            { "name": "/dev/nvme0n1", "sizeBytes": 100 * GIB, "model": "Fast Disk 9", "serialNumber": "AB1" },
            { "name": "/dev/sdb", "sizeBytes": 2 * GIB },
        ]);
        BareMetalHost(
            json!({ "metadata": { "name": "bm" }, "spec": spec, "status": { "hardware": { "storage": storage } } }),
        )
    }

    #[test]
    fn the_root_disk_is_the_one_that_ironics_agent_would_choose() {
        for (hints, disk) in [
            (json!(null), "/dev/sda"),
            (json!({}), "/dev/nvme0n1"),
            (json!({ "deviceName": "/dev/disk/by-path/pci-0" }), "/dev/sda"),
            (json!({ "model": "fast disk", "wwn": "" }), "/dev/nvme0n1"),
            (json!({ "serialNumber": "ab1" }), "/dev/nvme0n1"),
            (json!({ "rotational": false, "minSizeGigabytes": 100 }), "/dev/nvme0n1"),
            (json!({ "minSizeGigabytes": 50 }), "/dev/sda or /dev/nvme0n1"),
            (json!({ "serialNumber": "AB" }), r#"the uninspected disk with {"serialNumber":"AB"}"#),
        ] {
            assert_eq!(host(json!({ "rootDeviceHints": hints })).root_disk(), disk);
        }
        assert_eq!(host(json!({ "hardwareProfile": "dell" })).root_disk(), "/dev/sda");
        assert!(host(json!({ "bmc": { "address": "libvirt://a" } })).root_disk().contains("/dev/vda"));
    }

    #[test]
    fn the_expected_disk_must_be_the_only_one_that_fits() {
        assert_eq!(host(json!({})).disk_conflict(Some("/dev/disk/by-path/pci-0")), None);
        assert!(host(json!({})).disk_conflict(Some("/dev/nvme0n1")).is_some());
        assert!(
            host(json!({ "rootDeviceHints": { "minSizeGigabytes": 50 } })).disk_conflict(Some("/dev/sda")).is_some()
        );
        assert_eq!(host(json!({ "automatedCleaningMode": "disabled" })).overwritten(), "/dev/sda of bm");
    }
}
