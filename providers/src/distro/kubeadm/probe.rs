//! Makes an observation out of a host's report.

use std::net::{IpAddr, SocketAddr};

use clusterplan_engine::config::{Cluster, Node};
use clusterplan_engine::observed::{Foreign, Installation, Ownership, Service};
use clusterplan_engine::types::document::{Configuration, Line};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, DistributionKind, Role};
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::version::Version;
use clusterplan_engine::types::words::printable;

use super::encryption::KeyFile;
use super::{artifacts, layout};
use crate::kubernetes::{API_PORT, certificates, kubeconfig};
use crate::linux::{Report, files, marker};
use crate::live::linux::findings::{self, Findings, ServerKeys};
use crate::transport::tunnel::ClientIdentity;
use crate::util::seen;

/// A kubelet renews its own certificate with a month or more to spare, so only a nearer end is news.
const KUBELET_CERTIFICATE_DAYS: i64 = 14;

#[derive(Clone, Default)]
pub struct Details {
    /// The release of etcd that a server runs.
    pub etcd: Option<Version>,
    /// Where a server's own tools reach the API.
    pub endpoint: Option<String>,
    /// The names in a server's certificate for the API.
    pub api_names: Vec<String>,
    /// A digest of the files of a node that another tool installed.
    pub stamp: Option<String>,
    pub key_file: Option<KeyFile>,
    /// These three are as the node runs, and absent at their defaults.
    pub api_port: Option<u16>,
    pub bind_address: Option<IpAddr>,
    pub data_dir: Option<String>,
}

/// From an image's tag, such as `3.6.5-0`.
pub fn etcd_version(tag: &str) -> Option<Version> {
    tag.split(['-', '@']).next()?.parse().ok()
}

/// Kubernetes 1.38 takes the cgroup driver from the runtime alone, which containerd 1 cannot tell it.
pub fn oldest_containerd(kubernetes: Version) -> (u16, u16) {
    if kubernetes.is_before(1, 38, 0) { (1, 6) } else { (2, 0) }
}

pub fn read(
    text: &str,
    key: &FingerprintKey,
    node: Option<&Node>,
    cluster: &Cluster,
) -> Result<Findings<Details>, Failure> {
    let report = Report::parse(text);
    let details = Details {
        etcd: report.one("etcd").and_then(etcd_version),
        endpoint: report.one("endpoint").map(printable),
        api_names: report
            .file(&format!("{}/apiserver.crt", layout::PKI))
            .and_then(|text| certificates::names_in(&text))
            .unwrap_or_default(),
        stamp: report.one("foreign-stamp").map(str::to_owned),
        key_file: key_file(&report).and_then(Result::ok),
        api_port: report.one("api-port").and_then(|port| port.parse().ok()).filter(|port| *port != API_PORT),
        bind_address: report
            .one("bind-address")
            .and_then(|text| text.parse().ok())
            .filter(|address: &IpAddr| !address.is_unspecified()),
        data_dir: report.one("data-dir").map(printable),
    };
    let listener = findings::listener(details.bind_address, details.api_port);
    let complete = |base| installation(&report, base, key, node);
    let mut findings =
        Findings::read(&report, DistributionKind::Kubeadm, node, cluster, cluster.api_port(), details, complete)?;
    let machine = &mut findings.machine;
    if artifacts::architecture(&findings.architecture).is_none() {
        machine.obstacles.push(format!("Kubernetes has no build for {}", findings.architecture));
    }
    let containerd = report
        .one("containerd")
        .and_then(|line| line.split([' ', '~', '+', '-']).find_map(|word| word.parse::<Version>().ok()));
    if let Some((found, node)) = containerd.zip(node) {
        let (major, minor) = oldest_containerd(node.version);
        if found.is_before(major, minor, 0) {
            machine.obstacles.push(format!(
                "Kubernetes {} needs containerd {major}.{minor} or later, and it has {found}; upgrade that",
                node.version
            ));
        }
    }
    if matches!(machine.ownership, Ownership::Unmanaged { is_marked: false, .. }) {
        machine.foreign = foreign(&report);
    }
    findings.keys = findings.cluster_held().and_then(|id| server_keys(&report, id, listener));
    Ok(findings)
}

