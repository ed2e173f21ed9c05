//! Reads what any host reports about itself, and foresees what would make a new node fail.

use std::collections::BTreeSet;
use std::net::IpAddr;

use clusterplan_engine::config::{Cluster, Node};
use clusterplan_engine::observed::{Machine, Packaging, Seen};
use clusterplan_engine::types::addressing::Candidate;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::MachineId;
use clusterplan_engine::types::requirement::HostRequirement;
use clusterplan_engine::types::words::{self, printable};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::report::Report;
use super::{firewall, marker};

const LEAST_FREE_KIB: u64 = 2 << 20;
const MAX_CLOCK_SKEW_MINUTES: i64 = 5;

/// What a node is to run with.
pub struct Demands<'a> {
    pub node: Option<&'a Node>,
    pub cluster: &'a Cluster,
    pub ports: &'a [u16],
}

pub fn clock(report: &Report<'_>) -> Option<Timestamp> {
    report.one("now")?.parse().ok()
}

/// One to a line, as the scripts take them.
pub fn lines<'a>(needs: impl IntoIterator<Item = &'a HostRequirement>) -> String {
    needs.into_iter().map(|need| format!("{need}\n")).collect()
}

/// A machine with nobody on it: who is there is for the distribution to tell.
pub fn read(report: &Report<'_>, demands: &Demands<'_>) -> Result<Machine, Failure> {
    let id = report
        .one("end")
        .and(report.one("machine"))
        .filter(|id| id.len() == 32 && id.bytes().all(|b| b.is_ascii_hexdigit()));
    let id = MachineId::new(id.ok_or("its report is incomplete; check that it has sha256sum, and try again")?);
    let needs =
        |key| report.all(key).iter().filter_map(|line| line.parse().ok()).collect::<BTreeSet<HostRequirement>>();
    let mut machine = Machine {
        addresses: report
            .all("address")
            .iter()
            .filter_map(|line| line.split_once(' ')?.1.trim().parse::<IpAddr>().ok())
            .collect(),
        hostname: report.one("hostname").map(printable),
        own_needs: needs("need"),
        met: needs("met"),
        ours: needs("/var/lib/clusterplan/settings"),
        packaging: match (report.one("manager"), report.one("reboot")) {
            (_, Some(_)) => Packaging::AwaitsReboot,
            (Some("rpm-ostree"), _) => Packaging::Layered,
            _ => Packaging::Live,
        },
        wants_reboot: report.one("updated").or(report.one("reboot")).is_some(),
        restore: stored(report, "restore.json"),
        generation: stored(report, "generation.json"),
        revision: stored(report, "revision.json"),
        firewall: firewall::read(report),
        drop_ins: report.all("service-drop-in").iter().map(|path| printable(path)).collect(),
        obstacles: report.all("obstacle").iter().map(|text| printable(text)).collect(),
        ..Machine::empty(id, None)
    };
    if let Some(addressing) = demands.node.and_then(|node| node.addressing.as_ref()) {
        let candidates: Vec<_> = report.all("candidate").iter().filter_map(|line| candidate(line)).collect();
        let chosen = addressing.choose(&candidates, demands.cluster);
        machine.addresses = chosen.iter().flat_map(|attachment| attachment.addresses.clone()).collect();
        machine.attachment = Some(chosen.map_or_else(|failure| Seen::Unknown { cause: failure.cause }, Seen::Known));
    }
    machine.obstacles.extend(preflight(report, &machine, demands));
    Ok(machine)
}

fn stored<T: DeserializeOwned>(report: &Report<'_>, name: &str) -> Option<T> {
    serde_json::from_str(report.one(&format!("{}/{name}", marker::FOLDER))?).ok()
}

/// From a line of `ip -o addr`.
fn candidate(line: &str) -> Option<Candidate> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let [_, interface, _, address, ref flags @ ..] = words[..] else { return None };
    Some(Candidate {
        interface: interface.into(),
        // One with a peer has no prefix.
        address: address.parse().or(address.parse::<IpAddr>().map(Into::into)).ok()?,
        is_transient: flags.iter().any(|flag| ["secondary", "temporary", "deprecated", "dadfailed"].contains(flag)),
    })
}

fn preflight(report: &Report<'_>, machine: &Machine, demands: &Demands<'_>) -> Vec<String> {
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
    if free.is_some_and(|free| free < LEAST_FREE_KIB) {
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
    let skew = clock(report).map_or(0, |theirs| Timestamp::now().duration_since(theirs).as_mins().abs());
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

#[cfg(test)]
mod tests {
    use clusterplan_engine::observed::{Generation, RestoreIntent, Revision};

    use super::*;

    #[test]
    fn reads_what_a_server_keeps_of_restores_and_revisions() {
        let line = |name| {
            let text = std::fs::read_to_string(format!("../fixtures/formats/3/marker/{name}")).unwrap();
            format!("{}/{name}:{text}", marker::FOLDER)
        };
        let text = ["restore.json", "generation.json", "revision.json"].map(line).concat();
        let report = Report::parse(&text);
        let generation: Generation = stored(&report, "generation.json").unwrap();
        assert_eq!(stored::<RestoreIntent>(&report, "restore.json").unwrap().generation, Some(generation));
        assert_eq!(stored::<Revision>(&report, "revision.json").unwrap().serial, Some(7));
    }
}
