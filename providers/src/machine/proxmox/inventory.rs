//! Which VMs there are, and which are ours. It never leaves out one that may be ours.

use std::collections::{BTreeMap, HashMap};

use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::ClusterName;
use futures::future::join_all;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::api::{Api, ApiError, Params, params};
use super::machine::{Location, Machine};

/// Of a listing during which VMs keep being moved or deleted.
const MAX_ATTEMPTS: usize = 10;
/// Proxmox serves with three workers.
const PARALLEL_READS: usize = 6;

/// A VM's tag, and the start of its seed's name. These can be seen when its mark cannot, so they show that a
/// VM may be ours. They never show that it is.
pub fn label(cluster: &ClusterName, name: &str) -> String {
    format!("clusterplan_{cluster}_{}", name.strip_prefix(&format!("{cluster}-")).unwrap_or(name))
}

pub fn seed_name(cluster: &ClusterName, name: &str, vmid: u32) -> String {
    format!("{}_{vmid}.iso", label(cluster, name))
}

fn name_in(label: &str, cluster: &ClusterName) -> Option<String> {
    Some(format!("{cluster}-{}", label.strip_prefix(&format!("clusterplan_{cluster}_"))?))
}

/// A node, a storage on a node, or a VM.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    #[serde(rename = "type")]
    kind: String,
    pub node: String,
    #[serde(deserialize_with = "text")]
    status: String,
    pub vmid: u32,
    #[serde(deserialize_with = "text")]
    pub name: String,
    tags: String,
    template: Value,
    storage: String,
    content: String,
    shared: Value,
}

/// A statistic that a node has not reported is null.
fn text<'de, D: Deserializer<'de>>(source: D) -> Result<String, D::Error> {
    Option::deserialize(source).map(Option::unwrap_or_default)
}

fn is_set(flag: &Value) -> bool {
    *flag == 1 || *flag == true || *flag == "1"
}

impl Entry {
    pub fn location(&self) -> Location {
        Location { node: self.node.clone(), vmid: self.vmid }
    }

    pub fn is_template(&self) -> bool {
        is_set(&self.template)
    }

    pub fn is_shared(&self) -> bool {
        is_set(&self.shared)
    }

    pub fn holds(&self, content: &str) -> bool {
        self.content.split(',').any(|kind| kind == content)
    }

    fn tagged_as(&self, cluster: &ClusterName) -> Option<String> {
        self.tags.split([';', ',', ' ']).find_map(|tag| name_in(tag, cluster))
    }
}

/// The cluster's nodes and storages.
pub struct Topology {
    pub online: Vec<String>,
    pub offline: Vec<String>,
    storages: Vec<Entry>,
}

impl Topology {
    pub async fn read(api: &Api) -> Result<Self, Failure> {
        // Without these privileges Proxmox leaves things out of its lists, and gives no error.
        let granted: HashMap<String, HashMap<String, Value>> = api.get("access/permissions", &Params::new()).await?;
        for (path, privilege) in [("/vms", "VM.Audit"), ("/nodes", "Sys.Audit")] {
            if !granted.get(path).and_then(|privileges| privileges.get(privilege)).is_some_and(is_set) {
                return Err(ErrorCode::Refused.because(format!(
                    "the token may not see all that is in Proxmox; give it {privilege} on {path}, with propagation"
                )));
            }
        }
        let entries: Vec<Entry> = api.get("cluster/resources", &Params::new()).await?;
        let nodes = |is_offline: bool| {
            let nodes =
                entries.iter().filter(|entry| entry.kind == "node" && (entry.status == "offline") == is_offline);
            let mut names: Vec<_> = nodes.map(|entry| entry.node.clone()).collect();
            names.sort();
            names
        };
        let (online, offline) = (nodes(false), nodes(true));
        Ok(Topology {
            online,
            offline,
            storages: entries.into_iter().filter(|entry| entry.kind == "storage").collect(),
        })
    }

    pub fn storage(&self, node: &str, name: &str) -> Option<&Entry> {
        self.storages.iter().find(|entry| entry.node == node && entry.storage == name)
    }

    /// The machines that have a seed, by their VMs' numbers. A storage that is out of order is passed over.
    async fn seeds(&self, api: &Api, cluster: &ClusterName) -> Vec<(u32, String)> {
        let available = self.storages.iter().filter(|entry| entry.holds("iso") && entry.status == "available");
        let distinct: BTreeMap<_, _> =
            available.map(|entry| ((&entry.storage, (!entry.is_shared()).then_some(&entry.node)), entry)).collect();
        let lists = join_all(distinct.values().map(|entry| volumes(api, &entry.node, &entry.storage, "iso"))).await;
        let read = |volume: String| {
            let (label, vmid) = volume.split_once(":iso/")?.1.strip_suffix(".iso")?.rsplit_once('_')?;
            Some((vmid.parse().ok()?, name_in(label, cluster)?))
        };
        lists.into_iter().flatten().flatten().filter_map(read).collect()
    }
}

pub async fn volumes(api: &Api, node: &str, storage: &str, content: &str) -> Result<Vec<String>, ApiError> {
    let path = format!("nodes/{node}/storage/{storage}/content");
    let entries: Vec<Value> = api.get(&path, &params([("content", content)])).await?;
    Ok(entries.iter().filter_map(|entry| Some(entry["volid"].as_str()?.to_owned())).collect())
}

