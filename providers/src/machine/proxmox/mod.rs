//! VMs on Proxmox VE, through its API.

mod api;
mod change;
mod config;
mod create;
mod image;
mod inventory;
mod machine;
mod placement;
mod settings;
mod tasks;
mod tls;

use async_trait::async_trait;
use clusterplan_engine::backend::Step;
use clusterplan_engine::config::{AccessKey, ProviderContext, SettingError};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{MachineSettings, MachineSpec};
use futures::future::try_join_all;
use serde_json::Value;
use tokio::sync::Mutex;

use self::api::{Api, Params};
use self::inventory::{Inventory, Topology};
use self::machine::Machine;
use self::placement::{Placement, declared, place};
use self::settings::Written;
use self::tasks::{Task, Tasks};
use super::provider::{Listed, Order, Provider, ProviderSession};
use super::vm::{Seed, Stage};

/// While one of these runs, its VM has neither its name nor its mark.
const MAKING_TASKS: [&str; 2] = ["qmcreate", "qmclone"];
const CHANGING_TASKS: [&str; 6] = ["qmconfig", "resize", "qmstart", "qmshutdown", "qmstop", "qmdestroy"];

#[derive(Default)]
pub struct Proxmox {
    /// Our own VMs would race each other for a number, and each must see where the last one went.
    beginning: Mutex<()>,
    /// So that no image is downloaded twice.
    fetching: Mutex<()>,
    /// Two operations on one new machine may both note that it has answered.
    confirming: Mutex<()>,
}

/// The inventory of one machine, once no task that a killed run may have left is at work on it.
async fn settled(tasks: Tasks<'_>, at: &ProviderSession, name: &str) -> Result<Inventory, Failure> {
    let inventory = Inventory::read(tasks.api, &at.cluster, Some(name)).await?;
    let Some(machine) = inventory.machine(name) else { return Ok(inventory) };
    let (vmid, is_begun) = (machine.location.vmid.to_string(), machine.mark.stage == Stage::Begun);
    // An upload's task does not say which file it stores.
    let matters = |task: &Task| {
        (task.id == vmid && CHANGING_TASKS.contains(&task.kind.as_str())) || (is_begun && task.kind == "imgcopy")
    };
    tasks.settle(&inventory.topology.online, matters).await?;
    Inventory::read(tasks.api, &at.cluster, Some(name)).await
}

/// Fails unless a VM could be made for the order, after the one that it has now is deleted if it `is_replaced`.
async fn preflight(
    api: &Api,
    inventory: &Inventory,
    order: &Order<'_>,
    is_replaced: bool,
    desired: Option<&Desired>,
) -> Result<Option<Placement>, Failure> {
    match inventory.machine(order.name) {
        Some(machine) if is_replaced => machine.require_deletable(api).await?,
        Some(machine) if machine.mark.stage != Stage::Begun => return Ok(None),
        _ => {}
    }
    place(api, inventory, order, desired).await.map(Some)
}

impl Proxmox {
    /// The VM that an earlier run got ready to boot, or else a new one.
    async fn find_or_begin(
        &self,
        tasks: Tasks<'_>,
        at: &ProviderSession,
        order: &Order<'_>,
    ) -> Result<Machine, Failure> {
        let _turn = self.beginning.lock().await;
        let online = Topology::read(tasks.api).await?.online;
        tasks.settle(&online, |task| MAKING_TASKS.contains(&task.kind.as_str())).await?;
        let mut inventory = settled(tasks, at, order.name).await?;
        match inventory.take_machine(order.name) {
            Some(machine) if machine.mark.stage != Stage::Begun => return Ok(machine),
            Some(machine) => change::delete(tasks, &at.cluster, machine).await?,
            None => {}
        }
        let placement = place(tasks.api, &inventory, order, tasks.step.map(|step| step.desired)).await?;
        tasks.step.map_or(Ok(()), Step::require_no_interrupt)?;
        create::begin(tasks, at, order, &placement).await
    }

    async fn fetch(&self, tasks: Tasks<'_>, node: &str, order: &Order<'_>) -> Result<String, Failure> {
        let _turn = self.fetching.lock().await;
        image::fetch(tasks, node, order).await
    }
}

#[async_trait]
impl Provider for Proxmox {
    fn schema(&self) -> Option<Value> {
        Some(super::provider::schema_of::<Written>())
    }

    fn access_keys(&self) -> Vec<(String, AccessKey)> {
        let keys = [
            ("url", AccessKey::Text),
            ("token", AccessKey::Secret),
            ("ca", AccessKey::File),
            ("fingerprint", AccessKey::Text),
        ];
        keys.map(|(key, kind)| (key.to_owned(), kind)).into()
    }

