//! Where things are on a node: the layout of K3s's own install script.

use clusterplan_engine::config::Node;
use clusterplan_engine::types::names::Role;

use crate::linux::Report;
use crate::linux::marker::FOLDER;

pub const DEFAULT_DATA: &str = "/var/lib/rancher/k3s";
pub const CONFIG: &str = "/etc/rancher/k3s/config.yaml";
pub const TOKEN: &str = "/etc/rancher/k3s/token";
pub const AGENT_TOKEN: &str = "/etc/rancher/k3s/agent-token";
/// Says which server to join through. It is apart from the config, so that changing it restarts nothing.
pub const JOIN: &str = "/etc/rancher/k3s/config.yaml.d/50-clusterplan-join.yaml";

pub fn data(node: &Node) -> &str {
    node.data_dir.as_deref().unwrap_or(DEFAULT_DATA)
}

/// The folder that the host uses, whatever the cluster file says.
pub fn data_on_host<'a>(report: &Report<'a>) -> &'a str {
    report.one("data").unwrap_or(DEFAULT_DATA)
}

pub fn service(role: Role) -> &'static str {
    match role {
        Role::Server => "k3s",
        Role::Agent => "k3s-agent",
    }
}

pub fn unit_path(role: Role) -> String {
    format!("/etc/systemd/system/{}.service", service(role))
}

pub fn unit(role: Role) -> String {
    let service = service(role);
    let specific =
        format!("EnvironmentFile=-/etc/systemd/system/{service}.service.env\nExecStart=/usr/local/bin/k3s {role}\n");
    [include_str!("scripts/k3s.service"), &specific].concat()
}

/// Files whose content is settled at the join. The marker's folder holds the originals.
pub fn private_files(role: Role) -> &'static [&'static str] {
    match role {
        Role::Server => &[TOKEN, JOIN, AGENT_TOKEN],
        Role::Agent => &[TOKEN, JOIN],
    }
}

/// Our copy of a file, as the service was last started with it.
pub fn applied_copy(path: &str) -> String {
    format!("{}/applied/{}", FOLDER, path.rsplit('/').next().unwrap_or(path))
}
