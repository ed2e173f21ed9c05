//! Builds cluster files.

use super::VERSION;

/// A line for the `[nodes]` table.
pub fn node(name: &str, host: &str, more: &str) -> String {
    let role = if name.starts_with("cp") { "server" } else { "agent" };
    format!("{name} = {{ role = \"{role}\", host = \"{host}\"{}{more} }}\n", if more.is_empty() { "" } else { ", " })
}

/// Servers `cp-1`… and agents `w-1`…, each on a host of its own name. It ends in the `[nodes]` table.
pub fn cluster(servers: usize, agents: usize) -> String {
    let names =
        (1..=servers).map(|number| format!("cp-{number}")).chain((1..=agents).map(|number| format!("w-{number}")));
    let nodes: String = names.map(|name| node(&name, &format!("{name}.example.com"), "")).collect();
    format!("[cluster]\nname = \"shop\"\nversion = \"{VERSION}\"\n\n[defaults]\n\n[nodes]\n{nodes}")
}

/// `file` is one that [`cluster`] made.
pub fn on_kubeadm(file: &str) -> String {
    file.replace("+k3s1\"", "\"\ndistribution = 'kubeadm'")
}

/// `file` is one that [`cluster`] made.
pub fn on_talos(file: &str) -> String {
    let cluster = "\"\ndistribution = 'talos'\nendpoint = 'api'\n[talos]\nversion = 'v1.12.6'\nsecrets.env = 'A'";
    file.replace("+k3s1\"", cluster).replace("[nodes]", "talos.disk = '/dev/sda'\n[nodes]")
}

/// `file` is one that [`cluster`] made.
pub fn with_defaults(file: &str, defaults: &str) -> String {
    file.replace("[nodes]", &format!("{defaults}\n[nodes]"))
}
