//! The API's virtual address, which keepalived moves between the servers, in a unit of our own.

use std::net::{IpAddr, Ipv4Addr};

use clusterplan_engine::config::{Cluster, Vip};
use clusterplan_engine::types::names::Identity;
use clusterplan_engine::types::requirement::HostRequirement;

use super::files::{File, Style};
use super::report::Report;

/// Defines the shell functions that report on it, start it and hand it over.
pub const FUNCTIONS: &str = include_str!("scripts/vip.sh");
pub const UNIT: &str = "/etc/systemd/system/clusterplan-vip.service";
const SUPERVISOR: &str = "/etc/keepalived/clusterplan-vip.sh";

/// What a host tells of the virtual address.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// The host's own address in the network that holds it.
    pub neighbour: Option<IpAddr>,
    pub is_held: bool,
    /// The address that our unit is for, which may be a former one.
    pub set_up_for: Option<Ipv4Addr>,
}

impl Facts {
    pub fn read(report: &Report<'_>) -> Self {
        let source = |route: &str| route.split_whitespace().skip_while(|word| *word != "src").nth(1)?.parse().ok();
        Facts {
            neighbour: report.one("vip-route").and_then(source),
            is_held: report.one("vip-held").is_some(),
            set_up_for: report.one("vip-set-up").and_then(|address| address.parse().ok()),
        }
    }
}

/// What each API server needs to hold the virtual address.
pub fn needs(cluster: &Cluster) -> Vec<HostRequirement> {
    let packages = cluster.vip.into_iter().flat_map(|_| ["keepalived", "curl"]);
    packages.map(|name| HostRequirement::Package(name.into())).collect()
}

/// `client` is the path, without `.crt` or `.key`, of a credential that may ask the API whether it is ready.
pub fn files(cluster: &Cluster, node: &Identity, client: &str) -> Vec<File> {
    let Some(Vip { address, id }) = cluster.vip.filter(|_| node.serves_api()) else { return Vec::new() };
    let port = cluster.api_port();
    // Ordered after the API's services, so that at shutdown it hands the address over before they stop.
    let unit = format!(
        "[Unit]\nDescription=The virtual address of Kubernetes's API\nWants=network-online.target\n\
         After=network-online.target k3s.service kubelet.service containerd.service\nStartLimitIntervalSec=0\n\n\
         [Service]\nExecStart=/bin/sh {SUPERVISOR} {address} {id} {client} {port}\n\
         ExecStopPost=-/bin/sh -c 'ip address flush to {address}/32'\n\
         KillMode=mixed\nRestart=always\nRestartSec=2\nTimeoutStopSec=10\nOOMScoreAdjust=-900\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    let file = |path: &str, text| File { path: path.into(), mode: 0o644, style: Style::Text, restarts: false, text };
    vec![file(UNIT, unit), file(SUPERVISOR, include_str!("scripts/vip-supervisor.sh").into())]
}
