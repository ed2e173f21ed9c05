//! Reads what any host reports about itself.

use std::collections::BTreeSet;
use std::net::IpAddr;

use clusterplan_engine::observed::{Machine, Packaging, Seen};
use clusterplan_engine::types::addressing::Candidate;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::MachineId;
use clusterplan_engine::types::requirement::HostRequirement;
use clusterplan_engine::types::words::printable;
use serde::de::DeserializeOwned;

use super::obstacles::{self, Demands};
use super::report::Report;
use super::{firewall, marker};

/// One to a line, as the scripts take them.
pub fn lines<'a>(needs: impl IntoIterator<Item = &'a HostRequirement>) -> String {
    needs.into_iter().map(|need| format!("{need}\n")).collect()
}

/// The machine without its `ownership`, which is for the distribution to tell.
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
    machine.obstacles.extend(obstacles::of(report, &machine, demands));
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
