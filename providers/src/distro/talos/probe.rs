//! Asks a machine what it runs.

use std::net::IpAddr;
use std::sync::Arc;

use clusterplan_engine::config::{Naming, Node};
use clusterplan_engine::observed::{Foreign, Machine, Ownership};
use clusterplan_engine::types::connection::Place;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::{HostKey, KubeName, MachineId, Role};
use clusterplan_engine::types::words::printable;
use serde_json::Value;

use super::addresses::Addresses;
use super::cluster::TalosDriver;
use super::machine_config::MachineConfig;
use super::marker::Marker;
use super::state::{Bundle, Findings, Running};

/// A provider's machine has its id before it exists, so that its boot data can name it.
pub fn provided_id(host: &HostKey) -> MachineId {
    MachineId::new(host.as_str())
}

/// Cheap boards share one UUID, or have none.
fn native_id(system_information: &Value, place: &Place) -> MachineId {
    MachineId::new(format!("{}@{}", printable(system_information["uuid"].as_str().unwrap_or_default()), place.key()))
}

/// The running configuration, and whether another waits for the next boot.
pub fn configs_in(resources: &[Value]) -> Result<(MachineConfig, bool), Failure> {
    let config = |id: &str| {
        let resource = resources.iter().find(|resource| resource["metadata"]["id"] == id)?;
        MachineConfig::parse(resource["spec"].as_str()?.to_owned()).ok()
    };
    let active = config("v1alpha1").ok_or_else(|| Failure::new("its machine configuration cannot be read"))?;
    let has_staged = config("persistent").is_some_and(|stored| stored.documents != active.documents);
    Ok((active, has_staged))
}

async fn has_etcd_data(bundle: &Bundle, address: IpAddr) -> Result<bool, Failure> {
    let has = async |path| match bundle.call(address, "list").argument(path).run().await {
        Err(failure) if failure.cause.contains("no such file") => Ok(false),
        listed => listed.map(|_| true),
    };
    // Talos answers before it has mounted /var, so absence counts only once that is there.
    match has("/var/lib/etcd/member").await? {
        true => Ok(true),
        false if has("/var/log/pods").await? => has("/var/lib/etcd/member").await,
        false => Err(Failure::new("it has not mounted its data partition; it may be booting")),
    }
}

impl TalosDriver {
    pub(super) async fn address(&self, place: &Place, node: Option<&Node>) -> Result<IpAddr, Failure> {
        let vip = self.context.config.cluster.vip.map(|vip| IpAddr::from(vip.address));
        match self.lookup(place, node, vip).await? {
            // It moves, and is gone whenever etcd is.
            address if Some(address) == vip => {
                Err(Failure::new(format!("its address {address} is `vip`; give each an address of its own")))
            }
            address => Ok(address),
        }
    }

    async fn lookup(&self, place: &Place, node: Option<&Node>, vip: Option<IpAddr>) -> Result<IpAddr, Failure> {
        match place {
            // A node takes calls only for its own addresses.
            Place::Native(destination) => {
                let found = tokio::net::lookup_host((destination.host.as_str(), 0)).await;
                let all = found.into_iter().flatten().map(|address| address.ip());
                let first = all.min_by_key(|address| (Some(*address) == vip, *address));
                first.ok_or_else(|| {
                    ErrorCode::Unreachable
                        .because(format!("{} has no address; check its spelling", destination.host.as_str()))
                })
            }
            Place::Provided(instance) => {
                let declared = node.and_then(|node| node.attachment.as_ref()?.addresses.first().copied());
                let address = declared.or_else(|| self.context.fleet.listed(instance)?.address);
                address.ok_or_else(|| Failure::new("its provider knows no address for it; set `address`"))
            }
        }
    }

    pub(super) async fn inspect(&self, place: &Place, node: Option<&Node>) -> Result<Findings, Failure> {
        let (bundle, address, host) = (self.bundle().await?, self.address(place, node).await?, place.key());
        let mut machine = Machine::empty(provided_id(&host), Some(address));
        machine.instance_id = place.instance().and_then(|instance| self.context.fleet.listed(instance)?.id);
        let mut running = None;
        match bundle.call(address, "get machineconfig").resources().await {
            Ok(resources) => {
                let (config, has_staged) = configs_in(&resources)?;
                match config.marker() {
                    Ok(marker) => {
                        let found = self.read(config, marker, has_staged, address).await?;
                        self.describe(&found, address, node, &mut machine).await?;
                        running = Some(found);
                    }
                    Err(what) => {
                        machine.ownership = Ownership::Unmanaged { what: what.into(), is_marked: true };
                        if config.annotation.is_none() {
                            inspect_foreign(&bundle, address, place, (&config, has_staged), &mut machine).await?;
                        }
                    }
                }
            }
            Err(failure) if failure.cause.contains("unknown authority") => {
                self.inspect_unconfigured(&bundle, address, place, node, &mut machine).await?;
            }
            Err(failure) => {
                let is_untimely =
                    ["not yet valid", "expired certificate"].iter().any(|words| failure.cause.contains(words));
                let hint = if is_untimely { "; compare its clock with this machine's" } else { "" };
                let cause = format!("Talos does not answer at {address}: {failure}{hint}");
                return Err(failure.or_code(ErrorCode::Unreachable).code.because(cause));
            }
        }
        let findings = Findings { place: place.clone(), address, machine, running };
        crate::util::lock(&self.visited).insert(host, findings.clone());
        Ok(findings)
    }

