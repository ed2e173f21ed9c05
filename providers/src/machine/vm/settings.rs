//! The keys that every provider of VMs has.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use clusterplan_engine::config::{ProviderContext, SettingError};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{MachineSettings, MachineSpec};
use clusterplan_engine::types::secret::may_embed_credentials;
use ipnet::Ipv4Net;
use russh::keys::PublicKey;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::address;

/// The name of the disk that holds the image.
pub const SYSTEM_DISK: &str = "system";
/// The seed's name among a mark's disks.
pub const SEED: &str = "seed";
/// A disk's serial number holds its name, and virtio's has 20 bytes.
const MAX_DISK_NAME_LENGTH: usize = 20;
const MAX_DISKS: usize = 16;

// A provider's own table takes these in with `#[serde(flatten)]`.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Written {
    /// The URL of a cloud image, raw or qcow2, or its path on the hypervisor. Changing it replaces the VM.
    pub image: Option<String>,
    /// The image's SHA-256 or SHA-512.
    pub checksum: Option<String>,
    /// 2 by default.
    pub cpus: Option<i64>,
    /// "4GiB" by default.
    pub memory: Option<String>,
    /// "30GiB" by default. It can only grow.
    pub disk: Option<String>,
    /// More disks, as names with sizes. Each can only grow.
    pub disks: Option<BTreeMap<String, String>>,
    /// Such as "192.0.2.11/24", or for a pool "192.0.2.20-192.0.2.29/24". DHCP by default. Changing it replaces the VM.
    pub address: Option<String>,
    /// The router, for a static address.
    pub gateway: Option<String>,
    /// Name servers, for a static address. The gateway by default.
    pub dns: Option<Vec<String>>,
    /// A free address for the extra server that covers for one being replaced.
    pub surge_address: Option<String>,
    /// Public SSH keys that may log in to a new VM, beside that of whoever makes it.
    pub authorized_keys: Option<Vec<String>>,
}

/// It is written in MiB, so that equal sizes are equal text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size {
    pub mebibytes: u64,
}

impl Size {
    pub fn bytes(self) -> u64 {
        self.mebibytes << 20
    }
}

impl TryFrom<String> for Size {
    type Error = &'static str;

    /// "8G", "8GB" and "8GiB" are the same.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let read = || {
            let text = text.trim().to_lowercase();
            let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
            let power = ["m", "g", "t"]
                .iter()
                .position(|prefix| ["", "b", "i", "ib"].iter().any(|rest| unit == format!("{prefix}{rest}")))?;
            let size = number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32);
            (256.0..=1e9).contains(&size).then(|| Size { mebibytes: size.round_ties_even() as u64 })
        };
        read().ok_or("write a size of at least 256MiB with its unit, such as \"8GiB\"")
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        format!("{}MiB", size.mebibytes)
    }
}

/// One machine's, with the defaults filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// In lower-case hexadecimal. Its length tells the algorithm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
    pub cpus: u32,
    pub memory: Size,
    pub disk: Size,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub disks: BTreeMap<String, Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Ipv4Net>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dns: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub authorized_keys: Vec<String>,
}

/// It ignores the keys that `Part` does not have.
pub fn read_settings<Part: DeserializeOwned>(settings: &MachineSettings) -> Result<Part, Failure> {
    serde_json::from_value(settings.clone().into())
        .map_err(|error| Failure::new(format!("the settings noted in the VM are damaged: {error}")))
}

/// The algorithm of a valid checksum.
pub fn algorithm_of(checksum: &str) -> &'static str {
    if checksum.len() == 64 { "sha256" } else { "sha512" }
}

impl Settings {
    pub fn of(settings: &MachineSettings) -> Result<Self, Failure> {
        read_settings(settings)
    }

    /// The system's disk first.
    pub fn all_disks(&self) -> impl Iterator<Item = (&str, Size)> {
        std::iter::once((SYSTEM_DISK, self.disk)).chain(self.disks.iter().map(|(name, size)| (name.as_str(), *size)))
    }
}

struct Errors<'a> {
    provider: &'a str,
    found: Vec<SettingError>,
}

impl Errors<'_> {
    /// The error is a hint.
    fn check<T>(&mut self, key: &str, result: Result<T, impl ToString>) -> Option<T> {
        let message = format!("`{}.{key}` is not valid", self.provider);
        result.map_err(|hint| self.found.push(SettingError::new(key, message, hint.to_string()))).ok()
    }

    fn missing(&mut self, key: &str, needed_by: &str, hint: &str) {
        let message = format!("`{0}.{needed_by}` needs `{0}.{key}`", self.provider);
        self.found.push(SettingError::new(needed_by, message, hint));
    }
}

fn image(text: &str, context: ProviderContext) -> Result<String, &'static str> {
    let (text, file) = (text.trim(), text.trim().rsplit('/').next().unwrap_or_default().to_lowercase());
    let is_url = Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    if !(is_url || text.starts_with('/')) || may_embed_credentials(text) || text.contains(char::is_control) {
        Err("write an http or https URL with no login or query, or an absolute path")
    } else if [".xz", ".gz", ".zst", ".bz2", ".zip", ".tar", ".iso", ".ova"].iter().any(|end| file.ends_with(end)) {
        Err("name a disk image, qcow2 or raw, that is neither compressed nor an installer")
    } else if context.boots_from_data && ["metal-", "openstack-"].iter().any(|start| file.starts_with(start)) {
        Err("this image would ignore the configuration that it is handed; use the one for nocloud")
    } else {
        Ok(text.to_owned())
    }
}

