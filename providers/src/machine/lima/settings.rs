//! The `lima` table of a node, and the instance that it describes.

use clusterplan_engine::config::{ProviderContext, SettingError};
use clusterplan_engine::types::machine::{MachineSettings, MachineSpec};
use clusterplan_engine::types::names::{ClusterName, Role};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::machine::provider::ProviderSession;
use crate::machine::vm::Size;

/// A Lima VM.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Written {
    /// 2 by default.
    cpus: Option<i64>,
    /// "4GiB" by default.
    memory: Option<String>,
    /// "30GiB" by default. It can only grow.
    disk: Option<String>,
    /// One of Lima's images, "ubuntu-24.04" by default; or a URL, or a path on the VM's host. Changing it replaces the VM.
    image: Option<String>,
    /// Folders of the host. None by default.
    mounts: Option<Vec<Mount>>,
    /// "user-v2", "shared" or "bridged". It cannot change, except on a tailnet.
    network: Option<String>,
    /// Whether the VM starts with its host: at login, or at boot on a Mac that nobody is logged in to. True by default.
    autostart: Option<bool>,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Mount {
    /// An absolute path on the host, or one that starts with `~`.
    location: Option<String>,
    /// The same as `location` by default.
    mount_point: Option<String>,
    writable: Option<bool>,
}

/// Sizes are always in MiB, so that equal sizes are equal text.
#[derive(Deserialize, Serialize)]
pub struct Settings {
    cpus: i64,
    memory: String,
    disk: String,
    image: String,
    /// As Lima spells them.
    mounts: Vec<Value>,
    network: Network,
    pub autostart: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Network {
    UserV2,
    Shared,
    Bridged,
}

pub const OWNER: &str = "clusterplanCluster";
pub const ID: &str = "clusterplanId";
const NOTED: &str = "clusterplanSettings";

/// It holds the name, so that a clone of the VM is not ours.
pub fn mark(cluster: &ClusterName, name: &str) -> String {
    format!("{cluster}/{name}")
}

/// Lima would read `{{` as a template, and its editor does not decode every escape.
fn is_plain(text: &str) -> bool {
    !text.is_empty() && !text.contains("{{") && !text.contains(char::is_control)
}

impl Written {
    pub fn machine_spec(self, context: ProviderContext) -> Result<MachineSpec, Vec<SettingError>> {
        let mut errors = Vec::new();
        let mut require = |holds: bool, key: &str, hint: &str| {
            errors.extend((!holds).then(|| SettingError {
                key: key.into(),
                message: format!("`lima.{key}` is not valid"),
                hint: hint.into(),
            }));
        };
        let cpus = self.cpus.unwrap_or(2);
        require((1..=1024).contains(&cpus), "cpus", "write a number from 1 up");
        let [memory, disk] =
            [("memory", self.memory, "4GiB"), ("disk", self.disk, "30GiB")].map(|(key, written, default)| {
                let size = Size::try_from(written.unwrap_or(default.into()));
                size.map(String::from).inspect_err(|hint| require(false, key, hint)).unwrap_or_default()
            });
        let image = self.image.as_deref().unwrap_or("ubuntu-24.04").trim().to_owned();
        let is_public = !clusterplan_engine::types::secret::may_embed_credentials(&image);
        require(
            is_plain(&image) && is_public,
            "image",
            "name one of Lima's images, a path, or a URL without a password or query",
        );
        let mounts = self.mounts.unwrap_or_default().into_iter().map(|mount| {
            let location = mount.location.unwrap_or_default();
            let are_paths = [Some(&location), mount.mount_point.as_ref()]
                .into_iter()
                .flatten()
                .all(|path| is_plain(path) && path.starts_with(['/', '~']));
            require(are_paths, "mounts", "give each an absolute `location`");
            // Lima would refuse these only once the VM had been stopped to be edited.
            let point = mount.mount_point.as_ref().filter(|_| are_paths).unwrap_or(&location).trim_end_matches('/');
            let is_system =
                ["", "/bin", "/dev", "/etc", "/home", "/opt", "/sbin", "/tmp", "/usr", "/var"].contains(&point);
            let is_home = mount.mount_point.as_ref().is_some_and(|path| path.starts_with('~'));
            require(
                !are_paths || !(is_system || is_home),
                "mounts",
                "give it an absolute `mount_point` that is no system folder",
            );
            let mut spelled = json!({ "location": location, "writable": mount.writable == Some(true) });
            mount.mount_point.into_iter().for_each(|point| spelled["mountPoint"] = point.into());
            spelled
        });
        let mounts = mounts.collect();
        // Other machines can reach a VM only on a bridged network, which needs a Mac and root's help.
        let usual = if context.is_mixed && !context.on_tailnet { Network::Bridged } else { Network::UserV2 };
        let network =
            self.network.map_or(Some(usual), |text| serde_json::from_value(text.trim().to_lowercase().into()).ok());
        require(network.is_some(), "network", "write \"user-v2\", \"shared\" or \"bridged\"");
        let (Some(network), true) = (network, errors.is_empty()) else { return Err(errors) };

        let settings =
            Settings { cpus, memory, disk, image, mounts, network, autostart: self.autostart != Some(false) };
        Ok(MachineSpec {
            settings: json!(settings).as_object().cloned().unwrap_or_default(),
            replace: vec!["image".into(), "network".into()],
            fixed: if context.on_tailnet { Vec::new() } else { vec!["network".into()] },
            grow: vec!["disk".into()],
            // user-v2 takes the place of the first interface; the others add a second.
            interface: Some(if network == Network::UserV2 { "eth0" } else { "lima0" }.into()),
            private_network: (network != Network::Bridged).then(|| format!("Lima's network {}", json!(network))),
            shares_hardware: true,
            ..MachineSpec::default()
        })
    }
}

impl Settings {
    /// Hex keeps the note out of the way of Lima's templates.
    fn note(&self) -> String {
        hex::encode(json!(self).to_string())
    }

