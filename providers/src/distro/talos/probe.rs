//! Asks a machine what it runs, and makes an observation of that.

use std::net::IpAddr;
use std::sync::Arc;

use clusterplan_engine::config::{DEFAULT_API_PORT, Node};
use clusterplan_engine::observed::{Installation, Machine, Ownership, Phase, Service};
use clusterplan_engine::types::connection::Place;
use clusterplan_engine::types::document::{self, Configuration, Line};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{HostKey, MachineId, Role};
use clusterplan_engine::types::words::printable;
use serde_json::Value;

use super::addresses::Addresses;
use super::cluster::TalosDriver;
use super::marker::Config;
use super::state::{Bundle, Findings, Running};
use super::{documents, patch};

/// A provider's machine has its id before it exists, so that its boot data can name it.
pub fn provided_id(host: &HostKey) -> MachineId {
    MachineId::new(host.as_str())
}

fn objects(text: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(text).into_iter().map_while(Result::ok).collect()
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
                    Failure::new(format!("{} has no address; check its spelling", destination.host.as_str()))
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
        match bundle.call(address, "get machineconfig --output=json").run().await {
            Ok(text) => match read(&text, &bundle, address, self.context.config.cluster.vip.is_some()).await? {
                Ok(found) => {
                    (machine.id, machine.revision) = (found.marker.machine.clone(), found.marker.revision.clone());
                    machine.ownership = Ownership::Node(Box::new(self.installation(&found, address, node).await));
                    running = Some(found);
                }
                Err(what) => machine.ownership = Ownership::Unmanaged { what: what.into(), is_marked: true },
            },
            Err(failure) if failure.cause.contains("unknown authority") => {
                self.inspect_unconfigured(&bundle, address, place, &mut machine).await?;
            }
            Err(failure) => return Err(Failure::new(format!("Talos does not answer at {address}: {failure}"))),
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
        machine: &mut Machine,
    ) -> Result<(), Failure> {
        let what = match bundle.call(address, "get systeminformation --insecure --output=json").run().await {
            Ok(text) if place.native().is_some() => {
                let uuid = objects(&text).first().and_then(|resource| resource["spec"]["uuid"].as_str().map(printable));
                // Cheap boards share one UUID, or have none.
                machine.id = MachineId::new(format!("{}@{}", uuid.unwrap_or_default(), place.key()));
                return Ok(());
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

    /// The planner compares inputs, of which a machine knows nothing. So they pass for equal, and the forecast tells.
    async fn installation(&self, running: &Running, address: IpAddr, node: Option<&Node>) -> Installation {
        let Running { config, marker, .. } = running;
        let node = node.filter(|node| node.answers_to(&marker.identity));
        let model =
            node.or(self.context.config.nodes.values().find(|other| other.identity.role == marker.identity.role));
        let pooled = self
            .context
            .config
            .pools
            .iter()
            .map(|pool| &pool.template)
            .find(|template| template.identity.role == marker.identity.role);
        let mut applied =
            model.or(pooled).map_or_else(Configuration::default, |template| template.rendered.configuration.clone());
        let mut forecast = Vec::new();
        // A configuration that cannot be made refuses the plan.
        if let Some(node) = node
            && let Ok(wanted) = self.render_with_link(node, |vip| running.link_for(vip, address)).await
        {
            let masked = |config: &Config, installer, version| {
                let mut masked =
                    documents::masked(&config.documents, &self.context.config.cluster, self.context.config.key());
                masked.extend(documents::system(installer, version));
                masked
            };
            let new = masked(&wanted, patch::installer(node), self.talos.version);
            forecast = document::diff(&masked(config, &marker.installer, running.version), &new);
            if node.talos.config.is_some() || marker.checksum != config.checksum() {
                documents::hide_values(&mut forecast);
            }
            // A port that only a patch sets is not ours to hold fixed.
            let is_patched = |pointer| {
                pointer == documents::API_PORT_FIELD
                    && self.context.config.cluster.api_port.is_none()
                    && !wanted.at(pointer).is_null()
            };
            let port =
                |config: &Config| config.at(documents::API_PORT_FIELD).as_u64().unwrap_or(DEFAULT_API_PORT.into());
            let changes = |pointer| match pointer {
                documents::API_PORT_FIELD => port(config) != port(&wanted) && !is_patched(pointer),
                _ => config.at(pointer) != wanted.at(pointer),
            };
            for (key, pointer) in documents::FIXED.into_iter().filter(|(_, pointer)| changes(*pointer)) {
                let runs_with = (node.identity.role == Role::Server).then(|| config.at(pointer).to_string());
                applied.bound.extend(runs_with.map(|value| (key.into(), documents::fixed(value))));
            }
        }
        let mut on_disk = applied.documents.clone();
        let edits = [
            (marker.checksum != config.checksum(), "edited outside clusterplan"),
            (running.has_staged, "another one is staged for the next boot"),
        ];
        for (_, what) in edits.into_iter().filter(|(holds, _)| *holds) {
            let lines = on_disk.entry(documents::LIVE.into()).or_default();
            *lines = lines.iter().cloned().chain([Line::plain(what)]).collect();
        }
        Installation {
            cluster: marker.cluster.clone(),
            cluster_id: config.cluster_id(),
            identity: marker.identity.clone(),
            phase: if marker.phase == Phase::Waiting && running.has_etcd_data { Phase::Joining } else { marker.phase },
            protect: marker.protect,
            applied,
            applied_version: config.kubernetes_version(),
            on_disk,
            files: Default::default(),
            files_on_disk: Default::default(),
            binary_version: config.kubernetes_version(),
            service: if marker.on_trial { Service::Starting } else { Service::Running },
            starts_at_boot: true,
            has_etcd_data: running.has_etcd_data,
            is_on_sqlite: false,
            token: None,
            awaits_restart: false,
            certificates: None,
            has_imported_files: false,
            system_version: Some(running.version),
            api_servers: None,
            keyring: None,
            forecast,
        }
    }
}

/// The inner error says why the machine is a stranger.
async fn read(
    resources: &str,
    bundle: &Bundle,
    address: IpAddr,
    has_vip: bool,
) -> Result<Result<Running, &'static str>, Failure> {
    let resources = objects(resources);
    let config = |id: &str| {
        let resource = resources.iter().find(|resource| resource["metadata"]["id"] == id)?;
        Config::parse(resource["spec"].as_str()?.to_owned()).ok()
    };
    let active = config("v1alpha1").ok_or_else(|| Failure::new("its machine configuration cannot be read"))?;
    let marker = match active.marker() {
        Ok(marker) => marker,
        Err(what) => return Ok(Err(what)),
    };
    let is_server = marker.identity.role == Role::Server;
    let (version, has_etcd_data, addresses) = futures::try_join!(
        bundle.call(address, "version --json").run(),
        async { if is_server { has_etcd_data(bundle, address).await } else { Ok(false) } },
        async {
            match is_server && (has_vip || marker.vip.is_some()) {
                true => Addresses::of(|words| bundle.call(address, words)).await,
                false => Ok(Addresses::default()),
            }
        }
    )?;
    let version = objects(&version).first().and_then(|resource| resource["version"]["tag"].as_str()?.parse().ok());
    Ok(Ok(Running {
        version: version.ok_or_else(|| Failure::new("it runs no release of Talos, but a preview"))?,
        has_staged: config("persistent").is_some_and(|stored| stored.documents != active.documents),
        config: Arc::new(active),
        marker,
        has_etcd_data,
        addresses,
    }))
}
