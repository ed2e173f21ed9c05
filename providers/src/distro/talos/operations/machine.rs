//! Having a provider make, start and delete a node's machine.

use clusterplan_engine::backend::Step;
use clusterplan_engine::config::Node;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{Instance, MachineSettings};
use clusterplan_engine::types::names::{MachineId, Role};

use crate::distro::talos::cluster::TalosDriver;
use crate::distro::talos::config;
use crate::distro::talos::marker::Marker;
use crate::distro::talos::probe::provided_id;
use crate::machine::provider::Order;
use crate::util::wait;

/// What a new machine boots with. The bundle is safe before any machine has its keys.
pub async fn first_config(cluster: &TalosDriver, node: &Node, machine: &MachineId) -> Result<String, Failure> {
    let config = cluster.render(node).await?;
    let text =
        config::marked(&config, &Marker::new(&cluster.context.config.cluster.name, machine, node, &config)).await?;
    config::validate(&text, node).await?;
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
    let (provider, session) = cluster.context.fleet.provider_at(&instance.site)?;
    provider.update(&session, &Order::new(node, instance, settings)).await?;
    until_it_answers(cluster, node, step).await
}

/// A worker gets its certificate from a server, so it answers only once there is a cluster.
async fn until_it_answers(cluster: &TalosDriver, node: &Node, step: &Step<'_>) -> Result<(), Failure> {
    cluster.context.fleet.list(&instance(node)?.site).await?;
    cluster.address(&node.connection.place, Some(node)).await?;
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
