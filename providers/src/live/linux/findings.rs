//! What a host's report says of any distribution's node.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use clusterplan_engine::config::{Cluster, Node};
use clusterplan_engine::observed::{Expiry, Installation, Machine, Ownership, Service, Snapshot};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, ClusterName, DistributionKind, MachineId, Role, ServerPart};
use clusterplan_engine::types::words::printable;

use crate::kubernetes::{API_PORT, certificates};
use crate::linux::marker::{self, Marker, Membership};
use crate::linux::{Demands, Report, facts, vip};
use crate::transport::tunnel::ClientIdentity;

/// All that was learnt about a host. Only `machine` leaves this crate.
#[derive(Clone)]
pub struct Findings<Details> {
    pub machine: Machine,
    /// As `uname -m` prints it.
    pub architecture: String,
    pub keys: Option<ServerKeys>,
    /// Differs after each boot.
    pub boot: Option<String>,
    pub clock: Option<jiff::Timestamp>,
    pub has_cgroup_v1: bool,
    /// A folder in the declared `data_dir` that would go with the node, and that holds files which are not its own.
    pub occupied_data: Option<String>,
    pub vip: vip::Facts,
    pub details: Details,
}

/// A server's credentials. They stay in memory, and have no `Debug`.
#[derive(Clone)]
pub struct ServerKeys {
    pub cluster_id: ClusterId,
    pub admin: ClientIdentity,
    pub only: Option<ServerPart>,
    /// Absent on SQLite, and on a server without etcd.
    pub etcd: Option<ClientIdentity>,
    /// Where its host reaches its API. The file may say otherwise, and is then refused.
    pub listener: SocketAddr,
}

impl ServerKeys {
    pub fn serves_api(&self) -> bool {
        self.only != Some(ServerPart::Etcd)
    }
}

pub fn listener(bind_address: Option<IpAddr>, port: Option<u16>) -> SocketAddr {
    SocketAddr::new(bind_address.unwrap_or(Ipv4Addr::LOCALHOST.into()), port.unwrap_or(API_PORT))
}

impl<Details> Findings<Details> {
    /// `inner_port` is the API server's own, which may be behind the cluster's `api_port`.
    /// `complete` fills in what only the distribution can tell of one of its nodes.
    pub fn read(
        report: &Report<'_>,
        kind: DistributionKind,
        node: Option<&Node>,
        cluster: &Cluster,
        inner_port: u16,
        details: Details,
        complete: impl FnOnce(Installation) -> Installation,
    ) -> Result<Self, Failure> {
        let is_server = node.is_some_and(|node| node.identity.role == Role::Server);
        let ports: &[u16] =
            if is_server { &[cluster.api_port(), inner_port, 6444, 10250, 2379, 2380] } else { &[6444, 10250] };
        let mut machine = facts::read(report, &Demands { node, cluster, ports })?;
        machine.ownership = ownership(report, &machine.id, kind, complete);
        machine.staged = report
            .all("staged")
            .iter()
            .chain(report.all("binary"))
            .filter_map(|version| version.parse().ok())
            .collect();
        machine.foreign_files = report.all("foreign").iter().map(|path| printable(path)).collect();
        machine.snapshots = report.all("snapshot").iter().filter_map(|line| snapshot(line)).collect();
        machine.snapshots.sort_by(|a, b| (a.taken_at, &a.name).cmp(&(b.taken_at, &b.name)));
        Ok(Findings {
            machine,
            architecture: printable(&report.all("architecture").concat()),
            keys: None,
            boot: report.file("/proc/sys/kernel/random/boot_id"),
            clock: report.clock(),
            has_cgroup_v1: report.one("cgroup") == Some("v1"),
            occupied_data: report.one("occupied-data").map(printable),
            vip: vip::Facts::read(report),
            details,
        })
    }

