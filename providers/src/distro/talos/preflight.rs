//! What would make a plan fail, as far as that shows before any machine is touched.

use std::collections::BTreeSet;

use clusterplan_engine::config::Node;
use clusterplan_engine::config::talos::Schema;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::plan::{Blocked, Kind, Plan};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::options::Goal;
use clusterplan_engine::types::version::Version;
use futures::future::join_all;

use super::cluster::TalosDriver;
use super::etcd::first_label;
use super::machine_config::MachineConfig;
use super::releases::{self, kubernetes_minors};
use super::{installer, patch};
use crate::linux::proxy;

fn blocked(node: Option<&Node>, cause: String) -> Blocked {
    Blocked { node: node.map(|node| node.identity.name.clone()), stack: None, cause }
}

/// A server that joins removes any member that has its name.
fn namesake_in_etcd(desired: &Desired) -> Option<Blocked> {
    let mut labels = BTreeSet::new();
    let second =
        desired.with_role(Role::Server).find(|server| !labels.insert(first_label(&server.identity.kube_name)))?;
    let label = first_label(&second.identity.kube_name);
    Some(blocked(Some(second), format!("etcd would know two servers as {label}; give one another `node_name`")))
}

impl TalosDriver {
    pub(super) async fn obstacles(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        if !matches!(plan.goal, Goal::Converge | Goal::Restore) {
            return self.context.fleet.shortages(plan, desired).await;
        }
        if let Err(failure) = self.bundle().await {
            return vec![blocked(None, failure.cause)];
        }
        let subjects = |kinds: &[Kind]| -> BTreeSet<_> {
            let chosen = plan.operations.iter().filter(|operation| kinds.contains(&operation.kind()));
            chosen.filter_map(|operation| Some(&operation.node.as_ref()?.name)).collect()
        };
        let configured = subjects(&[
            Kind::InitServer,
            Kind::JoinServer,
            Kind::JoinAgent,
            Kind::Restart,
            Kind::MarkRestore,
            Kind::Rejoin,
        ]);
        let joining = subjects(&[Kind::InitServer, Kind::JoinServer, Kind::JoinAgent, Kind::MarkRestore, Kind::Rejoin]);
        let wiped = subjects(&[Kind::Uninstall]);
        let made = subjects(&[Kind::CreateMachine]);
        let checks = desired.nodes.values().filter(|node| !node.skip).map(async |node| {
            let checked = async {
                let config = self.render(node).await?;
                if configured.contains(&node.identity.name) {
                    self.validate(&config.text, node).await?;
                    if !wiped.contains(&node.identity.name) && !made.contains(&node.identity.name) {
                        self.require_upgradable(node, &config, desired, !joining.contains(&node.identity.name)).await?;
                    }
                }
                // A whole configuration is a secret, so only here is its disk seen.
                let is_installed = self.visited(&node.host).is_some_and(|findings| findings.running.is_some());
                if joining.contains(&node.identity.name) && (!is_installed || wiped.contains(&node.identity.name)) {
                    patch::disk_conflict(node, &config.documents)
                        .map_or(Ok(()), |conflict| Err(Failure::new(conflict)))?;
                }
                if made.contains(&node.identity.name) {
                    self.require_fitting_image(node, &config)?;
                }
                Ok::<_, Failure>(())
            };
            checked.await.err().map(|failure| blocked(Some(node), failure.cause))
        });
        let mut obstacles: Vec<_> = join_all(checks).await.into_iter().flatten().collect();
        obstacles.extend(namesake_in_etcd(desired));
        obstacles.extend(self.loss_of_endpoint(plan, desired));
        obstacles.extend(self.node_behind_proxy(desired).filter(|_| !configured.is_empty()));
        obstacles.extend(self.vip_obstacles(plan, desired).await);
        obstacles.extend(self.context.fleet.shortages(plan, desired).await);
        obstacles
    }

