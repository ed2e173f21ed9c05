//! The certificates and keys that the cluster file gives the nodes for their registries.

use clusterplan_engine::config::{Cluster, Registry, SettingError};

use super::files::{File, Style};
use crate::local::Secrets;

/// Where a node has a registry's files.
pub struct TlsPaths {
    pub authority: Option<String>,
    /// The certificate, and its key.
    pub client: Option<(String, String)>,
}

impl TlsPaths {
    /// Ours go in `folder`.
    pub fn of(folder: &str, name: &str, registry: &Registry) -> Self {
        // A host reports a file's lines after its path and a colon.
        let path = |file| format!("{folder}/{}/{file}", name.replace([':', '[', ']', '*'], "_"));
        TlsPaths {
            authority: registry.ca_file.clone().or(registry.authority.as_ref().map(|_| path("ca.crt"))),
            client: registry.client.as_ref().map(|_| (path("client.crt"), path("client.key"))),
        }
    }
}

pub fn tls_files(
    cluster: &Cluster,
    folder: &str,
    restarts: bool,
    secrets: &Secrets,
) -> Result<Vec<File>, SettingError> {
    let public = |path, text: &String| File { path, mode: 0o644, style: Style::Text, restarts, text: text.clone() };
    let mut files = Vec::new();
    for (name, registry) in &cluster.registries {
        let paths = TlsPaths::of(folder, name, registry);
        files.extend(paths.authority.zip(registry.authority.as_ref()).map(|(path, text)| public(path, text)));
        let Some(((path, key_path), (certificate, key))) = paths.client.zip(registry.client.as_ref()) else { continue };
        let lacking = |cause| SettingError::lacking_secret("", &format!("the `client_key` of {name}"), &cause);
        let text = secrets.reveal(key).map_err(lacking)?.replace("\r\n", "\n") + "\n";
        files.extend([
            public(path, certificate),
            File { path: key_path, mode: 0o600, style: Style::Secret, restarts, text },
        ]);
    }
    Ok(files)
}
