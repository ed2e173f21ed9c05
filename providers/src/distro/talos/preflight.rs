//! What would make a plan fail, as far as that shows before any machine is touched.

use std::collections::BTreeSet;

use clusterplan_engine::config::Node;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::plan::{Blocked, Kind, Plan};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::options::Goal;
use clusterplan_engine::types::version::Version;
use futures::future::join_all;

use super::cluster::TalosDriver;
use super::distribution::kubernetes_minors;
use super::{config, patch};

fn blocked(node: Option<&Node>, cause: String) -> Blocked {
    Blocked { node: node.map(|node| node.identity.name.clone()), stack: None, cause }
}

impl TalosDriver {
    pub(super) async fn obstacles(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        if plan.goal != Goal::Converge {
            return Vec::new();
        }
        if let Err(failure) = self.bundle().await {
            return vec![blocked(None, failure.cause)];
        }
        let subjects = |kinds: &[Kind]| -> BTreeSet<_> {
            let chosen = plan.operations.iter().filter(|operation| kinds.contains(&operation.kind()));
            chosen.filter_map(|operation| Some(&operation.node.as_ref()?.name)).collect()
        };
        let configured = subjects(&[Kind::InitServer, Kind::JoinServer, Kind::JoinAgent, Kind::Restart]);
        let joining = subjects(&[Kind::InitServer, Kind::JoinServer, Kind::JoinAgent]);
        let wiped = subjects(&[Kind::Uninstall]);
        let made = subjects(&[Kind::CreateMachine]);
        let checks = desired.nodes.values().filter(|node| !node.skip).map(async |node| {
            let checked = async {
                let config = self.render(node).await?;
                if configured.contains(&node.identity.name) {
                    config::validate(&config.text, node).await?;
                    self.require_upgradable(node, desired)?;
                }
                // A whole configuration is a secret, so only here is its disk seen.
                let is_installed = self.visited(&node.host).is_some_and(|findings| findings.running.is_some());
                if joining.contains(&node.identity.name) && (!is_installed || wiped.contains(&node.identity.name)) {
                    patch::disk_conflict(node, &config.documents)
                        .map_or(Ok(()), |conflict| Err(Failure::new(conflict)))?;
                }
                if made.contains(&node.identity.name) {
                    self.require_fitting_image(node)?;
                }
                Ok::<_, Failure>(())
            };
            checked.await.err().map(|failure| blocked(Some(node), failure.cause))
        });
        let mut obstacles: Vec<_> = join_all(checks).await.into_iter().flatten().collect();
        obstacles.extend(self.loss_of_endpoint(plan, desired));
        obstacles.extend(self.node_behind_proxy(desired).filter(|_| !configured.is_empty()));
        obstacles.extend(self.vip_obstacles(plan, desired).await);
        obstacles.extend(self.context.fleet.shortages(plan, desired).await);
        obstacles
    }

    fn require_upgradable(&self, node: &Node, desired: &Desired) -> Result<(), Failure> {
        let runs = self.visited(&node.host).and_then(|findings| Some(findings.running?.version));
        let is_one_of_two = node.identity.role == Role::Server && desired.with_role(Role::Server).count() == 2;
        match runs {
            Some(runs) if is_one_of_two && runs != self.talos.version => {
                Err(Failure::new("Talos does not upgrade one of two servers; add a third first"))
            }
            // It is the running release that accepts the new configuration.
            Some(runs) if !kubernetes_minors(runs).contains(&node.version.minor()) => Err(Failure::new(format!(
                "Talos {runs} does not take Kubernetes {}; upgrade Talos in an apply of its own",
                node.version
            ))),
            _ => Ok(()),
        }
    }

    /// As far as the image's URL tells its release.
    fn require_fitting_image(&self, node: &Node) -> Result<(), Failure> {
        let words =
            patch::disk_image(node).unwrap_or_default().rsplit(['/', '-', '_']).filter(|word| word.starts_with('v'));
        let release = words
            .filter_map(|word| word.trim_end_matches(|c: char| !c.is_ascii_digit()).parse::<Version>().ok())
            .next();
        let fits = |release: &Version| {
            matches!(self.talos.version.minors_after(*release), 0 | 1)
                && kubernetes_minors(*release).contains(&node.version.minor())
        };
        match release.filter(|release| !fits(release)) {
            Some(release) => Err(Failure::new(format!(
                "its image has Talos {release}, which does not fit the file's versions; give this node or its pool an image of {}",
                self.talos.version
            ))),
            None => Ok(()),
        }
    }

    /// etcd's members, among others, would try to reach each other through it.
    fn node_behind_proxy(&self, desired: &Desired) -> Option<Blocked> {
        let proxy = desired.cluster.proxy.as_ref()?;
        desired.nodes.values().find_map(|node| {
            let declared = node.attachment.as_ref().and_then(|attachment| attachment.addresses.first().copied());
            let address = declared.or_else(|| Some(self.visited(&node.host)?.address))?;
            let cause =
                format!("requests to {address} would go to the proxy; add the nodes' network to `proxy.no_proxy`");
            (!proxy.is_bypassed_for(address)).then(|| blocked(Some(node), cause))
        })
    }

    /// The endpoint cannot change, so a server whose own address it is must stay.
    fn loss_of_endpoint(&self, plan: &Plan, desired: &Desired) -> Option<Blocked> {
        let endpoint = &desired.cluster.endpoint.as_ref()?.host;
        plan.operations.iter().filter(|operation| operation.kind() == Kind::RemoveMember).find_map(|operation| {
            let (name, host) = (&operation.node.as_ref()?.name, &operation.target.as_ref()?.host);
            let stays = desired.nodes.get(name).is_some_and(|node| node.host == *host);
            let cause = format!("{name} cannot leave, because its address is the cluster's `endpoint`");
            (!stays && *endpoint == self.visited(host)?.address.into()).then(|| blocked(None, cause))
        })
    }
}