fn checksum(text: &str) -> Result<String, &'static str> {
    let text = text.trim().to_lowercase();
    let (digits, lengths) = match text.split_once(':') {
        Some(("sha256", digits)) => (digits, &[64][..]),
        Some(("sha512", digits)) => (digits, &[128][..]),
        _ => (text.as_str(), &[64, 128][..]),
    };
    let is_digest = lengths.contains(&digits.len()) && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_digest.then(|| digits.to_owned()).ok_or("write the image's SHA-256 or SHA-512, in hexadecimal")
}

fn disks(written: BTreeMap<String, String>) -> Result<BTreeMap<String, Size>, String> {
    let mut disks = BTreeMap::new();
    for (name, size) in written {
        let name = name.trim().to_lowercase();
        let is_name = (1..=MAX_DISK_NAME_LENGTH).contains(&name.len())
            && name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if !is_name || [SYSTEM_DISK, SEED].contains(&name.as_str()) || disks.insert(name, size.try_into()?).is_some() {
            return Err(format!(
                "give each disk a name of its own, of up to {MAX_DISK_NAME_LENGTH} letters, digits and `-`, other than \"system\" and \"seed\""
            ));
        }
    }
    if disks.len() > MAX_DISKS { Err(format!("list at most {MAX_DISKS}")) } else { Ok(disks) }
}

/// Without their comments.
fn public_keys(texts: Vec<String>, context: ProviderContext) -> Result<Vec<String>, &'static str> {
    if context.boots_from_data && !texts.is_empty() {
        return Err("remove it: this distribution has no SSH");
    }
    let read = |text: &String| {
        PublicKey::from(PublicKey::from_openssh(text.trim()).ok()?.key_data().clone()).to_openssh().ok()
    };
    texts.iter().map(read).collect::<Option<_>>().ok_or("list public keys, each as its `.pub` file has it")
}

impl Written {
    /// The provider adds its own keys, and says whether it can do without `image`.
    pub fn machine_spec(self, provider: &str, context: ProviderContext) -> Result<MachineSpec, Vec<SettingError>> {
        let mut errors = Errors { provider, found: Vec::new() };
        match (&self.image, &self.checksum) {
            (Some(_), None) => errors.missing("checksum", "image", "add the image's SHA-256 or SHA-512"),
            (None, Some(_)) => errors.missing("image", "checksum", "add the image, or remove the checksum"),
            _ => {}
        }
        match (&self.address, &self.gateway) {
            (Some(_), None) => errors.missing("gateway", "address", "add the router's address"),
            (Some(_), Some(_)) => {}
            (None, _) => {
                let others = [
                    ("gateway", self.gateway.is_some()),
                    ("dns", self.dns.is_some()),
                    ("surge_address", self.surge_address.is_some()),
                ];
                for (key, _) in others.into_iter().filter(|(_, is_set)| *is_set) {
                    errors.missing("address", key, "add a static address, or remove this and leave all to DHCP");
                }
            }
        }
        let image = self.image.and_then(|text| errors.check("image", image(&text, context)));
        let checksum = self.checksum.and_then(|text| errors.check("checksum", checksum(&text)));
        let cpus = u32::try_from(self.cpus.unwrap_or(2)).ok().filter(|cpus| (1..=1024).contains(cpus));
        let cpus = errors.check("cpus", cpus.ok_or("write a number from 1 to 1024"));
        let [memory, disk] = [("memory", self.memory, "4GiB"), ("disk", self.disk, "30GiB")]
            .map(|(key, written, default)| errors.check(key, Size::try_from(written.unwrap_or(default.into()))));
        let disks = errors.check("disks", disks(self.disks.unwrap_or_default())).unwrap_or_default();
        let authorized_keys = public_keys(self.authorized_keys.unwrap_or_default(), context);
        let authorized_keys = errors.check("authorized_keys", authorized_keys).unwrap_or_default();
        let mut addresses = self.address.and_then(|text| errors.check("address", address::range(&text, context.count)));
        let [gateway, surge] = [("gateway", self.gateway), ("surge_address", self.surge_address)]
            .map(|(key, text)| errors.check(key, address::neighbour(&text?, addresses.as_ref()?)));
        if surge.is_some() && surge == gateway {
            errors.check::<()>("surge_address", Err("it is the gateway's; choose a free address"));
        }
        addresses.iter_mut().for_each(|addresses| addresses.surge = surge);
        let dns = self.dns.and_then(|texts| errors.check("dns", address::name_servers(&texts)));
        let dns = dns.unwrap_or_else(|| gateway.into_iter().map(IpAddr::from).collect());
        let (Some(cpus), Some(memory), Some(disk), true) = (cpus, memory, disk, errors.found.is_empty()) else {
            return Err(errors.found);
        };

        let address = addresses.and_then(|range| Ipv4Net::new(range.first, range.prefix_length).ok());
        let settings = Settings { image, checksum, cpus, memory, disk, disks, address, gateway, dns, authorized_keys };
        let keys = |keys: &[&str]| keys.iter().map(ToString::to_string).collect();
        Ok(MachineSpec {
            settings: json!(settings).as_object().cloned().unwrap_or_default(),
            // The guest reads its network's settings only at its first boot.
            replace: keys(&["image", "address", "gateway", "dns"]),
            grow: keys(&["disk", "disks"]),
            // An image's URL may serve a newer build one day, and that alone replaces no VM.
            initial: keys(&["checksum", "authorized_keys"]),
            takes_boot_data: context.boots_from_data,
            addresses,
            disks: settings.all_disks().map(|(name, _)| name.to_owned()).collect(),
            ..MachineSpec::default()
        })
    }
}