fn installation(
    report: &Report<'_>,
    mut base: Installation,
    key: &FingerprintKey,
    node: Option<&Node>,
) -> Installation {
    let ours = |name| format!("{}/{name}", marker::FOLDER);
    let (applied, mut on_disk) = files::read(report, node, key);
    // Until its first restart, an adopted node's own files stand for ours.
    if base.has_imported_files && report.one(&ours("imported")) == report.one("foreign-stamp") {
        on_disk.restarting = applied.restarting.clone();
    }
    for name in report.all("edited").iter().filter_map(|line| line.split_whitespace().nth(1)) {
        on_disk.restarting.insert(
            format!("{}/{}", layout::MANIFESTS, printable(name)).into(),
            [Line::plain("edited outside clusterplan")].into(),
        );
    }
    if base.service == Service::Running && report.all("helper").iter().any(|state| *state != "ActiveState=active") {
        base.service = Service::Stopped;
    } else if base.service == Service::Running && report.one("control-plane-down").is_some() {
        base.service = Service::Starting;
    }
    let kubelet =
        findings::expiry(report, "kubelet-certificate").filter(|expiry| expiry.days_left < KUBELET_CERTIFICATE_DAYS);
    let listed = report.all("proxy-server").iter().filter_map(|server| Some(server.parse::<SocketAddr>().ok()?.ip()));
    let bound = report.file(&ours("applied/bound.json")).and_then(|text| serde_json::from_str(&text).ok());
    Installation {
        applied: Configuration { documents: applied.restarting, bound: bound.unwrap_or_default() },
        on_disk: on_disk.restarting,
        files: applied.live,
        files_on_disk: on_disk.live,
        // An upgrade that was cut short may have reached the control plane and not the kubelet.
        binary_version: base
            .binary_version
            .map(|kubelet| kubelet.max(control_plane_version(report).unwrap_or(kubelet))),
        certificates: base.certificates.into_iter().chain(kubelet).min_by_key(|expiry| expiry.at),
        keyring: key_file(report).map(|file| seen(file.map(|file| file.keyring()))),
        api_servers: (!base.has_imported_files).then(|| listed.collect()),
        ..base
    }
}

/// Absent if the server has nothing to do with encryption.
fn key_file(report: &Report<'_>) -> Option<Result<KeyFile, Failure>> {
    let paths = report.all("encryption");
    let fault = match (paths.iter().find(|path| **path != layout::ENCRYPTION), report.file(layout::ENCRYPTION)) {
        (Some(other), _) => format!("its API server takes its keys from {}, which is not ours", printable(other)),
        (None, Some(text)) => match KeyFile::parse(&text) {
            Some(file) => return Some(Ok(file)),
            None => format!("{} was edited outside clusterplan; put back what it held", layout::ENCRYPTION),
        },
        (None, None) if paths.is_empty() => return None,
        (None, None) => format!("{} is missing; copy it from another server, or from a snapshot", layout::ENCRYPTION),
    };
    Some(Err(fault.into()))
}

fn control_plane_version(report: &Report<'_>) -> Option<Version> {
    report.one("control-plane")?.parse().ok()
}

