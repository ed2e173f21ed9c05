//! Makes an observation out of a host's report.

use clusterplan_engine::desired::{Cluster, Node};
use clusterplan_engine::names::{ClusterId, MachineId, Role};
use clusterplan_engine::observed::{Expiry, Installation, Machine, Occupant, Service};
use clusterplan_engine::words::printable;

use super::artifacts::Architecture;
use super::import::found::Found;
use super::mask::{self, Masker};
use super::{certificates, layout, snapshots, token};
use crate::host::marker::{self, Marker, Membership};
use crate::host::{Report, facts};
use crate::kubernetes::kubeconfig;
use crate::tunnel::ClientIdentity;

pub const SCRIPT: &str = include_str!("scripts/probe.sh");

/// All that was learnt about a host. Only `machine` leaves this crate.
#[derive(Clone)]
pub struct Findings {
    pub machine: Machine,
    pub architecture: Option<Architecture>,
    pub keys: Option<ServerKeys>,
    /// The settings of a node that another tool installed, for as long as it runs on those files.
    pub found: Option<Found>,
    /// Differs after each boot.
    pub boot: Option<String>,
    pub clock: Option<jiff::Timestamp>,
}

/// A server's credentials. They stay in memory, and have no `Debug`.
#[derive(Clone)]
pub struct ServerKeys {
    pub cluster_id: ClusterId,
    pub admin: ClientIdentity,
    /// Absent on SQLite.
    pub etcd: Option<ClientIdentity>,
    pub token: String,
    pub agent_token: String,
}

pub fn read(text: &str, masker: &Masker, node: Option<&Node>, cluster: &Cluster) -> Result<Findings, String> {
    let report = Report::parse(text);
    let is_server = node.is_some_and(|node| node.identity.role == Role::Server);
    let ports: &[u16] = if is_server { &[super::API_PORT, 6444, 10250, 2379, 2380] } else { &[6444, 10250] };
    let mut machine = facts::read(&report, &facts::Demands { node, cluster, ports })?;
    let architecture = report.one("architecture").and_then(Architecture::of);
    let texts = |key| report.all(key).iter().map(|text| printable(text)).collect::<Vec<_>>();
    machine.occupant = occupant(&report, &machine.id, masker, node);
    machine.staged =
        report.all("staged").iter().chain(report.all("binary")).filter_map(|version| version.parse().ok()).collect();
    machine.foreign_files = texts("foreign");
    if architecture.is_none() {
        machine.obstacles.push(format!("K3s has no build for {}", texts("architecture").concat()));
    }
    machine.snapshots = report.all("snapshot").iter().filter_map(|line| snapshots::parse(line)).collect();
    machine.snapshots.sort_by(|a, b| (a.taken_at, &a.name).cmp(&(b.taken_at, &b.name)));
    let found = Found::read(&report);
    match &machine.occupant {
        Occupant::Stranger { is_marked: false, .. } => machine.foreign = found.as_ref().map(|it| it.foreign.clone()),
        // It runs without them, and adopting it must change nothing.
        Occupant::Node(it) if it.has_imported_files => machine.own_needs.clear(),
        _ => {}
    }

    let keys = match &machine.occupant {
        Occupant::Node(installation) if installation.has_etcd_data => server_keys(&report, &installation.cluster_id),
        _ if let Some(foreign) = &machine.foreign => server_keys(&report, &foreign.cluster_id),
        _ => None,
    };
    Ok(Findings {
        machine,
        architecture,
        keys,
        found,
        boot: report.file("/proc/sys/kernel/random/boot_id"),
        clock: facts::clock(&report),
    })
}

fn occupant(report: &Report<'_>, id: &MachineId, masker: &Masker, node: Option<&Node>) -> Occupant {
    let stranger = |what| Occupant::Stranger { what, is_marked: report.file(marker::PATH).is_some() };
    match (report.file(marker::PATH).map(|text| Marker::parse(&text)), report.one("occupant")) {
        (Some(Err(what)), _) => stranger(what),
        (Some(Ok(marker)), _) if marker.machine != *id && marker.node.is_some() => stranger(format!(
            "has the marker of another machine, so it is probably a clone; uninstall K3s from it or, \
             if only its hardware changed, set \"machine\" in {} to {id}",
            marker::PATH
        )),
        (Some(Ok(Marker { cluster, node: Some(membership), .. })), _) => {
            Occupant::Node(Box::new(installation(report, cluster, membership, masker, node)))
        }
        (_, Some(sign)) => stranger(format!(
            "has a K3s or another Kubernetes that clusterplan did not install ({}); adopt its cluster with `clusterplan import`, or use another host",
            printable(sign)
        )),
        (Some(Ok(marker)), None) => Occupant::Prepared(marker.cluster),
        (None, None) => Occupant::Nobody,
    }
}

