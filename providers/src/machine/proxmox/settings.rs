//! The `proxmox` table of a node.

use clusterplan_engine::config::schema::Secret;
use clusterplan_engine::config::{ProviderContext, SettingError};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{MachineSettings, MachineSpec};
use clusterplan_engine::types::names::{Zone, is_dns_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::tls::Fingerprint;
use crate::machine::vm;

/// In characters. The settings are noted in the VM's description, which holds 8192.
const MAX_KEYS_LENGTH: usize = 4000;

/// A VM on Proxmox VE.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Written {
    /// Where the API is, such as "https://pve1.example.com:8006".
    url: Option<String>,
    /// An API token, as USER@REALM!NAME=SECRET.
    #[schemars(with = "Option<Secret>")]
    token: Option<Value>,
    /// The path of the CA that signed the API's certificate, such as a copy of /etc/pve/pve-root-ca.pem.
    ca: Option<String>,
    /// The SHA-256 fingerprint of the API's certificate, in place of `ca`.
    fingerprint: Option<String>,
    /// The name or number of a template to clone, in place of `image`. Changing it replaces the VM.
    template: Option<Template>,
    /// The Proxmox node to make the VM on; by default the one that its zone names. Changing it replaces the VM.
    node: Option<String>,
    /// The storage for disks, "local-lvm" by default. Changing it replaces the VM.
    storage: Option<String>,
    /// The storage for images and for the VM's first-boot data, "local" by default.
    file_storage: Option<String>,
    /// "vmbr0" by default. Changing it replaces the VM.
    bridge: Option<String>,
    /// A VLAN's tag. Changing it replaces the VM.
    vlan: Option<i64>,
    /// The model of CPU that the guest sees, such as "host". "x86-64-v2-AES" by default.
    cpu_type: Option<String>,
    #[serde(flatten)]
    common: vm::Written,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Template {
    Name(String),
    Number(i64),
}

/// One machine's keys beside those of [`vm::Settings`], with the defaults filled in.
#[derive(Deserialize, Serialize)]
pub struct Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub storage: String,
    pub file_storage: String,
    pub bridge: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan: Option<i64>,
    pub cpu_type: String,
}

impl Settings {
    pub fn of(settings: &MachineSettings) -> Result<Self, Failure> {
        vm::read_settings(settings)
    }
}

/// The root of the API, from the address of the web interface or of the API itself.
pub fn api_url(text: &str) -> Option<Url> {
    let url = Url::parse(text.trim()).ok()?;
    let is_plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    let is_root = ["", "/api2/json"].contains(&url.path().trim_end_matches('/'));
    url.join("/api2/json").ok().filter(|url| url.scheme() == "https" && is_plain && is_root)
}

/// These names go into lists of properties, where a comma or an equals sign would begin another.
fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Written {
    fn errors(&self, own: &Settings) -> Vec<SettingError> {
        let missing = |key: &str, hint: &str| SettingError::new(key, format!("`proxmox.{key}` is missing"), hint);
        let invalid = |key: &str, hint: &str| SettingError::new(key, format!("`proxmox.{key}` is not valid"), hint);
        let both = |key: &str, other: &str| {
            SettingError::new(key, format!("`proxmox.{key}` and `proxmox.{other}` are both set"), "keep one of them")
        };
        let (image, as_shown) = (self.common.image.as_deref(), "write its name as Proxmox shows it");
        let url_hint = "write the API's address, such as \"https://pve1.example.com:8006\"";
        let is_name = |name: &String| is_dns_name(&name.to_lowercase(), 253);
        let rules = [
            (self.url.is_some(), missing("url", url_hint)),
            (self.url.as_deref().is_none_or(|url| api_url(url).is_some()), invalid("url", url_hint)),
            (self.token.is_some(), missing("token", "say where an API token is, as in { env = \"PROXMOX_TOKEN\" }")),
            (self.ca.is_none() || self.fingerprint.is_none(), both("fingerprint", "ca")),
            (
                self.fingerprint.as_deref().is_none_or(|text| Fingerprint::parse(text).is_some()),
                invalid("fingerprint", "copy the SHA-256 fingerprint that `pvenode cert info` shows"),
            ),
            (
                image.is_some() || own.template.is_some(),
                missing("image", "add it with its `checksum`, or a `template`"),
            ),
            (image.is_none() || own.template.is_none(), both("template", "image")),
            (
                image.is_none_or(|image| !image.trim().starts_with('/')),
                invalid("image", "write a URL: Proxmox lets no token read a path"),
            ),
            (own.template.as_ref().is_none_or(is_name), invalid("template", "write a template's name or number")),
            (own.node.as_ref().is_none_or(is_name), invalid("node", as_shown)),
            (is_identifier(&own.storage), invalid("storage", as_shown)),
            (is_identifier(&own.file_storage), invalid("file_storage", as_shown)),
            (is_identifier(&own.bridge), invalid("bridge", as_shown)),
            (is_identifier(&own.cpu_type), invalid("cpu_type", as_shown)),
            (own.vlan.is_none_or(|tag| (1..=4094).contains(&tag)), invalid("vlan", "write a number from 1 to 4094")),
            (
                json!(self.common.authorized_keys).to_string().len() < MAX_KEYS_LENGTH,
                invalid("authorized_keys", "list fewer keys, or shorter ones: they are noted in the VM's description"),
            ),
        ];
        rules.into_iter().filter(|(holds, _)| !holds).map(|(_, error)| error).collect()
    }

    pub fn machine_spec(self, context: ProviderContext) -> Result<MachineSpec, Vec<SettingError>> {
        let or = |text: &Option<String>, default: &str| text.as_deref().unwrap_or(default).trim().to_owned();
        let own = Settings {
            template: self.template.as_ref().map(|template| match template {
                Template::Name(name) => name.trim().to_lowercase(),
                Template::Number(number) => number.to_string(),
            }),
            node: self.node.as_ref().map(|node| node.trim().to_lowercase()),
            storage: or(&self.storage, "local-lvm"),
            file_storage: or(&self.file_storage, "local"),
            bridge: or(&self.bridge, "vmbr0"),
            vlan: self.vlan,
            cpu_type: or(&self.cpu_type, "x86-64-v2-AES"),
        };
        let mut errors = self.errors(&own);
        let common = self.common.machine_spec("proxmox", context).map_err(|more| errors.extend(more));
        let (Ok(mut spec), true) = (common, errors.is_empty()) else { return Err(errors) };

        spec.settings.extend(json!(own).as_object().cloned().unwrap_or_default());
        spec.replace.extend(["template", "node", "storage", "bridge", "vlan"].map(String::from));
        spec.initial.push("file_storage".into());
        spec.zone = own.node.map(Zone::new);
        Ok(spec)
    }
}