    /// `restarts` is false for a node that only joins, which leaves its system as it is.
    async fn require_upgradable(
        &self,
        node: &Node,
        wanted: &MachineConfig,
        desired: &Desired,
        restarts: bool,
    ) -> Result<(), Failure> {
        let Some((running, address)) = self.running_on(&node.host) else { return Ok(()) };
        // It is the running release that accepts the new configuration.
        let (runs, cure) = (running.version, "upgrade Talos in an apply of its own");
        if !kubernetes_minors(runs).contains(&node.version.minor()) {
            return Err(format!("Talos {runs} does not take Kubernetes {}; {cure}", node.version).into());
        }
        if wanted.schema() > Schema::newest_for(runs) {
            return Err(format!("Talos {runs} does not read the schema of v1.14; {cure}").into());
        }
        let is_upgrade = running.config.kubernetes_version() != Some(node.version);
        if let Some(held) = wanted.api_server_version().filter(|held| is_upgrade && *held < node.version) {
            return Err(format!(
                "a patch holds its API server at {held}, and no kubelet may be newer; remove that `image`"
            )
            .into());
        }
        if !restarts || !self.needs_upgrade(&running, address, node).await? {
            return Ok(());
        }
        let is_one_of_two = node.identity.role == Role::Server && desired.with_role(Role::Server).count() == 2;
        if is_one_of_two && !releases::upgrades_from_the_client(runs) {
            return Err(Failure::new("Talos does not upgrade one of two servers; add a third first"));
        }
        self.require_no_loss(&running, address, node).await
    }

    fn require_fitting_image(&self, node: &Node, wanted: &MachineConfig) -> Result<(), Failure> {
        let release = installer::release_of_disk_image(node);
        let fits = |release: &Version| {
            matches!(self.talos.version.minors_after(*release), 0 | 1)
                && kubernetes_minors(*release).contains(&node.version.minor())
                && wanted.schema() <= Schema::newest_for(*release)
        };
        match release.filter(|release| !fits(release)) {
            Some(release) => Err(Failure::new(format!(
                "its image has Talos {release}, which does not fit the file's versions; give this node or its pool an image of {}",
                self.talos.version
            ))),
            None => Ok(()),
        }
    }

    /// etcd's members, among others, would try to reach each other through the proxy.
    fn node_behind_proxy(&self, desired: &Desired) -> Option<Blocked> {
        let address_of = |node: &Node| {
            let declared = node.attachment.as_ref().and_then(|attachment| attachment.addresses.first().copied());
            declared.or_else(|| Some(self.visited(&node.host)?.address))
        };
        proxy::node_behind(desired, address_of).map(|(node, cause)| blocked(Some(node), cause))
    }

    /// The endpoint cannot change, so a server whose own address it is must stay.
    fn loss_of_endpoint(&self, plan: &Plan, desired: &Desired) -> Option<Blocked> {
        let endpoint = &desired.cluster.endpoint.as_ref()?.host;
        plan.operations.iter().filter(|operation| operation.kind() == Kind::RemoveMember).find_map(|operation| {
            let name = &operation.node.as_ref()?.name;
            let remedied = desired.remedied().filter(|node| node.identity.name == *name);
            let host = operation.target.as_ref().map(|target| &target.host).or(remedied.map(|node| &node.host))?;
            let address = self.visited(host).map(|findings| findings.address);
            let address =
                address.or_else(|| self.context.fleet.listed(remedied?.connection.place.instance()?)?.address)?;
            // Beside a surge server, or when its host has failed, a selector has other hosts to choose from.
            let may_move = |node: &Node| {
                (plan.provisional || remedied.is_some())
                    && node.machine_spec.as_ref().is_some_and(|spec| spec.is_scarce && !spec.is_pinned)
            };
            let stays = desired.nodes.get(name).is_some_and(|node| node.host == *host && !may_move(node));
            let cause = format!("{name} cannot leave, because its address is the cluster's `endpoint`");
            (!stays && *endpoint == address.into()).then(|| blocked(None, cause))
        })
    }
}