/// Absent unless the host has a kubelet that has joined a cluster.
fn foreign(report: &Report<'_>) -> Option<Foreign> {
    let is_server = report.one("control-plane").is_some();
    let mut obstacles: Vec<String> =
        report.all("lacks").iter().map(|program| format!("it has no {}; install it", printable(program))).collect();
    if let Some(socket) =
        report.all("runtime").iter().find(|socket| !socket.ends_with("/run/containerd/containerd.sock"))
    {
        let runtime = if socket.contains("crio") { "CRI-O".into() } else { printable(socket) };
        obstacles.push(format!("its container runtime is {runtime}, and only containerd is supported"));
    }
    let kubelet = report.one("binary").and_then(|version| version.parse::<Version>().ok());
    let faults = [
        (is_server && report.one("etcd").is_none(), "it has an external etcd, which is not supported"),
        (
            is_server && report.one("etcd").is_some() && report.one("etcd-data").is_none(),
            "its etcd keeps its data neither in /var/lib/etcd nor in a folder `etcd` that `data_dir` could hold",
        ),
        (report.one("external-ca").is_some(), "its certificate authority is external, which is not supported"),
        (
            kubelet.is_none_or(|version| version.is_before(1, 32, 0)),
            "its kubelet is not v1.32 or later; upgrade it first",
        ),
        (
            is_server && control_plane_version(report) != kubelet,
            "its kubelet and its API server differ in their release; finish the upgrade first",
        ),
    ];
    obstacles.extend(faults.into_iter().filter(|(holds, _)| *holds).map(|(_, obstacle)| obstacle.to_owned()));
    Some(Foreign {
        only: None,
        cluster_id: certificates::cluster_of(&report.file(&format!("{}/ca.crt", layout::PKI))?)?,
        role: if is_server { Role::Server } else { Role::Agent },
        kube_name: certificates::node_in(&report.file(report.one("kubelet-certificate")?)?)?,
        obstacles,
    })
}

fn server_keys(report: &Report<'_>, cluster_id: ClusterId, listener: SocketAddr) -> Option<ServerKeys> {
    let file = |name| report.file(&format!("{}/{name}", layout::PKI)).map(String::into_bytes);
    let etcd = ClientIdentity {
        authority: file("etcd/ca.crt")?,
        certificate: file("apiserver-etcd-client.crt")?,
        key: file("apiserver-etcd-client.key")?,
    };
    Some(ServerKeys {
        only: None,
        listener,
        cluster_id,
        admin: kubeconfig::identity_in(&report.file("/etc/kubernetes/admin.conf")?)?,
        etcd: Some(etcd),
    })
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;

    use clusterplan_engine::config::resolve::resolve;

    use super::*;
    use crate::distro::kubeadm::Kubeadm;
    use crate::local::{Folder, Secrets};
    use crate::machine::Registry;

    /// If the files that we write came out differently, upgrading clusterplan would restart every node.
    #[test]
    fn a_host_with_a_marker_of_each_format_needs_no_change() {
        let (sample, key) = (Folder("../fixtures/formats/2".into()), FingerprintKey::new(b"key"));
        let kubeadm = Arc::new(Kubeadm::new(Arc::new(Secrets::offline()), key.clone()));
        let config =
            resolve(&sample, Path::new("cluster.toml"), &|_| kubeadm.clone(), &Registry::new(false)).0.unwrap();
        let node = config.nodes.values().next().unwrap();

        let list = format!(
            "grep -rH '' marker | sed 's|^marker|{}|'; ls marker/files | tr % / | sed s/^/extra:/",
            marker::FOLDER
        );
        let lines =
            std::process::Command::new("sh").args(["-ec", &list]).current_dir(&sample.0).output().unwrap().stdout;
        let lines = String::from_utf8(lines).unwrap();
        let id = marker::Marker::parse(&Report::parse(&lines).file(marker::PATH).unwrap()).unwrap().machine;
        let machine =
            read(&format!("machine:{id}\n{lines}end:yes\n"), &key, Some(node), &config.cluster).unwrap().machine;

        let installed = machine.installation_of(&config.cluster.name).unwrap();
        assert_eq!((&installed.applied, &installed.files), (&node.rendered.configuration, &node.rendered.files));
        assert_eq!(installed.applied_version, Some(node.version));
    }
}