pub struct Inventory {
    pub topology: Topology,
    /// Those on the nodes that are online.
    pub vms: Vec<Entry>,
    pub ours: Vec<Machine>,
    /// VMs without our mark, by the names of ours that they have.
    pub foreign: Vec<(String, u32)>,
    /// The names of VMs that may be ours and are out of sight, each with the cause.
    pub unseen: Vec<(String, String)>,
}

impl Inventory {
    /// With `only`, no other machine's configuration is read.
    pub async fn read(api: &Api, cluster: &ClusterName, only: Option<&str>) -> Result<Self, Failure> {
        for _ in 0..MAX_ATTEMPTS {
            if let Some(inventory) = Inventory::attempt(api, cluster, only).await? {
                return Ok(inventory);
            }
        }
        Err(Failure::new("VMs kept moving while they were listed; try again"))
    }

    /// Absent if a VM was moved or deleted meanwhile.
    async fn attempt(api: &Api, cluster: &ClusterName, only: Option<&str>) -> Result<Option<Self>, Failure> {
        let topology = Topology::read(api).await?;
        let matters = |name: &str| only.map_or(name.starts_with(&format!("{cluster}-")), |only| name == only);
        // Seeds are read first, so that each one's VM is older than the list of VMs.
        let mut seeds = topology.seeds(api, cluster).await;
        seeds.retain(|(_, name)| matters(name));
        let mut all: Vec<Entry> = api.get("cluster/resources", &params([("type", "vm")])).await?;
        let mut unseen = Vec::new();
        let unlisted: Vec<_> = seeds.iter().filter(|(vmid, _)| all.iter().all(|entry| entry.vmid != *vmid)).collect();
        for (vmid, name) in unlisted {
            match api.get::<Value>("cluster/nextid", &params([("vmid", &vmid.to_string())])).await {
                Err(error) if error.says("already exists") => unseen.push((
                    name.clone(),
                    format!(
                        "the token may not see the VM {vmid}, which may be {name}; give it VM.Audit on /vms/{vmid}"
                    ),
                )),
                is_free => drop(is_free?),
            }
        }
        let hint = |entry: &Entry| {
            let seeded = || seeds.iter().find(|(vmid, _)| *vmid == entry.vmid).map(|(_, name)| name.clone());
            entry.tagged_as(cluster).filter(|name| matters(name)).or_else(seeded)
        };
        all.retain(|entry| entry.kind == "qemu");
        for entry in all.iter().filter(|entry| !topology.online.contains(&entry.node)) {
            unseen.extend(hint(entry).map(|name| {
                let cause = format!("{name} is on the Proxmox node {}, which is down", entry.node);
                (name, format!("{cause}; bring that back, or move the VM {} to another", entry.vmid))
            }));
        }

        // The cluster's list has names and states that are seconds old, and each node's own has the present ones.
        let mut vms = Vec::new();
        for node in &topology.online {
            let listed: Vec<Entry> = api.get(&format!("nodes/{node}/qemu"), &Params::new()).await?;
            if all.iter().any(|entry| entry.node == *node && listed.iter().all(|here| here.vmid != entry.vmid)) {
                return Ok(None);
            }
            vms.extend(listed.into_iter().map(|entry| Entry { node: node.clone(), ..entry }));
        }
        let (mut ours, mut foreign) = (Vec::<Machine>::new(), Vec::new());
        let candidates: Vec<_> = vms.iter().filter(|entry| matters(&entry.name) || hint(entry).is_some()).collect();
        for entries in candidates.chunks(PARALLEL_READS) {
            let locations: Vec<_> = entries.iter().map(|entry| entry.location()).collect();
            let configs = join_all(locations.iter().map(|location| location.config(api))).await;
            for (entry, config) in entries.iter().zip(configs) {
                let config = match config {
                    Err(error) if error.says("does not exist") => return Ok(None),
                    config => config?,
                };
                let is_running = entry.status != "stopped";
                match config.mark(cluster, entry.vmid)? {
                    Some(mark) if ours.iter().any(|other| other.mark.name == mark.name) => {
                        return Err(format!("two VMs have the mark of {}; delete the one not in use", mark.name).into());
                    }
                    Some(mark) => ours.push(Machine { location: entry.location(), config, mark, is_running }),
                    None => foreign.push((entry.name.clone(), entry.vmid)),
                }
            }
        }
        // One that is out of sight is only a copy if ours is in sight.
        unseen.retain(|(name, _)| ours.iter().all(|machine| machine.mark.name != *name));
        // With none of ours in sight, those that are out of it may hold the whole cluster.
        match unseen.first().filter(|_| only.is_some() || ours.is_empty()) {
            Some((_, cause)) => Err(ErrorCode::Unreachable.because(cause)),
            None => Ok(Some(Inventory { topology, vms, ours, foreign, unseen })),
        }
    }

    pub fn machine(&self, name: &str) -> Option<&Machine> {
        self.ours.iter().find(|machine| machine.mark.name == name)
    }

    pub fn take_machine(&mut self, name: &str) -> Option<Machine> {
        self.ours.extract_if(.., |machine| machine.mark.name == name).next()
    }

    /// Proxmox allows two VMs one name, but the other may be ours with its description erased.
    pub fn require_free(&self, name: &str) -> Result<(), Failure> {
        match self.foreign.iter().find(|(taken, _)| taken == name) {
            Some((_, vmid)) => Err(Failure::new(format!(
                "the VM {vmid} is called {name} and lacks this cluster's mark, so it is not touched; rename it"
            ))),
            None => Ok(()),
        }
    }
}
