//! containerd's configuration, and `[registries]` in its terms and the kubelet's.

use clusterplan_engine::config::{Cluster, Node, Registry, SettingError};
use clusterplan_engine::types::secret::SecretRef;
use serde_json::{Map, Value, json};

use super::layout;
use crate::kubernetes::mirrors::{self, Mirror};
use crate::linux::Edition;
use crate::linux::files::{File, Style};
use crate::linux::registries::{TlsPaths, tls_files};
use crate::local::Secrets;

/// The scripts know our configuration by its first line.
pub const HEADER: &str = "# Written by clusterplan. Remove this line to keep your edits.";

/// JSON's strings are TOML's too.
fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// Each registry that has a login, with its user and password.
fn logins<'a>(cluster: &'a Cluster, secrets: &Secrets) -> Result<Vec<(&'a str, &'a str, String)>, SettingError> {
    let logins = cluster.registries.iter().filter_map(|(name, registry)| Some((name, registry.login.as_ref()?)));
    let reveal = |(name, (user, password)): (&'a String, &'a (String, SecretRef))| {
        let password =
            secrets.reveal(password).map_err(|cause| SettingError::lacking_secret("", "a secret", &cause))?;
        Ok((name.as_str(), user.as_str(), password))
    };
    logins.map(reveal).collect()
}

/// In the format of containerd 1, which containerd 2 converts. The script fills in the pause image.
pub fn containerd_configuration(cluster: &Cluster, node: &Node, secrets: &Secrets) -> Result<String, SettingError> {
    const CRI: &str = "plugins.\"io.containerd.grpc.v1.cri\"";
    let root = node.data_dir.as_ref().map(|folder| format!("root = \"{folder}/containerd\"\n")).unwrap_or_default();
    let mut text = format!(
        "{HEADER}\nversion = 2\n{root}\n[{CRI}]\nsandbox_image = \"\"\n\n[{CRI}.cni]\nbin_dir = \"/opt/cni/bin\"\n\n\
         [{CRI}.registry]\nconfig_path = \"/etc/containerd/certs.d\"\n\n\
         [{CRI}.containerd.runtimes.runc]\nruntime_type = \"io.containerd.runc.v2\"\n\n\
         [{CRI}.containerd.runtimes.runc.options]\nSystemdCgroup = true\n"
    );
    for (name, user, password) in logins(cluster, secrets)? {
        let host = quoted(mirrors::host_of(name));
        text += &format!(
            "\n[{CRI}.registry.configs.{host}.auth]\nusername = {}\npassword = {}\n",
            quoted(user),
            quoted(&password)
        );
    }
    Ok(text)
}

/// containerd reads a registry's file at each pull. The kubelet's logins also serve a containerd that keeps its own configuration.
pub fn files(cluster: &Cluster, secrets: &Secrets, edition: Edition) -> Result<Vec<File>, SettingError> {
    let file = |(name, registry): (&String, &Registry)| {
        let folder = match name.rsplit_once(':') {
            _ if name == "*" => "_default".into(),
            Some((host, port)) => format!("{host}_{port}_"),
            None => name.clone(),
        };
        if folder.contains(':') {
            return Err(SettingError::new(
                "",
                format!("containerd has no folder for the registry {name}"),
                "give it a DNS name",
            ));
        }
        let path = format!("/etc/containerd/certs.d/{folder}/hosts.toml");
        let mirrors = mirrors::of(cluster, name, registry, edition.mirrors(cluster, name, registry))?;
        let text = hosts(cluster, name, registry, &mirrors);
        Ok(File { path, mode: 0o644, style: Style::Text, restarts: false, text })
    };
    // First, so that no pull finds a registry's file without those that it names.
    let mut files = tls_files(cluster, layout::REGISTRY_CERTIFICATES, false, secrets)?;
    files.extend(cluster.registries.iter().map(file).collect::<Result<Vec<_>, _>>()?);
    let login = |(name, user, password): (&str, &str, String)| {
        (name.to_owned(), json!({ "username": user, "password": password }))
    };
    let logins: Map<_, _> = logins(cluster, secrets)?.into_iter().map(login).collect();
    files.extend(
        (!logins.is_empty()).then(|| File::json("/var/lib/kubelet/config.json", &json!({ "auths": logins }), true)),
    );
    Ok(files)
}

fn tls_settings(name: &str, registry: &Registry) -> String {
    let TlsPaths { authority, client } = TlsPaths::of(layout::REGISTRY_CERTIFICATES, name, registry);
    let lines = [
        authority.map(|path| format!("ca = {}\n", quoted(&path))),
        client.map(|(certificate, key)| format!("client = [[{}, {}]]\n", quoted(&certificate), quoted(&key))),
        registry.insecure.then(|| "skip_verify = true\n".into()),
    ];
    lines.into_iter().flatten().collect()
}

fn hosts(cluster: &Cluster, name: &str, registry: &Registry, mirrors: &[Mirror]) -> String {
    // containerd 1.6 ignores a file that has no `host` table.
    let mut text = tls_settings(name, registry) + "[host]\n";
    for Mirror { url, overrides_path } in mirrors {
        let host = url.split('/').nth(2).unwrap_or_default().to_lowercase();
        let tls = cluster.registries.get(&host).map(|mirror| tls_settings(&host, mirror)).unwrap_or_default();
        let path = if *overrides_path { "override_path = true\n" } else { "" };
        text += &format!("\n[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n{path}{tls}", quoted(url));
    }
    text
}
