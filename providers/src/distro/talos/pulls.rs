//! How a node reaches registries: `[proxy]` and `[registries]`, as patches to a machine configuration.

use clusterplan_engine::config::{Cluster, Node, Registry, SettingError};
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::secret::SecretRef;
use serde_json::{Map, Value, json};

use super::{patch, schema};
use crate::kubernetes::mirrors::{self, Mirror};
use crate::linux::proxy;
use crate::local::Secrets;

pub const LOGIN_KIND: &str = "RegistryAuthConfig";

/// These patches hold secrets.
pub fn patches(cluster: &Cluster, node: &Node, secrets: &Secrets) -> Result<Vec<Value>, SettingError> {
    let mut patches = Vec::from_iter(of_proxy(cluster, node, secrets)?);
    for (name, registry) in &cluster.registries {
        check(name, registry)?;
        patches.extend(of_registry(cluster, name, registry, secrets)?);
    }
    Ok(patches)
}

fn of_proxy(cluster: &Cluster, node: &Node, secrets: &Secrets) -> Result<Option<Value>, SettingError> {
    let Some(settings) = &cluster.proxy else { return Ok(None) };
    let documents = patch::of_user(node);
    let domain = documents.rev().find_map(|document| schema::field(document, "/cluster/network/dnsDomain")?.as_str());
    let pairs = proxy::pairs(settings, domain.unwrap_or(proxy::DEFAULT_DOMAIN), secrets)?;
    let variables: Map<_, _> = pairs.into_iter().map(|(name, value)| (name, value.into())).collect();
    let mut document = json!({ "machine": { "env": variables } });
    // The API server calls out for OIDC and webhooks. Its pod shows its variables, so a login cannot be among them.
    if node.identity.role == Role::Server && settings.login.is_none() {
        patch::set(&mut document, "cluster.apiServer.env", variables.into());
    }
    Ok(Some(document))
}

fn has_tls(registry: &Registry) -> bool {
    registry.authority.is_some() || registry.client.is_some() || registry.insecure
}

fn check(name: &str, registry: &Registry) -> Result<(), SettingError> {
    if registry.ca_file.is_some() {
        let message = format!("the `ca_file` of {name} is a path on the nodes, and Talos reads none");
        Err(SettingError::new("", message, "name a local file in `ca`"))
    } else if name == "*" && (has_tls(registry) || registry.login.is_some()) {
        let message = "Talos takes only `mirrors` and `rewrite` for the registry \"*\"";
        Err(SettingError::new("", message, "put the rest under the [registries.\"HOST\"] that it is for"))
    } else {
        Ok(())
    }
}

fn of_registry(
    cluster: &Cluster,
    name: &str,
    registry: &Registry,
    secrets: &Secrets,
) -> Result<Vec<Value>, SettingError> {
    let reveal = |secret: &SecretRef| {
        secrets.reveal(secret).map_err(|cause| SettingError::lacking_secret("", &format!("a secret of {name}"), &cause))
    };
    let document = |kind: &str, name: &str| json!({ "apiVersion": "v1alpha1", "kind": kind, "name": name });
    let host = mirrors::host_of(name);
    let mut documents = Vec::new();
    let mut mirrors = mirrors::of(cluster, name, registry, cluster.mirrors_of(name, registry))?;
    // containerd's fallback to the registry itself would lack its TLS settings.
    let is_listed = mirrors.iter().any(|mirror| mirror.url.split('/').nth(2) == Some(host));
    if has_tls(registry) && !is_listed && (!mirrors.is_empty() || host != name) {
        mirrors.push(Mirror { url: format!("https://{host}"), overrides_path: false });
    }
    if !mirrors.is_empty() {
        let endpoint = |Mirror { url, overrides_path }| match overrides_path {
            true => json!({ "url": url, "overridePath": true }),
            false => json!({ "url": url }),
        };
        let mut mirror = document("RegistryMirrorConfig", name);
        mirror["endpoints"] = mirrors.into_iter().map(endpoint).collect();
        documents.push(mirror);
    }
    if let Some((username, password)) = &registry.login {
        let mut login = document(LOGIN_KIND, host);
        (login["username"], login["password"]) = (json!(username), reveal(password)?.into());
        documents.push(login);
    }
    if has_tls(registry) {
        let mut tls = document("RegistryTLSConfig", host);
        patch::set(&mut tls, "ca", json!(registry.authority));
        patch::set(&mut tls, "insecureSkipVerify", json!(registry.insecure.then_some(true)));
        if let Some((certificate, key)) = &registry.client {
            tls["clientIdentity"] = json!({ "cert": certificate, "key": reveal(key)?.replace("\r\n", "\n") + "\n" });
        }
        documents.push(tls);
    }
    Ok(documents)
}