fn installation(
    report: &Report<'_>,
    cluster: clusterplan_engine::names::ClusterName,
    membership: Membership,
    masker: &Masker,
    node: Option<&Node>,
) -> Installation {
    let role = membership.identity.role;

    let copy = |path: &str| report.file(&layout::applied_copy(path));
    let is_intact = |path: &str| copy(path).is_none_or(|original| report.file(path) == Some(original));
    let on_disk = masker.documents(role, |path| report.file(path), is_intact);
    // Until a node's first start has succeeded, what is on disk is all that it can have run with.
    let mut applied = match copy(layout::CONFIG) {
        Some(_) => masker.documents(role, copy, |_| true),
        None => masker.documents(role, |path| report.file(path), is_intact),
    };
    let imported = report.one(&format!("{}/imported", marker::FOLDER));
    // Until its first restart, an adopted node's own files stand for ours.
    let mut on_disk =
        if imported.is_some() && imported == report.one("foreign-stamp") { applied.clone() } else { on_disk };
    let wanted: Vec<_> =
        node.iter().flat_map(|node| [&node.setup.configuration.documents, &node.setup.files]).collect();
    let (files, files_on_disk) = crate::host::files::read(report, &wanted, &masker.key);
    applied.extend(if copy(layout::CONFIG).is_some() { files.restarting } else { files_on_disk.restarting.clone() });
    on_disk.extend(files_on_disk.restarting);
    let is_on_sqlite = role == Role::Server && report.one("sqlite").is_some();
    let has_property = |property| report.all("service").contains(&property);
    Installation {
        cluster,
        cluster_id: membership.cluster_id,
        identity: membership.identity,
        phase: membership.phase,
        protect: report.one(&format!("{}/protect", marker::FOLDER)) == Some("true"),
        applied: mask::configuration(role, applied),
        applied_version: report
            .one(&layout::applied_copy("binary"))
            .and_then(|line| line.split_once(' ')?.1.parse().ok()),
        on_disk,
        files: files.live,
        files_on_disk: files_on_disk.live,
        binary_version: report.one("binary").and_then(|version| version.parse().ok()),
        service: match (has_property("ActiveState=active"), has_property("ActiveState=activating")) {
            (true, _) => Service::Running,
            (_, true) => Service::Starting,
            _ => Service::Stopped,
        },
        starts_at_boot: has_property("UnitFileState=enabled"),
        has_etcd_data: is_on_sqlite || (role == Role::Server && report.one("etcd-data").is_some()),
        is_on_sqlite,
        token: copy(layout::TOKEN)
            .filter(|_| role == Role::Server)
            .map(|text| masker.fingerprint(token::password(&text))),
        awaits_restart: report.one("awaits-restart").is_some(),
        certificates: expiry(report),
        has_imported_files: imported.is_some(),
        system_version: None,
        forecast: Vec::new(),
    }
}

fn expiry(report: &Report<'_>) -> Option<Expiry> {
    let at = report.all("certificate").iter().filter_map(|path| certificates::end_of(&report.file(path)?)).min()?;
    Some(Expiry { at, days_left: at.duration_since(facts::clock(report)?).as_secs().div_euclid(86_400) })
}

