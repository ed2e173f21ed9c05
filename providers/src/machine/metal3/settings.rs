//! The `metal3` table of a node.

use std::collections::BTreeMap;

use clusterplan_engine::config::SettingError;
use clusterplan_engine::types::machine::{MachineSettings, MachineSpec};
use clusterplan_engine::types::names::is_dns_name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Settings {
    /// The name of a BareMetalHost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Takes any free host that has these labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<BTreeMap<String, String>>,
    /// The URL of Talos's disk image for OpenStack, not compressed. Changing it replaces the machine.
    pub image: Option<String>,
    /// The image's SHA-256 or SHA-512, or the URL of a file that lists it.
    pub checksum: Option<String>,
    /// "raw" by default, or "qcow2".
    pub format: Option<String>,
}

/// It is shown in plans, so it has no login and no query.
fn is_plain_url(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
    })
}

impl Settings {
    pub fn of(settings: &MachineSettings) -> Self {
        serde_json::from_value(settings.clone().into()).unwrap_or_default()
    }

    /// As `spec.image` has it.
    pub fn image(&self) -> Value {
        json!({ "url": self.image, "checksum": self.checksum, "checksumType": "auto", "format": self.format })
    }

    /// Ironic's agent writes an image as it comes, and finds that out only once the disk is overwritten.
    pub fn is_compressed(&self) -> bool {
        let image = self.image.as_deref().unwrap_or_default().to_lowercase();
        [".zst", ".zstd", ".xz", ".gz", ".bz2", ".zip"].iter().any(|suffix| image.ends_with(suffix))
    }

    pub fn machine_spec(mut self) -> Result<MachineSpec, Vec<SettingError>> {
        for text in [&mut self.host, &mut self.image, &mut self.checksum].into_iter().flatten() {
            *text = text.trim().to_owned();
        }
        let format = self.format.as_deref().unwrap_or("raw").trim().to_lowercase();
        let (image, checksum) =
            (self.image.as_deref().unwrap_or_default(), self.checksum.as_deref().unwrap_or_default());
        let is_digest = matches!(checksum.len(), 64 | 128) && checksum.bytes().all(|b| b.is_ascii_hexdigit());
        let file = image.rsplit('/').next().unwrap_or_default();
        let selects = self.selector.as_ref().is_some_and(|labels| !labels.is_empty());
        let rules = [
            (
                self.host.is_some() || selects,
                "host",
                "Metal3 needs to know which host to take",
                "set `metal3.host`, or `metal3.selector`",
            ),
            (
                self.host.as_ref().is_none_or(|host| is_dns_name(host, 253)),
                "host",
                "this is no name of a BareMetalHost",
                "write it as `kubectl get baremetalhosts` does",
            ),
            (
                is_plain_url(image),
                "image",
                "`metal3.image` needs a URL",
                "write an http or https URL, with no login or query",
            ),
            (
                !["metal-", "nocloud-"].iter().any(|prefix| file.starts_with(prefix)) && !file.ends_with(".iso"),
                "image",
                "this image would ignore the configuration that Metal3 hands it",
                "use Talos's disk image for OpenStack",
            ),
            (
                is_digest || is_plain_url(checksum),
                "checksum",
                "`metal3.checksum` needs the image's checksum",
                "write its SHA-256 or SHA-512, or a URL",
            ),
            (
                ["raw", "qcow2"].contains(&format.as_str()),
                "format",
                "this is no format of a disk image",
                "write \"raw\" or \"qcow2\"",
            ),
        ];
        let broken = rules.into_iter().filter(|(holds, ..)| !holds);
        let errors: Vec<_> = broken.map(|(_, key, message, hint)| SettingError::new(key, message, hint)).collect();
        if !errors.is_empty() {
            return Err(errors);
        }
        self.format = Some(format);
        let (mut replace, mut initial) =
            (vec!["image".into()], ["selector", "checksum", "format"].map(String::from).to_vec());
        if self.host.is_some() { &mut replace } else { &mut initial }.push("host".into());
        let settings = json!(self).as_object().cloned().unwrap_or_default();
        Ok(MachineSpec {
            settings,
            replace,
            initial,
            takes_boot_data: true,
            is_scarce: true,
            is_pinned: self.host.is_some(),
            needs_management: true,
            ..MachineSpec::default()
        })
    }
}
