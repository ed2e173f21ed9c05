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
pub async fn first_config(cluster: &TalosDriver, node: &Node, machine: &MachineId) -> Result<String, Failure> {
    let config = cluster.render(node).await?;
    let (settings, installer) = (&cluster.context.config.cluster, installer::first(&cluster.talos, node));
    let text = config::marked(&config, &Marker::new(settings, machine, node, &config, installer)).await?;
    cluster.validate(&text, node).await?;
    cluster.keep_bundle().await.map(|()| text)
}

fn instance(node: &Node) -> Result<&Instance, Failure> {
    node.connection.place.instance().ok_or_else(|| Failure::new("the node has no provider"))
}

pub async fn create(
    cluster: &TalosDriver,
    node: &Node,
    settings: &MachineSettings,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let (instance, boot_data) = (instance(node)?, first_config(cluster, node, &provided_id(&node.host)).await?);
    let (provider, session) = cluster.context.fleet.provider_at(&instance.site)?;
    provider
        .create(&session, &Order { boot_data: Some(&boot_data), ..Order::new(node, instance, settings) }, step)
        .await?;
    until_it_answers(cluster, node, step).await
}

pub async fn start(
    cluster: &TalosDriver,
    node: &Node,
    settings: &MachineSettings,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let instance = instance(node)?;
    cluster.context.fleet.list(&instance.site).await?;
    // One that has started since the plan must not be stopped to be changed.
    match cluster.context.fleet.listed(instance).is_some_and(|listed| listed.state == State::Running) {
        true => until_it_answers(cluster, node, step).await,
        false => update(cluster, node, settings, step).await,
    }
}

async fn update(
    cluster: &TalosDriver,
    node: &Node,
    settings: &MachineSettings,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let instance = instance(node)?;
    let (provider, session) = cluster.context.fleet.provider_at(&instance.site)?;
    provider.update(&session, &Order::new(node, instance, settings)).await?;
    until_it_answers(cluster, node, step).await
}

impl MachineSession<'_> {
    pub async fn resize(&self, settings: &MachineSettings) -> Result<(), Failure> {
        self.step_down().await;
        self.cluster.servers.put_last(self.findings.address);
        update(self.cluster, self.declared()?, settings, self.step).await?;
        match self.running().await?.marker.phase {
            Phase::Joined => self.until_healthy(self.cluster.talos.timeout).await,
            _ => Ok(()),
        }
    }
}

/// A worker gets its certificate from a server, so it answers only once there is a cluster.
async fn until_it_answers(cluster: &TalosDriver, node: &Node, step: &Step<'_>) -> Result<(), Failure> {
    let site = &instance(node)?.site;
    let find_address = || async {
        cluster.context.fleet.list(site).await?;
        cluster.address(&node.connection.place, Some(node)).await.map(Some)
    };
    // A management cluster has known the address since it inspected the host. A VM gets one as it boots.
    match node.machine_spec.as_ref().is_some_and(|spec| spec.needs_management) {
        true => drop(find_address().await?),
        false => drop(wait::within(cluster.talos.timeout, step, "the machine's address", find_address).await?),
    }
    if node.identity.role == Role::Agent && cluster.servers.addresses().is_empty() {
        return Ok(());
    }
    let look = || async {
        cluster.inspect(&node.connection.place, Some(node)).await.map(|findings| findings.running.map(drop))
    };
    wait::within(cluster.talos.timeout, step, "Talos to boot", look).await
}

pub async fn delete(cluster: &TalosDriver, instance: &Instance, step: &Step<'_>) -> Result<(), Failure> {
    let (provider, session) = cluster.context.fleet.provider_at(&instance.site)?;
    provider.delete(&session, &instance.name, step).await
}