    /// An instance's settings: the sizes that Lima reports, and the rest as we noted it.
    pub fn of_instance(instance: &Value) -> MachineSettings {
        let noted = instance["param"][NOTED].as_str().and_then(|note| hex::decode(note).ok());
        let mut settings: MachineSettings =
            noted.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        settings.insert("cpus".into(), instance["cpus"].clone());
        for key in ["memory", "disk"] {
            settings.insert(key.into(), format!("{}MiB", instance[key].as_u64().unwrap_or(0) >> 20).into());
        }
        settings
    }

    /// The instance's file, in JSON, which is YAML too.
    pub(crate) fn instance_file(&self, at: &ProviderSession, name: &str, role: Role, id: &str) -> Value {
        let mut forwards =
            vec![json!({ "guestIP": "0.0.0.0", "guestIPMustBeZero": false, "proto": "any", "ignore": true })];
        if role == Role::Server && self.network == Network::UserV2 {
            // The host has no other way to this network. A port of its own keeps servers from contending for one.
            let digest = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
            let port = 20_000 + u16::from_be_bytes([digest.as_ref()[0], digest.as_ref()[1]]) % 10_000;
            forwards.insert(0, json!({ "guestPort": at.api_port, "hostPort": port }));
        }
        let mut file = json!({
            "minimumLimaVersion": "2.2.0",
            "cpus": self.cpus,
            "memory": self.memory,
            "disk": self.disk,
            "mounts": self.mounts,
            "containerd": { "system": false, "user": false },
            "networks": [{ "lima": self.network }],
            "portForwards": forwards,
            "param": { OWNER: mark(&at.cluster, name), ID: id, NOTED: self.note() },
            // Lima refuses a parameter that no script mentions.
            "provision": [{ "mode": "system", "script": format!("#!/bin/sh\n: \"$PARAM_{OWNER}\" \"$PARAM_{ID}\" \"$PARAM_{NOTED}\"\n") }],
        });
        match self.image.contains('/') {
            true => file["images"] = json!([{ "location": self.image }]),
            false => file["base"] = json!([format!("template:_images/{}", self.image)]),
        }
        file
    }

    /// For `limactl edit --set`.
    pub fn edit(&self) -> String {
        let values = [
            ("cpus", json!(self.cpus)),
            ("memory", json!(self.memory)),
            ("disk", json!(self.disk)),
            ("mounts", json!(self.mounts)),
        ];
        values.iter().map(|(key, value)| format!(".{key} = {value} | ")).collect::<String>()
            + &format!(".param.{NOTED} = \"{}\"", self.note())
    }
}
