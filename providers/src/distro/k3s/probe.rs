//! Makes an observation out of a host's report.

use std::net::SocketAddr;

use clusterplan_engine::config::{Cluster, Node};
use clusterplan_engine::observed::{Installation, Ownership};
use clusterplan_engine::types::document::{API_PORT_SETTING, BIND_ADDRESS_SETTING, Configuration};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, DistributionKind, Role, ServerPart};

use super::artifacts::Architecture;
use super::import::found::Found;
use super::mask::{self, Masker};
use super::{layout, token};
use crate::kubernetes::kubeconfig;
use crate::linux::{Report, marker};
use crate::live::linux::findings::{Findings, ServerKeys, listener};
use crate::transport::tunnel::ClientIdentity;

/// What only K3s's own operations need. It holds secrets, and has no `Debug`.
#[derive(Clone, Default)]
pub struct Details {
    /// The settings of a node that another tool installed, for as long as it runs on those files.
    pub found: Option<Found>,
    /// Present on a server that has started.
    pub tokens: Option<Tokens>,
}

#[derive(Clone)]
pub struct Tokens {
    pub server: String,
    pub agent: String,
}

pub fn read(text: &str, masker: &Masker, node: Option<&Node>, cluster: &Cluster) -> Result<Findings<Details>, Failure> {
    let report = Report::parse(text);
    let details = Details { found: Found::read(&report), tokens: tokens(&report) };
    let complete = |base| installation(&report, base, masker, node);
    // K3s's API server hides behind the next port.
    let inner_port = cluster.api_port() + 1;
    let mut findings = Findings::read(&report, DistributionKind::K3s, node, cluster, inner_port, details, complete)?;
    let machine = &mut findings.machine;
    if Architecture::of(&findings.architecture).is_none() {
        machine.obstacles.push(format!("K3s has no build for {}", findings.architecture));
    }
    match &machine.ownership {
        Ownership::Unmanaged { is_marked: false, .. } => {
            machine.foreign = findings.details.found.as_ref().map(|found| found.foreign.clone())
        }
        // It runs without them, and adopting it must change nothing.
        Ownership::Node(installation) if installation.has_imported_files => machine.own_needs.clear(),
        _ => {}
    }
    let listener = match (&machine.ownership, &findings.details.found) {
        (_, Some(found)) => listener(found.bind_address, found.api_port),
        (Ownership::Node(installation), None) => listener_of(&installation.applied),
        _ => listener(None, None),
    };
    let only = match &machine.ownership {
        Ownership::Node(installation) => installation.identity.only,
        _ => machine.foreign.as_ref().and_then(|foreign| foreign.only),
    };
    let held = findings.cluster_held().filter(|_| findings.details.tokens.is_some());
    findings.keys = held.and_then(|id| server_keys(&report, id, listener, only));
    Ok(findings)
}

/// Where the API listens on a server that runs with this configuration.
fn listener_of(applied: &Configuration) -> SocketAddr {
    let value = |name| applied.bound.get(name).map_or("", |setting| &setting.value);
    listener(value(BIND_ADDRESS_SETTING).parse().ok(), value(API_PORT_SETTING).parse().ok())
}

fn tokens(report: &Report<'_>) -> Option<Tokens> {
    let file = |name| report.file(&format!("{}/server/{name}", layout::data_on_host(report)));
    Some(Tokens { server: file("token")?, agent: file("agent-token").or(file("token"))? })
}

fn installation(report: &Report<'_>, base: Installation, masker: &Masker, node: Option<&Node>) -> Installation {
    let role = base.identity.role;

    let copy = |path: &str| report.file(&layout::applied_copy(path));
    let is_intact = |path: &str| copy(path).is_none_or(|original| report.file(path) == Some(original));
    let on_disk = masker.documents(role, |path| report.file(path), is_intact);
    // Until a node's first start has succeeded, what is on disk is all that it can have run with.
    let mut applied = match copy(layout::CONFIG) {
        Some(_) => masker.documents(role, copy, |_| true),
        None => on_disk.clone(),
    };
    let imported = report.one(&format!("{}/imported", marker::FOLDER));
    // Until its first restart, an adopted node's own files stand for ours.
    let mut on_disk =
        if imported.is_some() && imported == report.one("foreign-stamp") { applied.clone() } else { on_disk };
    let (files, files_on_disk) = crate::linux::files::read(report, node, &masker.key);
    applied.extend(if copy(layout::CONFIG).is_some() { files.restarting } else { files_on_disk.restarting.clone() });
    on_disk.extend(files_on_disk.restarting);
    let is_on_sqlite = base.identity.runs_etcd() && report.one("sqlite").is_some();

    Installation {
        applied: mask::configuration(role, applied),
        on_disk,
        files: files.live,
        files_on_disk: files_on_disk.live,
        has_etcd_data: is_on_sqlite || base.has_etcd_data,
        is_on_sqlite,
        token: copy(layout::TOKEN)
            .filter(|_| role == Role::Server)
            .map(|text| masker.fingerprint(token::password(&text))),
        awaits_restart: report.one("awaits-restart").is_some(),
        ..base
    }
}

fn server_keys(
    report: &Report<'_>,
    cluster_id: ClusterId,
    listener: SocketAddr,
    only: Option<ServerPart>,
) -> Option<ServerKeys> {
    let file = |name| report.file(&format!("{}/server/{name}", layout::data_on_host(report)));
    let etcd = || {
        Some(ClientIdentity {
            authority: file("tls/etcd/server-ca.crt")?.into(),
            certificate: file("tls/etcd/client.crt")?.into(),
            key: file("tls/etcd/client.key")?.into(),
        })
    };
    Some(ServerKeys {
        cluster_id,
        listener,
        only,
        admin: kubeconfig::identity_in(&report.file("/etc/rancher/k3s/k3s.yaml")?)?,
        etcd: if report.one("sqlite").is_some() || only == Some(ServerPart::ControlPlane) {
            None
        } else {
            Some(etcd()?)
        },
    })
}

#[cfg(test)]
mod tests {
    use clusterplan_engine::observed::Machine;

    use std::path::Path;
    use std::sync::Arc;

    use crate::linux::marker::Marker;
    use clusterplan_engine::config::Config;
    use clusterplan_engine::types::secret::FingerprintKey;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::distro::k3s::K3s;
    use crate::local::Folder;
    use crate::local::Secrets;
    use crate::machine::Registry;

    /// The sample's cluster file, and the lines in which a host reports its marker's folder.
    fn sample() -> (Arc<K3s>, Config, String) {
        let sample = Folder("../fixtures/formats/1".into());
        let k3s = Arc::new(K3s::new(Arc::new(Secrets::offline()), FingerprintKey::new(b"key")));
        let (desired, _) = clusterplan_engine::config::resolve::resolve(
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
        assert_eq!(installed.applied, node.rendered.configuration);
        assert_eq!((installed.applied_version, installed.protect), (Some(desired.cluster.version), true));
        assert_eq!((&machine.ours, machine.firewall.unwrap().ours.len()), (&node.needs, 5));

        let newer = read(id.as_str(), &lines.replace("\"format\":1", "\"format\":3"));
        for (machine, words) in [(newer, "newer clusterplan"), (read(&"0".repeat(32), &lines), "a clone")] {
            assert!(
                matches!(machine.ownership, Ownership::Unmanaged { what, is_marked: true } if what.contains(words))
            );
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
