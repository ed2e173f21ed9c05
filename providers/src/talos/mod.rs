//! The Talos distribution: its settings, and a real cluster that is driven through `talosctl`.

mod access;
mod bundle;
mod cluster;
mod config;
mod documents;
mod etcd;
mod marker;
mod operations;
mod patch;
mod probe;
mod servers;
mod snapshots;
mod talosctl;
mod vet;

use clusterplan_engine::desired::{Cluster, Cni, Node, Settings, Setup, System};
use clusterplan_engine::document::Configuration;
use clusterplan_engine::names::Role;
use clusterplan_engine::plan::Goal;
use clusterplan_engine::provision::Provision;
use clusterplan_engine::request::Request;
use clusterplan_engine::resolve::{Distribution, SettingError};
use clusterplan_engine::secret::FingerprintKey;
use clusterplan_engine::stacks::Chart;
use clusterplan_engine::tuning::Component;
use clusterplan_engine::version::Version;

pub use self::cluster::TalosCluster;

pub struct Talos(pub FingerprintKey);

impl Distribution for Talos {
    /// The `k3s` table is refused as a whole.
    fn check(&self, _: Option<Role>, _: &Settings) -> Vec<SettingError> {
        Vec::new()
    }

    fn chart(&self, _: &Cluster, _: &Chart) -> Result<Vec<serde_json::Value>, SettingError> {
        Ok(Vec::new())
    }

    fn key(&self) -> &FingerprintKey {
        &self.0
    }

    fn set_up(&self, cluster: &Cluster, node: &Node, _: &Settings) -> Result<Setup, SettingError> {
        let Some(talos) = &cluster.talos else { return Ok(Setup::default()) };
        check_machine(cluster, node)?;
        check_settings(cluster, node, talos.version)?;
        let wipes = node.talos.disk.clone().filter(|_| node.provision.is_none());
        let disk_conflict = patch::disk_conflict(node, node.talos.patches.iter().flat_map(|patch| &patch.documents));
        Ok(Setup {
            configuration: Configuration {
                documents: documents::of_inputs(cluster, node, talos.version, &self.0),
                bound: documents::bound(cluster, node),
            },
            system: Some(System { version: talos.version, reboots_for: &documents::REBOOTING, wipes, disk_conflict }),
            ..Setup::default()
        })
    }

    fn objection(&self, goal: Goal, request: &Request) -> Option<&'static str> {
        match goal {
            Goal::Restore => Some("clusterplan cannot restore Talos; use `talosctl bootstrap --recover-from`"),
            Goal::Release => Some("a Talos cluster needs no release; keep the output of `clusterplan talosconfig`"),
            _ if request.script.is_some() => Some("Talos has no shell, so --run cannot work"),
            _ if request.rotate_certs => Some("Talos renews its certificates by itself; leave out --rotate-certs"),
            Goal::Converge | Goal::Destroy => None,
        }
    }
}

fn check_machine(cluster: &Cluster, node: &Node) -> Result<(), SettingError> {
    let (native, instance) = (node.reach.place.native(), node.reach.place.instance());
    match &node.provision {
        None if native.is_some_and(|it| it.user.is_some() || it.port.is_some()) => Err(SettingError::new(
            "host",
            "Talos has no login, and its API is at port 50000",
            "write only an address or a name",
        )),
        None if node.talos.disk.is_none() => Err(SettingError::new(
            "host",
            "a host in maintenance mode needs `talos.disk`",
            "name the disk to wipe and install on; `talosctl get disks --insecure` lists them",
        )),
        None => Ok(()),
        // Its own mistakes have been reported.
        Some(provision) if *provision == Provision::default() => Ok(()),
        Some(provision) if !provision.takes_boot_data => Err(SettingError::new(
            "provider",
            "this provider cannot boot Talos",
            "use \"metal3\", or a host in maintenance mode",
        )),
        Some(_) if cluster.management.is_none() => {
            Err(SettingError::new("provider", "this provider needs a management cluster", "add a [management] table"))
        }
        Some(_) if instance.is_some_and(|it| it.site.host.is_some()) => Err(SettingError::new(
            "host",
            "`host` has no effect with this provider",
            "name the BareMetalHost in `metal3.host`, or its address in `address`",
        )),
        Some(_) => Ok(()),
    }
}

/// Each release of Talos runs six minor versions of Kubernetes: 1.12 runs 1.30 to 1.35.
fn kubernetes_minors(talos: Version) -> std::ops::RangeInclusive<u16> {
    talos.minor().saturating_add(18)..=talos.minor().saturating_add(23)
}

fn check_settings(cluster: &Cluster, node: &Node, talos: Version) -> Result<(), SettingError> {
    let (oldest, newest) = kubernetes_minors(talos).into_inner();
    let tunes_proxy = node.tuning.args.get(&Component::KubeProxy).is_some_and(|args| !args.is_empty());
    if !(oldest..=newest).contains(&node.version.minor()) {
        let message = format!("Talos {talos} does not run Kubernetes {}", node.version);
        Err(SettingError::new("version", message, format!("choose a release from v1.{oldest} to v1.{newest}")))
    } else if matches!(cluster.network.cni, Cni::Cilium { .. }) {
        Err(SettingError::new(
            "",
            "`cni = \"cilium\"` is only for K3s",
            "set `cni = \"none\"`, and put Cilium in a stack",
        ))
    } else if node.identity.kube_name.as_str().contains('.') {
        Err(SettingError::new(
            "node_name",
            "Talos cuts a node's name at its first dot",
            "set a `node_name` without one",
        ))
    } else if tunes_proxy && node.identity.role == Role::Agent {
        Err(SettingError::new(
            "args",
            "on Talos all nodes share one kube-proxy",
            "set `args.kube_proxy` under [defaults.server]",
        ))
    } else {
        Ok(())
    }
}