    fn machine_spec(
        &self,
        settings: MachineSettings,
        context: ProviderContext,
    ) -> Result<MachineSpec, Vec<SettingError>> {
        serde_json::from_value::<Written>(settings.into()).unwrap_or_default().machine_spec(context)
    }

    async fn observe(&self, at: &ProviderSession) -> Result<Vec<Listed>, Failure> {
        let api = Api::new(at)?;
        let inventory = Inventory::read(&api, &at.cluster, None).await?;
        let mut listing = try_join_all(inventory.ours.iter().map(|machine| machine.listed(&api))).await?;
        let unseen = inventory.unseen.iter();
        listing.extend(unseen.map(|(name, cause)| Listed { hidden_by: Some(cause.clone()), ..Listed::foreign(name) }));
        let foreign = inventory.foreign.iter().filter(|(name, _)| inventory.machine(name).is_none());
        listing.extend(foreign.map(|(name, _)| Listed::foreign(name)));
        Ok(listing)
    }

    /// A VM that is being made is locked only for now, and a deletion waits for that.
    async fn preflight_deletion(&self, at: &ProviderSession, name: &str) -> Result<(), Failure> {
        let api = Api::new(at)?;
        match Inventory::read(&api, &at.cluster, Some(name)).await?.take_machine(name) {
            Some(machine) if machine.require_unlocked().is_ok() => machine.require_deletable(&api).await,
            _ => Ok(()),
        }
    }

    /// A wrong URL or checksum shows only in the download, so that comes before the old VM goes.
    async fn preflight_replacement(&self, at: &ProviderSession, order: &Order<'_>) -> Result<(), Failure> {
        let api = Api::new(at)?;
        let inventory = Inventory::read(&api, &at.cluster, Some(order.name)).await?;
        match preflight(&api, &inventory, order, true, None).await? {
            Some(Placement { node, template: None }) => {
                self.fetch(Tasks { api: &api, step: None }, &node, order).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    async fn shortages(
        &self,
        at: &ProviderSession,
        orders: &[Order<'_>],
        deleted: &[&str],
        desired: &Desired,
    ) -> Result<Vec<Option<String>>, Failure> {
        let (api, mut causes) = (Api::new(at)?, Vec::new());
        let inventory = Inventory::read(&api, &at.cluster, None).await?;
        for order in orders {
            let mut checked = preflight(&api, &inventory, order, deleted.contains(&order.name), Some(desired)).await;
            if matches!(checked, Ok(Some(_))) && declared(desired, order.name).is_some_and(|node| !node.joins_at_boot())
            {
                checked = Seed::authorized_keys(at, order).await.map(|_| None);
            }
            causes.push(checked.err().map(|failure| failure.cause));
        }
        Ok(causes)
    }

    async fn create(&self, at: &ProviderSession, order: &Order<'_>, step: &Step<'_>) -> Result<(), Failure> {
        let api = Api::new(at)?;
        let tasks = Tasks { api: &api, step: Some(step) };
        let mut machine = self.find_or_begin(tasks, at, order).await?;
        if machine.mark.stage == Stage::Begun {
            if machine.is_new_clone() {
                create::adopt_clone(tasks, at, &mut machine).await?;
            } else {
                let image = self.fetch(tasks, &machine.location.node, order).await?;
                create::import(tasks, at, &mut machine, &image).await?;
            }
            create::finish(tasks, at, order, &mut machine).await?;
        }
        change::update(tasks, &at.cluster, &mut machine, order.settings).await
    }

    async fn confirm(&self, at: &ProviderSession, name: &str) -> Result<(), Failure> {
        let (_turn, api) = (self.confirming.lock().await, Api::new(at)?);
        match Inventory::read(&api, &at.cluster, Some(name)).await?.take_machine(name) {
            Some(mut machine) if machine.mark.stage == Stage::Made => {
                machine.mark.stage = Stage::Answered;
                machine.save(&api, &at.cluster, Params::new()).await
            }
            _ => Ok(()),
        }
    }

    async fn update(&self, at: &ProviderSession, order: &Order<'_>) -> Result<(), Failure> {
        let api = Api::new(at)?;
        let tasks = Tasks { api: &api, step: None };
        let found = settled(tasks, at, order.name).await?.take_machine(order.name);
        let found = found.filter(|machine| machine.mark.stage != Stage::Begun);
        let mut machine = found.ok_or_else(|| format!("the VM {} is gone; plan again", order.name))?;
        change::update(tasks, &at.cluster, &mut machine, order.settings).await
    }

    async fn delete(&self, at: &ProviderSession, name: &str, step: &Step<'_>) -> Result<(), Failure> {
        let api = Api::new(at)?;
        let tasks = Tasks { api: &api, step: Some(step) };
        match settled(tasks, at, name).await?.take_machine(name) {
            Some(machine) => change::delete(tasks, &at.cluster, machine).await,
            None => Ok(()),
        }
    }
}
