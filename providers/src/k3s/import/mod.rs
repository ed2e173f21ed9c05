//! Finds the nodes of a cluster that another tool built, starting from one server.

mod arguments;
mod file;
pub(super) mod found;

use std::net::IpAddr;

use clusterplan_engine::desired::Node;
use clusterplan_engine::names::{KubeName, Role};
use clusterplan_engine::observed::{KubeNode, Occupant};
use clusterplan_engine::reach::{Destination, Place, Reach};
use clusterplan_engine::world::Failure;
use futures::future::join_all;

pub use self::file::Import;
use self::found::Found;
use super::LiveCluster;
use super::probe::Findings;

/// A Node, and its host if that was found.
struct Member {
    name: KubeName,
    node: KubeNode,
    destination: Destination,
    found: Result<Found, String>,
}

impl LiveCluster {
    /// The one node in the file is the server to start from. The others are logged in to in the same way.
    pub async fn import(&self) -> Result<Import, Failure> {
        let (start, destination) = self
            .desired
            .nodes
            .values()
            .find_map(|node| Some((node, node.reach.place.native()?)))
            .ok_or_else(|| Failure::new("no server is named"))?;
        let findings = self.look_at(start, destination).await?;
        let first = foreign_node(&findings).map_err(|cause| Failure::new(format!("{} {cause}", start.host)))?;
        if first.foreign.role == Role::Agent {
            return Err(Failure::new(format!("{} is an agent; name one of the servers", start.host)));
        }
        refuse_obstacles(std::iter::once(&first))?;
        let keys = findings.keys.ok_or_else(|| Failure::new("the server has never started; start it first"))?;
        let link = self.visited(&start.host)?.link;
        self.control_plane.add(
            first.foreign.kube_name.clone(),
            findings.machine.addresses.first().copied(),
            link,
            keys,
        )?;

        let (nodes, mut addresses) = futures::try_join!(self.kubernetes_now.nodes(), self.kubernetes_now.addresses())?;
        if !nodes.contains_key(&first.foreign.kube_name) {
            return Err(Failure::new(format!(
                "the cluster has no Node {} yet; try again once it has",
                first.foreign.kube_name
            )));
        }
        let members = nodes.into_iter().map(|(name, node)| (addresses.remove(&name).unwrap_or_default(), name, node));
        let members = members.map(async |(addresses, name, node)| match name == first.foreign.kube_name {
            true => Member { name, node, destination: destination.clone(), found: Ok(first.clone()) },
            false => self.find(name, node, &addresses, start, destination, &first).await,
        });
        let members = join_all(members).await;
        refuse_obstacles(members.iter().filter_map(|member| member.found.as_ref().ok()))?;
        Import::of(&first, &members)
    }

    async fn look_at(&self, start: &Node, destination: &Destination) -> Result<Findings, Failure> {
        let reach = Reach { place: Place::Native(destination.clone()), credentials: start.reach.credentials.clone() };
        self.inspect(&reach.place.key(), self.fleet.link(&reach)?, None).await
    }

    /// Tries the Node's addresses, and then its name, which may be an alias in ssh_config.
    async fn find(
        &self,
        name: KubeName,
        node: KubeNode,
        addresses: &[IpAddr],
        start: &Node,
        like: &Destination,
        first: &Found,
    ) -> Member {
        let hosts = addresses.iter().map(|&address| address.into()).chain(name.as_str().parse().ok());
        let mut attempts = Vec::new();
        for destination in hosts.map(|host| Destination { host, ..like.clone() }) {
            let findings = self.look_at(start, &destination).await.map_err(|failure| failure.cause);
            let found = findings.and_then(|it| foreign_node(&it)).and_then(|it| {
                let is_it = (&it.foreign.cluster_id, &it.foreign.kube_name) == (&first.foreign.cluster_id, &name);
                if is_it { Ok(it) } else { Err("another node answers there".into()) }
            });
            if found.is_ok() {
                return Member { name, node, destination, found };
            }
            attempts.push((destination, found));
        }
        let (destination, found) =
            attempts.into_iter().next().unwrap_or((like.clone(), Err("it has no address".into())));
        Member { name, node, destination, found }
    }
}

/// The error completes a sentence about the host.
fn foreign_node(findings: &Findings) -> Result<Found, String> {
    match (&findings.machine.occupant, &findings.found) {
        (Occupant::Node(it), _) => Err(format!("is already a node of {}, which clusterplan manages", it.cluster)),
        (_, Some(found)) => Ok(found.clone()),
        (Occupant::Stranger { .. }, None) => Err("has no K3s node that can be imported: that takes the unit k3s or \
            k3s-agent, the data in /var/lib/rancher/k3s, and a kubelet that has started"
            .into()),
        _ => Err("has no K3s".into()),
    }
}

fn refuse_obstacles<'a>(nodes: impl Iterator<Item = &'a Found>) -> Result<(), Failure> {
    let hindered = nodes.map(|it| &it.foreign).filter(|it| !it.obstacles.is_empty());
    let causes: Vec<_> = hindered.map(|it| format!("{}: {}", it.kube_name, it.obstacles.join("; "))).collect();
    match causes.is_empty() {
        true => Ok(()),
        false => Err(Failure::new(format!("the cluster cannot be imported as it is. {}", causes.join(". ")))),
    }
}