    /// The cluster whose data or API the host may hold, whether it is ours or could be imported.
    pub fn cluster_held(&self) -> Option<ClusterId> {
        match &self.machine.ownership {
            Ownership::Node(installation)
                if installation.has_etcd_data || installation.identity.only == Some(ServerPart::ControlPlane) =>
            {
                Some(installation.cluster_id.clone())
            }
            _ => self.machine.foreign.as_ref().map(|foreign| foreign.cluster_id.clone()),
        }
    }
}

fn ownership(
    report: &Report<'_>,
    id: &MachineId,
    kind: DistributionKind,
    complete: impl FnOnce(Installation) -> Installation,
) -> Ownership {
    let unmanaged = |what| Ownership::Unmanaged { what, is_marked: report.file(marker::PATH).is_some() };
    match (report.file(marker::PATH).map(|text| Marker::parse(&text)), report.one("occupant")) {
        (Some(Err(failure)), _) => unmanaged(failure.cause),
        (Some(Ok(marker)), _) if marker.machine != *id && marker.node.is_some() => unmanaged(format!(
            "has the marker of another machine, so it is probably a clone; uninstall {kind} from it or, \
             if only its hardware changed, set \"machine\" in {} to {id}",
            marker::PATH
        )),
        (Some(Ok(marker)), _) if marker.distribution != kind && marker.node.is_some() => unmanaged(format!(
            "is a {} node of {}, and `distribution` cannot change; put it back, or destroy that cluster first",
            marker.distribution, marker.cluster
        )),
        (Some(Ok(Marker { cluster, node: Some(membership), .. })), _) => {
            Ownership::Node(Box::new(complete(installation(report, cluster, membership))))
        }
        (_, Some(sign)) => unmanaged(format!(
            "has a K3s or another Kubernetes that clusterplan did not install ({}); adopt its cluster with `clusterplan import`, or use another host",
            printable(sign)
        )),
        (Some(Ok(marker)), None) => Ownership::Prepared(marker.cluster),
        (None, None) => Ownership::Nobody,
    }
}

/// What is alike in every distribution. The documents are left empty.
fn installation(report: &Report<'_>, cluster: ClusterName, membership: Membership) -> Installation {
    let ours = |name| report.one(&format!("{}/{name}", marker::FOLDER));
    let has_property = |property| report.all("service").contains(&property);
    Installation {
        cluster,
        cluster_id: membership.cluster_id,
        has_etcd_data: membership.identity.runs_etcd() && report.one("etcd-data").is_some(),
        identity: membership.identity,
        phase: membership.phase,
        protect: ours("protect") == Some("true"),
        applied: Default::default(),
        applied_version: ours("applied/binary").and_then(|line| line.split_once(' ')?.1.parse().ok()),
        on_disk: Default::default(),
        files: Default::default(),
        files_on_disk: Default::default(),
        binary_version: report.one("binary").and_then(|version| version.parse().ok()),
        service: match (has_property("ActiveState=active"), has_property("ActiveState=activating")) {
            (true, _) => Service::Running,
            (_, true) => Service::Starting,
            _ => Service::Stopped,
        },
        starts_at_boot: has_property("UnitFileState=enabled"),
        is_on_sqlite: false,
        token: None,
        awaits_restart: false,
        certificates: expiry(report, "certificate"),
        has_imported_files: ours("imported").is_some(),
        system_version: None,
        forecast: Vec::new(),
        api_servers: None,
        keyring: None,
    }
}

/// The earliest expiry among the certificates that the report lists under `key`.
pub fn expiry(report: &Report<'_>, key: &str) -> Option<Expiry> {
    let at = report.all(key).iter().filter_map(|path| certificates::end_of(&report.file(path)?)).min()?;
    Some(Expiry { at, days_left: at.duration_since(report.clock()?).as_secs().div_euclid(86_400) })
}

/// From a line that `list_snapshots` printed.
fn snapshot(line: &str) -> Option<Snapshot> {
    let [seconds, bytes, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
    Some(Snapshot {
        name: name.to_owned(),
        bytes: bytes.parse().ok()?,
        taken_at: Snapshot::time_in(name).or(jiff::Timestamp::from_second(seconds.parse().ok()?).ok())?,
    })
}
