//! The web proxy, as the variables that services and scripts read.

use std::net::IpAddr;

use clusterplan_engine::config::{Cluster, Node, Proxy, SettingError, percent_encoded};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::types::masking::remember;

use super::files::{File, Style};
use crate::local::Secrets;

pub const DEFAULT_DOMAIN: &str = "cluster.local";
/// `use_proxy` in the scripts reads it too.
const VARIABLES: &str = "/etc/default/clusterplan-http-proxy";

/// Each variable's name and value.
pub fn pairs(proxy: &Proxy, domain: &str, secrets: &Secrets) -> Result<Vec<(String, String)>, SettingError> {
    let password = proxy.login.as_ref().map(|(_, password)| secrets.reveal(password)).transpose();
    let password = password.map_err(|cause| SettingError::lacking_secret("", "`proxy.password`", &cause))?;
    password.iter().filter(|_| !secrets.is_offline()).for_each(|password| remember(&percent_encoded(password)));
    Ok(proxy.environment(&password.unwrap_or_default(), domain))
}

/// No value needs quotes.
fn lines(proxy: &Proxy, domain: &str, secrets: &Secrets) -> Result<String, SettingError> {
    Ok(pairs(proxy, domain, secrets)?.iter().map(|(name, value)| format!("{name}={value}\n")).collect())
}

/// A line of `NAME=VALUE` for each variable. Empty if there is no proxy.
pub fn variables(cluster: &Cluster, domain: &str, secrets: &Secrets) -> Result<String, SettingError> {
    cluster.proxy.as_ref().map_or(Ok(String::new()), |proxy| lines(proxy, domain, secrets))
}

/// The first node that the others would try to reach through the proxy, and what to do about it.
pub fn node_behind(desired: &Desired, address_of: impl Fn(&Node) -> Option<IpAddr>) -> Option<(&Node, String)> {
    let proxy = desired.cluster.proxy.as_ref()?;
    desired.nodes.values().find_map(|node| {
        let (name, address) =
            (&node.identity.name, address_of(node).filter(|address| !proxy.is_bypassed_for(*address))?);
        let cause = format!(
            "requests to {name}, at {address}, would go to the proxy; add the nodes' network to `proxy.no_proxy`"
        );
        Some((node, cause))
    })
}

/// The variables, and a drop-in for each service that reads them. In a unit itself, any user could read the login.
pub fn files(
    proxy: Option<&Proxy>,
    domain: &str,
    services: &[&str],
    secrets: &Secrets,
) -> Result<Vec<File>, SettingError> {
    let Some(proxy) = proxy else { return Ok(Vec::new()) };
    let drop_in = |service| File {
        path: format!("/etc/systemd/system/{service}.service.d/90-clusterplan-http-proxy.conf"),
        mode: 0o644,
        style: Style::Text,
        restarts: true,
        text: format!("[Service]\nEnvironmentFile=-{VARIABLES}\n"),
    };
    let style = if proxy.login.is_some() { Style::Secret } else { Style::Text };
    let text = lines(proxy, domain, secrets)?;
    let variables = File { path: VARIABLES.into(), mode: 0o600, style, restarts: true, text };
    Ok(services.iter().map(drop_in).chain([variables]).collect())
}
