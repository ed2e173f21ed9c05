//! Having a provider make, start, change and delete a node's machine.

use clusterplan_engine::backend::Step;
use clusterplan_engine::config::Node;
use clusterplan_engine::observed::Phase;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{Instance, MachineSettings, State};
use clusterplan_engine::types::names::{MachineId, Role};

use super::session::MachineSession;
use crate::distro::talos::cluster::TalosDriver;
use crate::distro::talos::marker::Marker;
use crate::distro::talos::probe::provided_id;
use crate::distro::talos::{config, installer};
use crate::machine::provider::Order;
use crate::util::wait;

/// What a new machine boots with. The bundle is safe before any machine has its keys.
pub async fn first_config(driver: &TalosDriver, node: &Node, machine: &MachineId) -> Result<String, Failure> {
    let config = driver.render(node).await?;
    let (settings, installer) = (&driver.context.config.cluster, installer::first(&driver.talos, node));
    let text = config::marked(&config, &Marker::new(settings, machine, node, &config, installer)).await?;
    driver.validate(&text, node).await?;
    driver.keep_bundle().await.map(|()| text)
}

fn instance(node: &Node) -> Result<&Instance, Failure> {
    node.connection.place.instance().ok_or_else(|| Failure::new("the node has no provider"))
}

pub async fn create(
    driver: &TalosDriver,
    node: &Node,
    settings: &MachineSettings,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let (instance, boot_data) = (instance(node)?, first_config(driver, node, &provided_id(&node.host)).await?);
    let (provider, session) = driver.context.fleet.provider_at(&instance.site)?;
    provider
        .create(&session, &Order { boot_data: Some(&boot_data), ..Order::new(node, instance, settings) }, step)
        .await?;
    until_it_answers(driver, node, step).await
}

pub async fn start(
    driver: &TalosDriver,
    node: &Node,
    settings: &MachineSettings,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let instance = instance(node)?;
    driver.context.fleet.list(&instance.site).await?;
    // One that has started since the plan must not be stopped to be changed.
    match driver.context.fleet.listed(instance).is_some_and(|listed| listed.state == State::Running) {
        true => until_it_answers(driver, node, step).await,
        false => update(driver, node, settings, step).await,
    }
}

async fn update(driver: &TalosDriver, node: &Node, settings: &MachineSettings, step: &Step<'_>) -> Result<(), Failure> {
    let instance = instance(node)?;
    let (provider, session) = driver.context.fleet.provider_at(&instance.site)?;
    provider.update(&session, &Order::new(node, instance, settings)).await?;
    until_it_answers(driver, node, step).await
}

impl MachineSession<'_> {
    pub async fn resize(&self, settings: &MachineSettings) -> Result<(), Failure> {
        self.step_down().await;
        self.driver.servers.put_last(self.findings.address);
        update(self.driver, self.declared()?, settings, self.step).await?;
        match self.running().await?.marker.phase {
            Phase::Joined => self.until_healthy(self.driver.talos.timeout).await,
            _ => Ok(()),
        }
    }
}

/// A worker gets its certificate from a server, so it answers only once there is a cluster.
async fn until_it_answers(driver: &TalosDriver, node: &Node, step: &Step<'_>) -> Result<(), Failure> {
    let site = &instance(node)?.site;
    let find_address = || async {
        driver.context.fleet.list(site).await?;
        driver.address(&node.connection.place, Some(node)).await.map(Some)
    };
    // A management cluster has known the address since it inspected the host. A VM gets one as it boots.
    match node.machine_spec.as_ref().is_some_and(|spec| spec.needs_management) {
        true => drop(find_address().await?),
        false => drop(wait::within(driver.talos.timeout, step, "the machine's address", find_address).await?),
    }
    if node.identity.role == Role::Agent && driver.servers.addresses().is_empty() {
        return Ok(());
    }
    let look = || async {
        driver.inspect(&node.connection.place, Some(node)).await.map(|findings| findings.running.map(drop))
    };
    wait::within(driver.talos.timeout, step, "Talos to boot", look).await
}

pub async fn delete(driver: &TalosDriver, instance: &Instance, step: &Step<'_>) -> Result<(), Failure> {
    let (provider, session) = driver.context.fleet.provider_at(&instance.site)?;
    provider.delete(&session, &instance.name, step).await
}
