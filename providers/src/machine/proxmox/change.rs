//! Resizing, starting and deleting a VM of ours.

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::MachineSettings;
use clusterplan_engine::types::names::ClusterName;
use http::Method;
use tokio::time::Instant;

use super::api::{Params, params};
use super::inventory::volumes;
use super::machine::Machine;
use super::settings::Settings;
use super::tasks::Tasks;
use crate::machine::vm::{self, SEED, Stage};

/// The keys that change without a new VM.
const RESIZABLE: [&str; 5] = ["cpus", "cpu_type", "memory", "disk", "disks"];
/// After this, a guest that has not shut down loses its power.
const SHUTDOWN_SECONDS: &str = "180";

pub fn sizes(settings: &MachineSettings) -> Result<Params, Failure> {
    let (common, own) = (vm::Settings::of(settings)?, Settings::of(settings)?);
    let (cores, memory) = (common.cpus.to_string(), common.memory.mebibytes.to_string());
    Ok(params([("sockets", "1"), ("cores", &cores), ("cpu", &own.cpu_type), ("memory", &memory)]))
}

pub fn disk_options(machine: &Machine, name: &str) -> String {
    format!("discard=on,iothread=1,serial={name},wwn={}", machine.wwn(name))
}

/// Makes the disks that the VM lacks, and grows those that are too small.
pub async fn fit_disks(
    tasks: Tasks<'_>,
    cluster: &ClusterName,
    machine: &mut Machine,
    wanted: &vm::Settings,
) -> Result<(), Failure> {
    let disks: Vec<_> = wanted.all_disks().collect();
    for (name, _) in &disks {
        machine.mark.disks.insert(name.to_string(), machine.wwn(name));
    }
    machine.save(tasks.api, cluster, Params::new()).await?;
    let storage = Settings::of(&machine.mark.settings)?.storage;
    for (name, size) in disks {
        match machine.disk(name) {
            Some(drive) if drive.bytes().is_some_and(|bytes| bytes >= size.bytes()) => continue,
            Some(drive) => {
                let (size, digest) = (format!("{}M", size.mebibytes), machine.config.text("digest"));
                let resize = params([("disk", &drive.slot), ("size", &size), ("digest", &digest)]);
                tasks.run(Method::PUT, &machine.location.path("/resize"), &resize).await?;
            }
            None => {
                let free = (1..30).map(|number| format!("scsi{number}")).find(|slot| !machine.config.has(slot));
                let slot = free.ok_or_else(|| format!("the VM has no free SCSI slot for the disk {name}"))?;
                let drive = format!("{storage}:{},{}", size.mebibytes as f64 / 1024.0, disk_options(machine, name));
                let changes = machine.marked(params([(&slot, &drive)]));
                tasks.run(Method::POST, &machine.location.path("/config"), &changes).await?;
            }
        }
        machine.reload(tasks.api, cluster).await?;
    }
    Ok(())
}

/// For a VM that Proxmox's HA manages, the task only passes the request on, so the state is awaited too.
async fn power(tasks: Tasks<'_>, machine: &mut Machine, on: bool) -> Result<(), Failure> {
    if machine.is_running == on {
        return Ok(());
    }
    let (path, options, what) = match on {
        true => ("/status/start", Params::new(), "the VM to start"),
        false => ("/status/shutdown", params([("timeout", SHUTDOWN_SECONDS), ("forceStop", "1")]), "the VM to stop"),
    };
    tasks.run(Method::POST, &machine.location.path(path), &options).await?;
    let began = Instant::now();
    while machine.location.is_running(tasks.api).await? != on {
        tasks.pause(began, what).await?;
    }
    machine.is_running = on;
    Ok(())
}

/// Gives the VM these sizes, and leaves it running.
pub async fn update(
    tasks: Tasks<'_>,
    cluster: &ClusterName,
    machine: &mut Machine,
    settings: &MachineSettings,
) -> Result<(), Failure> {
    let present = machine.settings()?;
    if RESIZABLE.iter().any(|key| present.get(*key) != settings.get(*key)) {
        machine.require_unlocked()?;
        let noted = vm::Settings::of(&machine.mark.settings)?;
        // An empty disk must not take the place of one that has data.
        if let Some((disk, _)) = noted.all_disks().find(|(name, _)| machine.disk(name).is_none()) {
            let (name, wwn) = (&machine.mark.name, machine.wwn(disk));
            return Err(format!("the disk {disk} has been taken off the VM {name}; attach it with wwn={wwn}").into());
        }
        power(tasks, machine, false).await?;
        // A change that fails must not leave the node down.
        let resized = resize(tasks, cluster, machine, settings).await;
        return resized.and(power(tasks, machine, true).await);
    }
    power(tasks, machine, true).await
}

async fn resize(
    tasks: Tasks<'_>,
    cluster: &ClusterName,
    machine: &mut Machine,
    settings: &MachineSettings,
) -> Result<(), Failure> {
    machine.reload(tasks.api, cluster).await?;
    fit_disks(tasks, cluster, machine, &vm::Settings::of(settings)?).await?;
    for key in RESIZABLE {
        machine.mark.settings.extend(settings.get(key).map(|value| (key.to_owned(), value.clone())));
    }
    let mut changes = sizes(settings)?;
    changes.extend(machine.config.has("vcpus").then(|| ("delete".into(), "vcpus".into())));
    machine.save(tasks.api, cluster, changes).await
}

/// The VM goes last, so that a run that is cut short still finds the rest by its mark.
pub async fn delete(tasks: Tasks<'_>, cluster: &ClusterName, mut machine: Machine) -> Result<(), Failure> {
    machine.require_deletable(tasks.api).await?;
    power(tasks, &mut machine, false).await?;
    machine.reload(tasks.api, cluster).await?;
    machine.require_deletable(tasks.api).await?;
    machine.mark.stage = Stage::Begun;
    machine.save(tasks.api, cluster, params([("protection", "0"), ("onboot", "0")])).await?;

    let node = &machine.location.node;
    if let Some((volume, (storage, _))) =
        machine.mark.disks.get(SEED).and_then(|seed| Some((seed, seed.split_once(':')?)))
        && volumes(tasks.api, node, storage, "iso").await?.contains(volume)
    {
        tasks.run(Method::DELETE, &format!("nodes/{node}/storage/{storage}/content/{volume}"), &Params::new()).await?;
    }
    // Purging takes its number out of backup jobs and HA, where the next VM would inherit it.
    let options = params([("purge", "1"), ("destroy-unreferenced-disks", "0")]);
    Ok(tasks.run(Method::DELETE, &machine.location.path(""), &options).await?)
}
