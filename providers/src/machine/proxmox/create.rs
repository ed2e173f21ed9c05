//! Making a VM, from its mark to its seed.

use clusterplan_engine::types::failure::Failure;
use http::Method;
use serde_json::Value;

use super::api::{Params, params};
use super::change::{disk_options, fit_disks, sizes};
use super::config::description;
use super::inventory::{label, seed_name};
use super::machine::{Location, Machine};
use super::placement::{Placement, only_disk, require_room};
use super::settings::Settings;
use super::tasks::Tasks;
use crate::machine::provider::{Order, ProviderSession};
use crate::machine::vm::{self, Mark, SEED, SYSTEM_DISK, Seed, SeedOptions, Stage};

/// Of taking the next free number, which Proxmox does not reserve.
const MAX_ATTEMPTS: usize = 20;
const SYSTEM_SLOT: &str = "scsi0";
/// The last one, which Proxmox's CSI driver does not use. Cloud kernels may lack drivers for IDE and SATA.
const SEED_SLOT: &str = "scsi30";

/// The options of every VM, whatever it is made from.
fn hardware(at: &ProviderSession, mark: &Mark) -> Result<Params, Failure> {
    let own = Settings::of(&mark.settings)?;
    let vlan = own.vlan.map(|tag| format!(",tag={tag}")).unwrap_or_default();
    let mut options = params([
        ("smbios1", &format!("uuid={}", mark.id)),
        ("tags", &label(&at.cluster, &mark.name)),
        ("net0", &format!("virtio={},bridge={}{vlan}", mark.mac_address(), own.bridge)),
        ("scsihw", "virtio-scsi-single"),
        ("ostype", "l26"),
        // Some cloud images do not boot without a serial console.
        ("serial0", "socket"),
    ]);
    options.extend(sizes(&mark.settings)?);
    options.extend(mark.static_address().is_none().then(|| ("agent".into(), "1".into())));
    Ok(options)
}

/// Makes a VM that has the mark from its first moment.
pub async fn begin(
    tasks: Tasks<'_>,
    at: &ProviderSession,
    order: &Order<'_>,
    placement: &Placement,
) -> Result<Machine, Failure> {
    let (mark, node) = (Mark::new(&at.cluster, order.name, order.settings)?, &placement.node);
    for _ in 0..MAX_ATTEMPTS {
        let number = tasks.api.get::<Value>("cluster/nextid", &Params::new()).await?.to_string();
        let number = number.trim_matches('"');
        let vmid = number.parse().map_err(|_| "Proxmox gave no number for the VM")?;
        let mut options = params([("name", order.name), ("description", &description("", vmid, &mark))]);
        let path = match &placement.template {
            Some(template) => {
                let storage = Settings::of(order.settings)?.storage;
                options.extend(params([("newid", number), ("target", node), ("full", "1"), ("storage", &storage)]));
                template.path("/clone")
            }
            None => {
                options.extend(hardware(at, &mark)?.into_iter().chain(params([("vmid", number)])));
                format!("nodes/{node}/qemu")
            }
        };
        match tasks.run(Method::POST, &path, &options).await {
            Err(error) if error.says("already exists") => continue,
            made => made?,
        }
        return Machine::at(tasks.api, &at.cluster, Location { node: node.clone(), vmid }, &mark).await;
    }
    Err(Failure::new("each free number for a VM was taken by someone else first; try again"))
}

/// Gives a template's clone our hardware, and takes its disk for the system's.
pub async fn adopt_clone(tasks: Tasks<'_>, at: &ProviderSession, machine: &mut Machine) -> Result<(), Failure> {
    // Proxmox removes no drive from a protected VM.
    if machine.config.is_protected() {
        machine.save(tasks.api, &at.cluster, params([("protection", "0")])).await?;
    }
    let (disk, drives) = (only_disk(&machine.config)?, machine.config.drives());
    let mut changes = hardware(at, &machine.mark)?;
    changes.insert(SYSTEM_SLOT.into(), format!("{},{}", disk.volume, disk_options(machine, SYSTEM_DISK)));
    // The guest might read Proxmox's own cloud-init drive in place of the seed.
    let replaced = drives.iter().filter(|drive| drive.is_cloud_init() || drive.slot == disk.slot);
    let unwanted = replaced.map(|drive| drive.slot.as_str()).chain(["vcpus", "balloon"]);
    let deleted: Vec<_> = unwanted.filter(|key| machine.config.has(key) && !changes.contains_key(*key)).collect();
    changes.extend((!deleted.is_empty()).then(|| ("delete".into(), deleted.join(","))));

    let firmware = drives.iter().filter(|drive| drive.is_firmware());
    machine.mark.disks.extend(firmware.map(|drive| (format!("_{}", drive.slot), drive.volume.clone())));
    machine.mark.disks.insert(SYSTEM_DISK.into(), machine.wwn(SYSTEM_DISK));
    machine.save(tasks.api, &at.cluster, changes).await
}

pub async fn import(tasks: Tasks<'_>, at: &ProviderSession, machine: &mut Machine, image: &str) -> Result<(), Failure> {
    machine.mark.disks.insert(SYSTEM_DISK.into(), machine.wwn(SYSTEM_DISK));
    machine.save(tasks.api, &at.cluster, Params::new()).await?;
    let storage = Settings::of(&machine.mark.settings)?.storage;
    let drive = format!("{storage}:0,import-from={image},{}", disk_options(machine, SYSTEM_DISK));
    tasks
        .run(Method::POST, &machine.location.path("/config"), &machine.marked(params([(SYSTEM_SLOT, &drive)])))
        .await?;
    machine.reload(tasks.api, &at.cluster).await
}

/// Gives a VM that has its system's disk all else that it needs to boot.
pub async fn finish(
    tasks: Tasks<'_>,
    at: &ProviderSession,
    order: &Order<'_>,
    machine: &mut Machine,
) -> Result<(), Failure> {
    let (common, storage) = (vm::Settings::of(order.settings)?, Settings::of(order.settings)?.file_storage);
    require_room(&machine.disk(SYSTEM_DISK).ok_or("Proxmox did not attach the system's disk")?, common.disk)?;
    let file = seed_name(&at.cluster, order.name, machine.location.vmid);
    let volume = format!("{storage}:iso/{file}");
    machine.mark.disks.insert(SEED.into(), volume.clone());
    fit_disks(tasks, &at.cluster, machine, &common).await?;

    let options = SeedOptions { installs_guest_agent: common.address.is_none() };
    let seed = Seed::new(at, order, &machine.mark, options).await?;
    let path = format!("nodes/{}/storage/{storage}", machine.location.node);
    tasks.finish(&tasks.api.upload_iso(&path, &file, seed.image).await?).await?;
    (machine.mark.stage, machine.mark.host_key) = (Stage::Made, seed.host_key);
    let boot = format!("order={SYSTEM_SLOT}");
    let changes = params([(SEED_SLOT, &format!("{volume},media=cdrom")), ("boot", &boot), ("onboot", "1")]);
    machine.save(tasks.api, &at.cluster, changes).await
}