    /// It shows no certificate of ours: it is in maintenance mode, or another cluster's.
    async fn inspect_unconfigured(
        &self,
        bundle: &Bundle,
        address: IpAddr,
        place: &Place,
        node: Option<&Node>,
        machine: &mut Machine,
    ) -> Result<(), Failure> {
        let what = match bundle.call(address, "get systeminformation --insecure").spec().await {
            Ok(information) if place.native().is_some() => {
                machine.id = native_id(&information, place);
                if node.is_some_and(|node| node.naming != Naming::AsWritten) {
                    let status = bundle.call(address, "get hostnamestatus --insecure").spec().await?;
                    let labels = ["hostname", "domainname"].map(|key| status[key].as_str().unwrap_or_default());
                    machine.hostname =
                        Some(labels.join(".").trim_end_matches('.').to_owned()).filter(|name| !name.is_empty());
                    let lack = "DHCP has given it no name for `name_from`; set `node_name`";
                    machine.obstacles.extend(machine.hostname.is_none().then(|| lack.into()));
                }
                return Ok(());
            }
            Err(failure) if failure.cause.contains("not implemented in maintenance mode") => {
                return Err(Failure::new(format!(
                    "{address} is in maintenance mode on a release that this talosctl cannot ask; boot it from an image of {}",
                    self.talos.version
                )));
            }
            Ok(_) => {
                return Err(Failure::new(format!(
                    "{address} is in maintenance mode, so it has not read its boot data; use Talos's openstack image on Metal3, and its nocloud image on VMs"
                )));
            }
            Err(_) if place.native().is_none() => {
                return Err(Failure::new(format!(
                    "the Talos at {address} has other secrets than this cluster's bundle; check the bundle, or set `address`"
                )));
            }
            Err(_) if !bundle.is_kept() => format!("is configured. If it is this cluster's, {}", self.lost_bundle()),
            Err(_) => {
                "runs Talos with other secrets than this cluster's bundle; check the bundle, or reset the host".into()
            }
        };
        machine.ownership = Ownership::Unmanaged { what, is_marked: !bundle.is_kept() };
        Ok(())
    }

    async fn read(
        &self,
        config: MachineConfig,
        marker: Marker,
        has_staged: bool,
        address: IpAddr,
    ) -> Result<Running, Failure> {
        let (bundle, is_server) = (self.bundle().await?, marker.identity.role == Role::Server);
        let has_vip = self.context.config.cluster.vip.is_some() || marker.vip.is_some();
        let (version, has_etcd_data, addresses) = futures::try_join!(
            bundle.call(address, "version").release(),
            async { if is_server { has_etcd_data(&bundle, address).await } else { Ok(false) } },
            async {
                match is_server && has_vip {
                    true => Addresses::of(|words| bundle.call(address, words)).await,
                    false => Ok(Addresses::default()),
                }
            }
        )?;
        Ok(Running { version, has_staged, config: Arc::new(config), marker, has_etcd_data, addresses })
    }
}

/// It has the cluster's keys and no marker, so it can be adopted.
async fn inspect_foreign(
    bundle: &Bundle,
    address: IpAddr,
    place: &Place,
    (config, has_staged): (&MachineConfig, bool),
    machine: &mut Machine,
) -> Result<(), Failure> {
    let (name, information) = futures::try_join!(
        bundle.call(address, "get nodename").spec(),
        bundle.call(address, "get systeminformation").spec()
    )?;
    let name = name["nodename"].as_str().and_then(|name| name.parse::<KubeName>().ok());
    let kube_name = name.ok_or_else(|| Failure::new("it has no name in Kubernetes yet; it may be booting"))?;
    if place.native().is_some() {
        machine.id = native_id(&information, place);
    }
    machine.hostname = Some(kube_name.to_string());
    let obstacles = adoption_obstacles(config, has_staged);
    machine.foreign =
        Some(Foreign { cluster_id: config.cluster_id(), role: config.role(), only: None, kube_name, obstacles });
    Ok(())
}

pub fn adoption_obstacles(config: &MachineConfig, has_staged: bool) -> Vec<String> {
    let obstacles = [
        (
            config.at("/machine/type") == "init",
            "it would found a new cluster if it lost its data; set `machine.type` to controlplane",
        ),
        (has_staged, "a configuration is staged for its next boot; reboot it first"),
    ];
    obstacles.into_iter().filter(|(holds, _)| *holds).map(|(_, obstacle)| obstacle.into()).collect()
}
