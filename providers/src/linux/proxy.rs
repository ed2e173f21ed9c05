//! The web proxy, as the variables that services and scripts read.

use clusterplan_engine::config::{Cluster, SettingError, percent_encoded};
use clusterplan_engine::types::masking::remember;

use super::files::{File, Style};
use crate::local::Secrets;

pub const DEFAULT_DOMAIN: &str = "cluster.local";
/// `use_proxy` in the scripts reads it too.
const VARIABLES: &str = "/etc/default/clusterplan-http-proxy";

/// A line of `NAME=VALUE` for each variable. No value needs quotes. Empty if there is no proxy.
pub fn variables(cluster: &Cluster, domain: &str, secrets: &Secrets) -> Result<String, SettingError> {
    let Some(proxy) = &cluster.proxy else { return Ok(String::new()) };
    let password = proxy.login.as_ref().map(|(_, password)| secrets.reveal(password)).transpose();
    let password = password.map_err(|cause| SettingError::lacking_secret("", "`proxy.password`", &cause))?;
    password.iter().filter(|_| !secrets.is_offline()).for_each(|password| remember(&percent_encoded(password)));
    let environment = proxy.environment(&password.unwrap_or_default(), domain);
    Ok(environment.iter().map(|(name, value)| format!("{name}={value}\n")).collect())
}

/// The variables, and a drop-in for each service that reads them. In a unit itself, any user could read the login.
pub fn files(cluster: &Cluster, domain: &str, services: &[&str], secrets: &Secrets) -> Result<Vec<File>, SettingError> {
    let Some(proxy) = &cluster.proxy else { return Ok(Vec::new()) };
    let drop_in = |service| File {
        path: format!("/etc/systemd/system/{service}.service.d/90-clusterplan-http-proxy.conf"),
        mode: 0o644,
        style: Style::Text,
        restarts: true,
        text: format!("[Service]\nEnvironmentFile=-{VARIABLES}\n"),
    };
    let style = if proxy.login.is_some() { Style::Secret } else { Style::Text };
    let text = variables(cluster, domain, secrets)?;
    let variables = File { path: VARIABLES.into(), mode: 0o600, style, restarts: true, text };
    Ok(services.iter().map(drop_in).chain([variables]).collect())
}
