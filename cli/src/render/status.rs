//! The cluster's health, for the terminal.

use clusterplan_engine::observed::Snapshot;
use clusterplan_engine::report::status::{Backups, Condition, NodeStatus, OffServers, Status};
use clusterplan_engine::types::words::{list, printable};
use indicatif::HumanDuration;
use jiff::Timestamp;
use serde::Serialize;

use super::style::{BOLD, GREEN, RED};
use super::table::table;

/// As JSON spells it, with a question mark for what is not known.
fn word(value: impl Serialize) -> String {
    match serde_json::json!(value) {
        serde_json::Value::String(text) => text,
        serde_json::Value::Bool(flag) => if flag { "yes" } else { "no" }.into(),
        _ => "?".into(),
    }
}

fn row(node: &NodeStatus) -> [String; 10] {
    [
        node.node.to_string(),
        node.role.to_string(),
        node.host.to_string(),
        if node.skipped { "skipped".into() } else { word(node.reachable) },
        word(node.service),
        word(node.ready),
        word(node.version),
        node.etcd.map_or("-".into(), word),
        node.certificates_expire.map_or("?".into(), |time| time.strftime("%F").to_string()),
        node.reboot_pending.map_or("?", |is_pending| if is_pending { "pending" } else { "-" }).into(),
    ]
}

/// The machines as their providers see them.
fn machines(nodes: &[NodeStatus]) -> String {
    let rows = nodes.iter().filter_map(|node| {
        let machine = node.machine.as_ref()?;
        let detail = &machine.detail;
        Some([
            node.node.to_string(),
            machine.provider.to_string(),
            detail.hardware.clone().unwrap_or(machine.name.clone()),
            detail.provider_state.clone().unwrap_or(word(machine.state))
                + &detail.error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default(),
            detail.powered_on.map_or("-", |is_on| if is_on { "on" } else { "off" }).into(),
        ])
    });
    let heading = ["NODE", "PROVIDER", "MACHINE", "STATE", "POWER"].map(String::from);
    match nodes.iter().any(|node| node.machine.is_some()) {
        true => format!("\n{}", table(std::iter::once(heading).chain(rows))),
        false => String::new(),
    }
}

fn faults<'a>(subject: &'a str, conditions: &'a [Condition]) -> impl Iterator<Item = String> {
    let failing = conditions.iter().filter(|condition| condition.holds == Some(false));
    failing.map(move |condition| {
        format!("  ! {subject}: {}: {}\n", condition.name, printable(condition.reason.as_deref().unwrap_or_default()))
    })
}

fn age(snapshot: &Snapshot) -> HumanDuration {
    HumanDuration(Timestamp::now().duration_since(snapshot.taken_at).try_into().unwrap_or_default())
}

fn backups(backups: &Backups) -> String {
    let good = backups.newest_good.as_ref();
    let good =
        good.map_or("no good snapshot is known".into(), |good| format!("the newest good one is {} old", age(good)));
    let damaged = (!backups.damaged.is_empty()).then(|| format!("damaged: {}", list(&backups.damaged, 3)));
    let copies = match &backups.off_servers {
        None => "no copy is known off the servers".into(),
        Some(OffServers { place, newest: Some(newest), .. }) => format!("the newest in {place} is {} old", age(newest)),
        Some(OffServers { place, error: Some(error), .. }) => format!("those in {place} are not known: {error}"),
        Some(OffServers { place, .. }) => format!("none is in {place}"),
    };
    [Some(good), damaged, Some(copies)].into_iter().flatten().collect::<Vec<_>>().join("; ")
}

pub fn render(status: &Status) -> String {
    let (colour, verdict) = if status.healthy { (GREEN, "healthy") } else { (RED, "not healthy") };
    let place = if status.simulated { " (simulated)" } else { "" };
    let heading =
        ["NODE", "ROLE", "HOST", "REACHABLE", "SERVICE", "READY", "VERSION", "ETCD", "CERTIFICATES", "REBOOT"];
    let nodes = table(std::iter::once(heading.map(String::from)).chain(status.nodes.iter().map(row)))
        + &machines(&status.nodes);
    let quorum = status.quorum.map_or("not known".into(), |margin| {
        format!("{} of {} servers are up, {} to spare", margin.servers_up, margin.servers, margin.spare)
    });
    let snapshot = status.last_snapshot.as_ref().map_or("none".into(), |snapshot| {
        format!("{}, {}", printable(&snapshot.name), snapshot.taken_at.strftime("%F %T UTC"))
    });
    let backups = printable(&backups(&status.backups));
    let endpoints = status
        .endpoint
        .iter()
        .map(|fixed| format!("{fixed} (fixed)"))
        .chain(status.discovered_endpoints.iter().cloned());
    let endpoints = endpoints.reduce(|first, second| format!("{first}, {second}")).unwrap_or("not known".into());
    let vip = status.vip.as_ref().map_or(String::new(), |vip| {
        let holders = Some(list(&vip.holders, 5)).filter(|names| !names.is_empty());
        format!("{BOLD}Virtual IP{BOLD:#}     {} is held by {}\n", vip.address, holders.as_deref().unwrap_or("nobody"))
    });
    let pods = status.nodes.iter().flat_map(|node| {
        node.control_plane_pods
            .iter()
            .chain(&node.static_pods)
            .map(|(pod, state)| [pod.clone(), node.node.to_string(), state.clone()])
    });
    let pods = Some(table(pods))
        .filter(|rows| !rows.is_empty())
        .map(|rows| format!("{BOLD}Static pods{BOLD:#}\n{rows}"))
        .unwrap_or_default();
    let met =
        status.conditions.iter().filter(|condition| condition.holds == Some(true)).map(|condition| condition.name);
    let met = Some(met.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty()).unwrap_or("none".into());
    let of_nodes = status.nodes.iter().flat_map(|node| faults(node.node.as_str(), &node.conditions));
    let faults: String = faults("cluster", &status.conditions).chain(of_nodes).collect();
    format!(
        "{BOLD}{}{BOLD:#}{place}: {colour}{verdict}{colour:#}\n\n{nodes}\n{BOLD}Quorum{BOLD:#}         {quorum}\n\
         {BOLD}Last snapshot{BOLD:#}  {snapshot}\n{BOLD}Backups{BOLD:#}        {backups}\n{BOLD}Endpoints{BOLD:#}      {endpoints}\n\
         {vip}{BOLD}Conditions met{BOLD:#} {met}\n{pods}{}{faults}",
        status.cluster,
        if faults.is_empty() { "" } else { "\n" }
    )
}
