//! A VM that has our mark.

use std::net::{IpAddr, Ipv4Addr};

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::MachineSettings;
use clusterplan_engine::types::names::ClusterName;
use clusterplan_engine::types::words::{self, printable};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::api::{Api, ApiError, Params, params};
use super::config::{Config, Drive, description};
use crate::machine::provider::Listed;
use crate::machine::vm::{self, Mark, SEED, SYSTEM_DISK, Size, Stage};

/// A storage may round a disk up by less than this.
const ROUNDING: u64 = 4 << 20;

/// Where a VM is.
#[derive(Clone, PartialEq)]
pub struct Location {
    pub node: String,
    pub vmid: u32,
}

impl Location {
    pub fn path(&self, rest: &str) -> String {
        format!("nodes/{}/qemu/{}{rest}", self.node, self.vmid)
    }

    /// As it is in effect, without pending changes.
    pub async fn config(&self, api: &Api) -> Result<Config, ApiError> {
        api.get(&self.path("/config"), &params([("current", "1")])).await
    }

    pub async fn is_running(&self, api: &Api) -> Result<bool, ApiError> {
        Ok(api.get::<Value>(&self.path("/status/current"), &Params::new()).await?["status"] != "stopped")
    }
}

pub struct Machine {
    pub location: Location,
    pub config: Config,
    pub mark: Mark,
    pub is_running: bool,
}

impl Machine {
    /// Fails if the VM there is not the one with this mark.
    pub async fn at(api: &Api, cluster: &ClusterName, location: Location, known: &Mark) -> Result<Self, Failure> {
        let config = location.config(api).await?;
        let mark = config.mark(cluster, location.vmid)?.filter(|mark| mark.id == known.id).ok_or_else(|| {
            Failure::new(format!("the VM {} has lost the mark of {}, so it is not touched", location.vmid, known.name))
        })?;
        Ok(Machine { location, config, mark, is_running: false })
    }

    pub async fn reload(&mut self, api: &Api, cluster: &ClusterName) -> Result<(), Failure> {
        let fresh = Machine::at(api, cluster, self.location.clone(), &self.mark).await?;
        (self.config, self.mark) = (fresh.config, fresh.mark);
        Ok(())
    }

    /// These changes with the mark as it now is, for a VM that nobody has changed since it was read.
    pub fn marked(&self, mut changes: Params) -> Params {
        let description = description(&self.config.text("description"), self.location.vmid, &self.mark);
        changes.extend(params([("description", &description), ("digest", &self.config.text("digest"))]));
        changes
    }

    /// Stores the mark with these changes.
    pub async fn save(&mut self, api: &Api, cluster: &ClusterName, changes: Params) -> Result<(), Failure> {
        api.call::<Value>(Method::PUT, &self.location.path("/config"), &self.marked(changes)).await?;
        self.reload(api, cluster).await
    }

    /// It is as the template was, and does not have its UUID yet.
    pub fn is_new_clone(&self) -> bool {
        self.config.uuid() != self.mark.id
    }

    /// Proxmox names volumes itself, reuses the names, and renames a volume that is moved. So a disk is
    /// known by a World Wide Name, which it is given in the request that makes it.
    pub fn wwn(&self, disk: &str) -> String {
        let digest = ring::digest::digest(&ring::digest::SHA256, format!("{}/{disk}", self.mark.id).as_bytes());
        format!("0x5{}", &hex::encode(digest)[..15])
    }

    pub fn disk(&self, name: &str) -> Option<Drive> {
        self.config.drives().into_iter().find(|drive| drive.option("wwn") == Some(&self.wwn(name)))
    }

    /// The volumes that Proxmox would destroy with the VM: those that we made, and the others.
    pub fn destroyed_volumes(&self, config: &Config) -> (Vec<String>, Vec<String>) {
        let is_ours = |drive: &Drive| {
            let id = if drive.is_firmware() { Some(drive.volume.as_str()) } else { drive.option("wwn") };
            self.is_new_clone() || self.mark.disks.values().any(|noted| Some(noted.as_str()) == id)
        };
        let destroyed = config.drives().into_iter().filter(|drive| drive.is_destroyed_with(self.location.vmid));
        let (ours, others): (Vec<_>, Vec<_>) = destroyed.partition(is_ours);
        let volumes = |drives: Vec<Drive>| drives.iter().map(|drive| printable(&drive.volume)).collect();
        (volumes(ours), volumes(others))
    }

