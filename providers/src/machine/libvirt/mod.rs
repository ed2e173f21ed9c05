//! VMs under libvirt and QEMU, on this machine or on another over SSH.

mod hypervisor;
mod settings;
mod xml;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use clusterplan_engine::backend::Step;
use clusterplan_engine::config::{ProviderContext, SettingError};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{MachineSettings, MachineSpec};
use serde_json::Value;

use self::hypervisor::{PLATFORM_KEYS, Vm, find, platform, run, script_for, with_image};
use self::settings::{Placement, Written};
use super::provider::{Listed, Order, Provider, ProviderSession};
use super::vm::{Mark, SEED, SYSTEM_DISK, Seed, SeedOptions, Settings, Stage};
use crate::linux::{Report, Script};

pub struct Libvirt;

/// With a part of the VM's id, so that no volume of another VM has its name.
fn volume_name(mark: &Mark, disk: &str) -> String {
    format!("{}-{:.8}-{disk}.{}", mark.name, mark.id, if disk == SEED { "iso" } else { "qcow2" })
}

/// For a VM that exists.
fn guarded(mark: &Mark) -> Script {
    script_for(&mark.name).set("uuid", &mark.id).then("guard")
}

async fn make(at: &ProviderSession, order: &Order<'_>, step: &Step<'_>) -> Result<(), Failure> {
    let (settings, platform) = (Settings::of(order.settings)?, platform(at, order).await?);
    let mut mark = Mark::new(&at.cluster, order.name, order.settings)?;
    let names = settings.all_disks().map(|(name, _)| name).chain([SEED]);
    mark.disks = names.map(|name| (name.to_owned(), volume_name(&mark, name))).collect();
    let options = SeedOptions { installs_guest_agent: settings.address.is_none() && !platform.knows_leases };
    let seed = Seed::new(at, order, &mark, options).await?;
    let disks = settings.all_disks().map(|(name, size)| format!("{} {}\n", volume_name(&mark, name), size.bytes()));
    if !platform.has_kvm {
        (step.note)("the hypervisor has no KVM, so the VM is emulated, which is slow".into());
    }
    let script = with_image(script_for(order.name), order)?
        .set("uuid", &mark.id)
        .set("domain", xml::domain(&mark, &settings, &Placement::of(order.settings)?.network, &platform)?)
        .set("system_volume", xml::system_volume(&volume_name(&mark, SYSTEM_DISK))?)
        .set("disks", disks.collect::<String>())
        .set("seed_volume", volume_name(&mark, SEED))
        .set("seed_bytes", seed.image.len().to_string())
        .set("seed", BASE64_STANDARD.encode(&seed.image))
        .set("mark_after", xml::metadata(&Mark { stage: Stage::Made, host_key: seed.host_key, ..mark.clone() })?);
    run(at, script.then("fetch_image; create_vm; start_vm")).await.map(drop)
}

/// Leaves it running, and stops it only if a size changes.
async fn resize(at: &ProviderSession, order: &Order<'_>, vm: &Vm, mut mark: Mark) -> Result<(), Failure> {
    let (old, new) = (Settings::of(&mark.settings)?, Settings::of(order.settings)?);
    let changed: Vec<_> = new.all_disks().filter(|disk| old.all_disks().all(|former| former != *disk)).collect();
    if changed.is_empty() && (old.cpus, old.memory) == (new.cpus, new.memory) {
        return run(at, guarded(&mark).then("start_vm")).await.map(drop);
    }
    let (mut disks, mut devices) = (String::new(), vm.domain.free_devices());
    for (name, size) in changed {
        let volume = volume_name(&mark, name);
        let volume = mark.disks.entry(name.to_owned()).or_insert(volume);
        let attachment = match vm.domain.has_volume(volume) {
            true => String::new(),
            // Growing the disk beneath a snapshot would not grow what the guest sees.
            false if old.all_disks().any(|(former, _)| former == name) => {
                let cause = format!("the VM {} no longer runs on its volume {volume}", order.name);
                return Err(Failure::new(format!("{cause}; merge its snapshots, or attach that again")));
            }
            false => {
                let device = devices.next().ok_or("the VM has too many disks")?;
                xml::disk(name, volume, &device, &platform(at, order).await?)?
            }
        };
        disks += &format!("{volume} {} {attachment}\n", size.bytes());
    }
    let script = guarded(&mark)
        .set("pool", Placement::of(&mark.settings)?.pool)
        .set("disks", disks)
        .set("cpus", new.cpus.to_string())
        .set("memory", String::from(new.memory))
        .set("mark_before", xml::metadata(&mark)?)
        .set("mark_after", xml::metadata(&Mark { settings: order.settings.clone(), ..mark })?);
    run(at, script.then("resize_vm; start_vm")).await.map(drop)
}

