//! Having a provider make, start and delete a node's machine.

use clusterplan_engine::desired::Node;
use clusterplan_engine::names::{MachineId, Role};
use clusterplan_engine::provision::{Instance, MachineSettings};
use clusterplan_engine::world::{Failure, Step};

use crate::machine::Order;
use crate::talos::marker::Marker;
use crate::talos::probe::provided_id;
use crate::talos::{TalosCluster, config};
use crate::wait;

/// What a new machine boots with. The bundle is safe before any machine has its keys.
pub async fn first_config(cluster: &TalosCluster, node: &Node, machine: &MachineId) -> Result<String, Failure> {
    let config = cluster.render(node).await?;
    let text = config::marked(&config, &Marker::new(&cluster.desired.cluster.name, machine, node, &config)).await?;
    config::validate(&text, node).await?;
    cluster.keep_bundle().await.map(|()| text)
}

fn instance(node: &Node) -> Result<&Instance, Failure> {
    node.reach.place.instance().ok_or_else(|| Failure::new("the node has no provider"))
}

pub async fn create(
    cluster: &TalosCluster,
    node: &Node,
    settings: &MachineSettings,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let (instance, boot_data) = (instance(node)?, first_config(cluster, node, &provided_id(&node.host)).await?);
    let (provider, venue) = cluster.fleet.provider_at(&instance.site)?;
    provider
        .create(&venue, &Order { boot_data: Some(&boot_data), ..Order::new(node, instance, settings) }, step)
        .await?;
    until_it_answers(cluster, node, step).await
}

pub async fn start(
    cluster: &TalosCluster,
    node: &Node,
    settings: &MachineSettings,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let instance = instance(node)?;
    let (provider, venue) = cluster.fleet.provider_at(&instance.site)?;
    provider.update(&venue, &Order::new(node, instance, settings)).await?;
    until_it_answers(cluster, node, step).await
}

/// A worker gets its certificate from a server, so it answers only once there is a cluster.
async fn until_it_answers(cluster: &TalosCluster, node: &Node, step: &Step<'_>) -> Result<(), Failure> {
    cluster.fleet.list(&instance(node)?.site).await?;
    cluster.address(&node.reach.place, Some(node)).await?;
    if node.identity.role == Role::Agent && cluster.servers.addresses().is_empty() {
        return Ok(());
    }
    let look = || async { cluster.inspect(&node.reach.place, Some(node)).await.map(|it| it.running.map(drop)) };
    wait::within(cluster.talos.timeout, step, "Talos to boot", look).await
}

pub async fn delete(cluster: &TalosCluster, instance: &Instance, step: &Step<'_>) -> Result<(), Failure> {
    let (provider, venue) = cluster.fleet.provider_at(&instance.site)?;
    provider.delete(&venue, &instance.name, step).await
}