    pub fn require_unlocked(&self) -> Result<(), Failure> {
        let (name, vmid) = (&self.mark.name, self.location.vmid);
        match printable(&self.config.text("lock")).as_str() {
            "" => Ok(()),
            lock => {
                Err(format!("the VM {name} is locked ({lock}); wait for that to end, or run `qm unlock {vmid}`").into())
            }
        }
    }

    pub async fn require_deletable(&self, api: &Api) -> Result<(), Failure> {
        self.require_unlocked()?;
        let name = &self.mark.name;
        // A clone has its template's protection.
        if self.config.is_protected() && !self.is_new_clone() {
            return Err(format!("the VM {name} is protected in Proxmox; turn that off to have it deleted").into());
        }
        let pending: Config = api.get(&self.location.path("/config"), &Params::new()).await?;
        let mut others = [self.destroyed_volumes(&self.config).1, self.destroyed_volumes(&pending).1].concat();
        others.sort();
        others.dedup();
        match others.is_empty() {
            true => Ok(()),
            false => Err(Failure::new(format!(
                "the VM {name} is not deleted, because Proxmox would destroy what we did not make: {}; \
                 in its Hardware, reassign that to another VM or remove it",
                words::list(&others, 5)
            ))),
        }
    }

    /// The settings last given, with the sizes that the VM really has.
    pub fn settings(&self) -> Result<MachineSettings, Failure> {
        let mut all = self.mark.settings.clone();
        if self.mark.stage == Stage::Begun {
            return Ok(all);
        }
        let mut sizes = vm::Settings::of(&all)?;
        (sizes.cpus, sizes.memory) = (self.config.cpus(), Size { mebibytes: self.config.mebibytes() });
        let more = sizes.disks.iter_mut().map(|(name, size)| (name.as_str(), size));
        for (name, size) in std::iter::once((SYSTEM_DISK, &mut sizes.disk)).chain(more) {
            let grown = self.disk(name).and_then(|drive| drive.bytes()).filter(|has| *has >= size.bytes() + ROUNDING);
            size.mebibytes = grown.map_or(size.mebibytes, |bytes| bytes >> 20);
        }
        all.extend(json!(sizes).as_object().cloned().unwrap_or_default());
        Ok(all)
    }

    /// The address that DHCP gave it, once its guest agent runs.
    async fn leased_address(&self, api: &Api) -> Result<Option<IpAddr>, Failure> {
        if !self.is_running || self.mark.static_address().is_some() {
            return Ok(None);
        }
        let answer: Value = match api.get(&self.location.path("/agent/network-get-interfaces"), &Params::new()).await {
            Err(ApiError::Status(StatusCode::INTERNAL_SERVER_ERROR, _)) => return Ok(None),
            answer => answer?,
        };
        let (mac, interfaces) = (self.mark.mac_address(), answer["result"].as_array().into_iter().flatten());
        let addresses = interfaces
            .filter(|interface| {
                interface["hardware-address"].as_str().is_some_and(|has| has.eq_ignore_ascii_case(&mac))
            })
            .flat_map(|interface| interface["ip-addresses"].as_array().into_iter().flatten())
            // A virtual address has no network of its own.
            .filter(|address| address["prefix"] != 32);
        let mut addresses = addresses.filter_map(|address| address["ip-address"].as_str()?.parse::<Ipv4Addr>().ok());
        Ok(addresses.find(|address| !address.is_link_local() && !address.is_loopback()).map(IpAddr::from))
    }

    pub async fn listed(&self, api: &Api) -> Result<Listed, Failure> {
        let (mut disks, _) = self.destroyed_volumes(&self.config);
        disks.extend(self.mark.disks.get(SEED).map(|volume| printable(volume)));
        let listed = self.mark.listed(self.is_running, self.leased_address(api).await?, None);
        Ok(Listed { settings: self.settings()?, disks, ..listed })
    }
}