async fn remove(at: &ProviderSession, mark: Mark, step: &Step<'_>) -> Result<(), Failure> {
    let script = guarded(&mark)
        .set("pool", Placement::of(&mark.settings)?.pool)
        .set("own_volumes", mark.disks.values().map(String::as_str).collect::<Vec<_>>().join(" "))
        .set("mark_before", xml::metadata(&Mark { stage: Stage::Begun, ..mark })?);
    for volume in Report::parse(&run(at, script.then("delete_vm")).await?).all("spared") {
        (step.note)(format!("another VM uses {volume}, so that stays"));
    }
    Ok(())
}

#[async_trait]
impl Provider for Libvirt {
    fn schema(&self) -> Option<Value> {
        Some(super::provider::schema_of::<Written>())
    }

    fn machine_spec(
        &self,
        settings: MachineSettings,
        context: ProviderContext,
    ) -> Result<MachineSpec, Vec<SettingError>> {
        serde_json::from_value::<Written>(settings.into()).unwrap_or_default().machine_spec(context)
    }

    async fn observe(&self, at: &ProviderSession) -> Result<Vec<Listed>, Failure> {
        hypervisor::list(at).await
    }

    /// An image that cannot be had must not cost the node its present machine.
    async fn preflight_replacement(&self, at: &ProviderSession, order: &Order<'_>) -> Result<(), Failure> {
        run(at, with_image(script_for(order.name), order)?.then("fetch_image")).await.map(drop)
    }

    async fn shortages(
        &self,
        at: &ProviderSession,
        orders: &[Order<'_>],
        _: &[&str],
        _: &Desired,
    ) -> Result<Vec<Option<String>>, Failure> {
        let (mut causes, mut answers) = (Vec::new(), HashMap::new());
        for order in orders {
            let lack = match answers.entry(PLATFORM_KEYS.map(|key| order.settings.get(key))) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(platform(at, order).await.err().map(|failure| failure.cause)),
            };
            causes.push(match lack {
                Some(cause) => Some(cause.clone()),
                None => Seed::authorized_keys(at, order).await.err().map(|failure| failure.cause),
            });
        }
        Ok(causes)
    }

    async fn create(&self, at: &ProviderSession, order: &Order<'_>, step: &Step<'_>) -> Result<(), Failure> {
        match find(at, order.name).await? {
            Some((vm, mark)) if mark.stage != Stage::Begun => return resize(at, order, &vm, mark).await,
            Some((_, mark)) => remove(at, mark, step).await?,
            None => {}
        }
        make(at, order, step).await
    }

    async fn confirm(&self, at: &ProviderSession, name: &str) -> Result<(), Failure> {
        let Some((_, mark)) = find(at, name).await?.filter(|(_, mark)| mark.stage == Stage::Made) else {
            return Ok(());
        };
        let script = guarded(&mark).set("mark_after", xml::metadata(&Mark { stage: Stage::Answered, ..mark })?);
        run(at, script.then(r#"write_mark "$mark_after""#)).await.map(drop)
    }

    async fn update(&self, at: &ProviderSession, order: &Order<'_>) -> Result<(), Failure> {
        let found = find(at, order.name).await?.filter(|(_, mark)| mark.stage != Stage::Begun);
        let (vm, mark) = found.ok_or(format!("the VM {} is gone; plan again", order.name))?;
        resize(at, order, &vm, mark).await
    }

    async fn delete(&self, at: &ProviderSession, name: &str, step: &Step<'_>) -> Result<(), Failure> {
        match find(at, name).await? {
            Some((_, mark)) => remove(at, mark, step).await,
            None => Ok(()),
        }
    }
}
