//! Which Proxmox node gets a new VM, and whether it has all that the VM needs.

use clusterplan_engine::config::Node;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::words::{self, printable};
use serde_json::Value;

use super::api::{Api, params};
use super::config::{Config, Drive};
use super::inventory::{Entry, Inventory};
use super::machine::Location;
use super::settings::Settings;
use crate::machine::provider::Order;
use crate::machine::vm;

pub struct Placement {
    pub node: String,
    /// Absent for a VM that is made from an image.
    pub template: Option<Location>,
}

fn refuse<T>(cause: String) -> Result<T, Failure> {
    Err(ErrorCode::InvalidInput.because(printable(&cause)))
}

/// The node of the cluster file whose machine has this name.
pub fn declared<'a>(desired: &'a Desired, name: &str) -> Option<&'a Node> {
    desired.nodes.values().find(|node| node.connection.place.instance().is_some_and(|instance| instance.name == name))
}

/// The one disk of a template, or of its clone.
pub fn only_disk(config: &Config) -> Result<Drive, Failure> {
    let mut disks = config.drives();
    disks.retain(|drive| !drive.is_cd() && !drive.is_firmware() && !drive.slot.starts_with("unused"));
    match (disks.len(), disks.pop()) {
        (1, Some(disk)) => Ok(disk),
        (count, _) => refuse(format!("the template has {count} disks; give it one, and list more in `proxmox.disks`")),
    }
}

pub fn require_room(disk: &Drive, wanted: vm::Size) -> Result<(), Failure> {
    match disk.bytes().filter(|bytes| *bytes > wanted.bytes()) {
        Some(bytes) => refuse(format!(
            "the system's disk comes with {}MiB, and cannot shrink; raise `proxmox.disk` to that",
            bytes.div_ceil(1 << 20)
        )),
        None => Ok(()),
    }
}

/// In the order of preference.
fn candidates<'a>(
    inventory: &'a Inventory,
    order: &Order<'_>,
    own: &Settings,
    desired: Option<&Desired>,
) -> Result<Vec<&'a String>, Failure> {
    let (online, offline) = (&inventory.topology.online, &inventory.topology.offline);
    if let Some(wanted) = own.node.clone().or(order.zone.map(ToString::to_string)) {
        let is_wanted = |node: &&String| node.eq_ignore_ascii_case(&wanted);
        return match online.iter().find(is_wanted) {
            Some(node) => Ok(vec![node]),
            None if offline.iter().any(|node| is_wanted(&node)) => refuse(format!("the Proxmox node {wanted} is down")),
            None => refuse(format!(
                "Proxmox has no node {wanted}; name one of {} in `proxmox.node`, or as the zone",
                words::list(online.iter().chain(offline), 10)
            )),
        };
    }
    // A clone has no tag at first, so one that a killed run left there would go unnoticed.
    if let Some(node) = offline.first().filter(|_| own.template.is_some()) {
        return refuse(format!("the Proxmox node {node} is down; say in `proxmox.node` where to make this VM"));
    }
    let role_of = |name: &str| Some(declared(desired?, name)?.identity.role);
    let mut nodes: Vec<_> = online.iter().collect();
    nodes.sort_by_key(|node| {
        let here = || inventory.vms.iter().filter(|vm| vm.node == **node && vm.name != order.name);
        let roles: Vec<_> = here().filter_map(|vm| role_of(&vm.name)).collect();
        (roles.iter().filter(|role| **role == order.role).count(), roles.len())
    });
    Ok(nodes)
}

async fn template_for(
    api: &Api,
    inventory: &Inventory,
    node: &str,
    order: &Order<'_>,
    name: &str,
) -> Result<Location, Failure> {
    let is_named =
        |vm: &&Entry| vm.is_template() && (vm.name.eq_ignore_ascii_case(name) || vm.vmid.to_string() == name);
    let (here, elsewhere): (Vec<_>, Vec<_>) = inventory.vms.iter().filter(is_named).partition(|vm| vm.node == node);
    let template = match if here.is_empty() { &elsewhere[..] } else { &here[..] } {
        [template] => template.location(),
        [] => return refuse(format!("no node that is up has a template {name}; check `proxmox.template`")),
        _ => {
            return refuse(format!(
                "several templates are called {name}; have exactly one on {node}, or give a number"
            ));
        }
    };
    let (config, storage) = (template.config(api).await?, Settings::of(order.settings)?.storage);
    require_room(&only_disk(&config)?, vm::Settings::of(order.settings)?.disk)?;
    let is_shared = |name: &str| inventory.topology.storage(&template.node, name).is_some_and(Entry::is_shared);
    let is_all_shared =
        config.drives().iter().all(|drive| drive.volume.split_once(':').is_none_or(|(on, _)| is_shared(on)));
    match template.node == node || (is_all_shared && is_shared(&storage)) {
        true => Ok(template),
        false => refuse(format!(
            "the template {name} is on {}, and Proxmox clones to {node} only from and to shared storage; \
             make a template of that name on {node} too, or use `proxmox.image`",
            template.node
        )),
    }
}

async fn on_node(api: &Api, inventory: &Inventory, node: &str, order: &Order<'_>) -> Result<Placement, Failure> {
    let own = Settings::of(order.settings)?;
    let import = own.template.is_none().then_some(("file_storage", &own.file_storage, "import"));
    let needs = [("storage", &own.storage, "images"), ("file_storage", &own.file_storage, "iso")];
    for (key, name, content) in needs.into_iter().chain(import) {
        match inventory.topology.storage(node, name) {
            Some(storage) if storage.holds(content) => {}
            Some(_) => {
                return refuse(format!(
                    "the storage {name} does not take the content `{content}`; allow that, or set `proxmox.{key}`"
                ));
            }
            None => return refuse(format!("{node} has no storage {name} that the token may see; set `proxmox.{key}`")),
        }
    }
    let bridges: Vec<Value> = api.get(&format!("nodes/{node}/network"), &params([("type", "any_bridge")])).await?;
    if bridges.iter().all(|bridge| bridge["iface"] != own.bridge) {
        return refuse(format!("{node} has no bridge {} that the token may use; set `proxmox.bridge`", own.bridge));
    }
    let template = match &own.template {
        Some(name) => Some(template_for(api, inventory, node, order, name).await?),
        None => None,
    };
    Ok(Placement { node: node.to_owned(), template })
}

/// The node that the file names, or else the one with the fewest machines of this role that can take the VM.
pub async fn place(
    api: &Api,
    inventory: &Inventory,
    order: &Order<'_>,
    desired: Option<&Desired>,
) -> Result<Placement, Failure> {
    inventory.require_free(order.name)?;
    let mut objection = None;
    for node in candidates(inventory, order, &Settings::of(order.settings)?, desired)? {
        match on_node(api, inventory, node, order).await {
            Err(failure) if failure.code == ErrorCode::InvalidInput => objection = objection.or(Some(failure)),
            placed => return placed,
        }
    }
    Err(objection.unwrap_or_else(|| Failure::new("no Proxmox node is up")))
}
