//! What in a host's report would make a new node fail.

use std::collections::BTreeSet;

use clusterplan_engine::config::{Cluster, Node};
use clusterplan_engine::observed::Machine;
use clusterplan_engine::types::requirement::HostRequirement;
use clusterplan_engine::types::words::{self, printable};
use jiff::Timestamp;

use super::report::Report;

const MIN_FREE_KIB: u64 = 2 << 20;
const MAX_CLOCK_SKEW_MINUTES: i64 = 5;

/// What a node is to run with.
pub struct Demands<'a> {
    pub node: Option<&'a Node>,
    pub cluster: &'a Cluster,
    pub ports: &'a [u16],
}

pub fn of(report: &Report<'_>, machine: &Machine, demands: &Demands<'_>) -> Vec<String> {
    let mut obstacles = Vec::new();
    let awaits_tailnet = demands.node.is_some_and(|node| node.needs.contains(&HostRequirement::Tailnet))
        && !machine.met.contains(&HostRequirement::Tailnet);
    if machine.addresses.len() < demands.cluster.network.pod_cidrs.len() && !awaits_tailnet {
        obstacles.push("it has no default route, or lacks an address of each of the pod network's families (IPv4, IPv6) on its interface".into());
    }
    for (key, network) in demands.cluster.network.internal() {
        let inside = machine.addresses.iter().filter(|address| network.contains(*address));
        obstacles.extend(
            inside.map(|address| format!("its address {address} is inside `{key}` {network}; choose another network")),
        );
    }
    let port_of = |line: &&str| u16::from_str_radix(line.split_whitespace().nth(1)?.rsplit(':').next()?, 16).ok();
    let taken: BTreeSet<u16> =
        report.all("listener").iter().filter_map(port_of).filter(|port| demands.ports.contains(port)).collect();
    obstacles.extend(taken.iter().map(|port| format!("port {port} is in use; stop what listens there")));
    let free = report.all("disk").last().and_then(|line| line.split_whitespace().nth(3)?.parse::<u64>().ok());
    if free.is_some_and(|free| free < MIN_FREE_KIB) {
        let folder = demands.node.and_then(|node| node.data_dir.as_deref()).unwrap_or("/var/lib");
        obstacles.push(format!("it has less than 2 GiB free under {folder}; make room"));
    }
    obstacles.extend(report.all("mount").iter().filter_map(|line| noexec_mount(line)));
    let wanted = demands.node.iter().flat_map(|node| &node.needs).chain(&machine.own_needs);
    let lacking = wanted.filter(|need| need.is_installed() && !machine.met.contains(need));
    let lacking =
        words::list(lacking.map(|need| need.to_string().rsplit(' ').next().unwrap_or_default().to_owned()), 9);
    if let Some(cure) = report.one("immutable").filter(|_| !lacking.is_empty()) {
        obstacles.push(printable(&format!("its /usr is read-only, and it lacks {lacking}; {cure}")));
    }
    if report.one("cloud-setup").is_some_and(breaks_pod_routes) {
        obstacles.push("before NetworkManager 1.32, nm-cloud-setup breaks the pods' routes; disable nm-cloud-setup.service and its timer, and reboot".into());
    }
    let skew = report.clock().map_or(0, |theirs| Timestamp::now().duration_since(theirs).as_mins().abs());
    if skew >= MAX_CLOCK_SKEW_MINUTES {
        obstacles.push(format!("its clock is {skew} minutes from this machine's, and certificates need them close; set up time synchronisation"));
    }
    obstacles
}

/// The line has a folder that programs run from, and then the options and the place of its mount.
fn noexec_mount(line: &str) -> Option<String> {
    let (folder, mount) = line.split_once(':')?;
    let (options, target) = mount.split_once(' ')?;
    options.split(',').any(|option| option == "noexec").then(|| {
        printable(&format!(
            "{target} is mounted noexec, and programs must run from {folder}; \
             mount it with `exec`, or give that folder a mount of its own"
        ))
    })
}

fn breaks_pod_routes(network_manager_version: &str) -> bool {
    let numbers: Vec<u32> = network_manager_version.split('.').map_while(|part| part.parse().ok()).collect();
    numbers[..] < [1, 32][..]
}