fn server_keys(report: &Report<'_>, cluster_id: &ClusterId) -> Option<ServerKeys> {
    let file = |name| report.file(&format!("/var/lib/rancher/k3s/server/{name}"));
    let etcd = || {
        Some(ClientIdentity {
            authority: file("tls/etcd/server-ca.crt")?.into(),
            certificate: file("tls/etcd/client.crt")?.into(),
            key: file("tls/etcd/client.key")?.into(),
        })
    };
    Some(ServerKeys {
        cluster_id: cluster_id.clone(),
        admin: kubeconfig::identity_in(&report.file("/etc/rancher/k3s/k3s.yaml")?)?,
        etcd: if report.one("sqlite").is_some() { None } else { Some(etcd()?) },
        token: file("token")?,
        agent_token: file("agent-token").or(file("token"))?,
    })
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;

    use clusterplan_engine::desired::Desired;
    use clusterplan_engine::secret::FingerprintKey;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::k3s::K3s;
    use crate::local::{Folder, Secrets};
    use crate::machine::Registry;

    /// The sample's cluster file, and the lines in which a host reports its marker's folder.
    fn sample() -> (Arc<K3s>, Desired, String) {
        let sample = Folder("../fixtures/formats/1".into());
        let k3s = Arc::new(K3s::new(Arc::new(Secrets::offline()), FingerprintKey::new(b"key")));
        let (desired, _) = clusterplan_engine::resolve::resolve(
            &sample,
            Path::new("cluster.toml"),
            &|_| k3s.clone(),
            &Registry::new(false),
        );
        let mut grep = std::process::Command::new("grep");
        let lines = grep.args(["-rH", "", "marker"]).current_dir(&sample.0).output().unwrap().stdout;
        let lines: String = String::from_utf8(lines)
            .unwrap()
            .lines()
            .map(|line| line.replacen("marker", marker::FOLDER, 1) + "\n")
            .collect();
        (k3s, desired.unwrap(), lines)
    }

    /// If the files that we write came out differently, upgrading clusterplan would restart every node.
    #[test]
    fn a_host_with_a_marker_of_each_format_needs_no_change() {
        let (k3s, desired, lines) = sample();
        let node = desired.nodes.values().next().unwrap();
        let read = |machine: &str, lines: &str| {
            let report =
                format!("machine:{machine}\nfirewall:ufw\nextra:/etc/rancher/k3s/registries.yaml\n{lines}end:yes\n");
            read(&report, &k3s.masker, Some(node), &desired.cluster).unwrap().machine
        };

        let id = Marker::parse(&Report::parse(&lines).file(marker::PATH).unwrap()).unwrap().machine;
        let machine = read(id.as_str(), &lines);
        let installed = machine.installation_of(&desired.cluster.name).unwrap();
        assert_eq!(installed.applied, node.setup.configuration);
        assert_eq!((installed.applied_version, installed.protect), (Some(desired.cluster.version), true));
        assert_eq!((&machine.ours, machine.firewall.unwrap().ours.len()), (&node.needs, 5));

        let newer = read(id.as_str(), &lines.replace("\"format\":1", "\"format\":2"));
        for (machine, words) in [(newer, "newer clusterplan"), (read(&"0".repeat(32), &lines), "a clone")] {
            assert!(matches!(machine.occupant, Occupant::Stranger { what, is_marked: true } if what.contains(words)));
        }
    }

    const FACTS: &str = "hostname:cp-1
architecture:x86_64
now:2026-01-01T00:00:00Z
address:eth0 10.77.0.11
candidate:2: eth0 inet 10.77.0.11/24 brd 10.77.0.255 scope global eth0
listener:0: 00000000:192B 00000000:0000 0A
disk:/dev/sda1 100 50 50 50% /
firewall:ufw
need:package iptables
obstacle:it has no cgroups
occupant:/usr/bin/k3s
foreign:/etc/default/k3s
staged:v1.34.3+k3s1
binary:v1.34.3+k3s1
snapshot:1767225600 4096 on-demand-1
service:ActiveState=active
etcd-data:yes
extra:/etc/rancher/k3s/registries.yaml
mode/etc/rancher/k3s/registries.yaml:600
/etc/rancher/k3s/registries.yaml:{}
foreign-service:k3s
foreign-stamp:1
settings-file:/etc/systemd/system/k3s.service
/etc/systemd/system/k3s.service:ExecStart=/usr/local/bin/k3s server --node-label 'a=b' --debug
";

    #[test]
    fn no_report_causes_a_panic_or_passes_for_whole_without_its_end() {
        let (k3s, desired, lines) = sample();
        let id = Marker::parse(&Report::parse(&lines).file(marker::PATH).unwrap()).unwrap().machine;
        let read = |text: &str| read(text, &k3s.masker, desired.nodes.values().next(), &desired.cluster);
        // What clusterplan applied stands in for what is on disk, too.
        let on_disk = lines.replace("/var/lib/clusterplan/applied/", "/etc/rancher/k3s/");
        let reports = [format!("{FACTS}{on_disk}{lines}"), FACTS.to_owned()];
        let pieces = r#"([ :=/"'\\\n\r\x1bé\[\]{}-]|18446744073709551615|-9223372036854775808|-009999-01-02T12:00:00Z|null){0,3}"#;
        let splices = prop::collection::vec((any::<Index>(), 0..24usize, pieces), 1..12);
        let config = ProptestConfig {
            cases: 300,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        };
        proptest!(config, |(text in prop::sample::select(reports.to_vec()), splices in splices)| {
            let mut text = text;
            for (place, length, piece) in splices {
                let start = text.floor_char_boundary(place.index(text.len()));
                text.replace_range(start..text.floor_char_boundary(start + length), &piece);
            }
            let cut = format!("machine:{id}\n{text}\n");
            prop_assert!(read(&cut).is_err());
            let machine = read(&(cut + "end:yes\n")).unwrap().machine;
            // The state keeps it, and the next run must be able to read it.
            let stored = serde_json::to_string(&machine).unwrap();
            let reread = serde_json::from_str::<Machine>(&stored);
            prop_assert!(reread.is_ok(), "{:?} in {}", reread.err(), stored);
        });
    }
}
