//! Finds the nodes of a cluster that another tool built, starting from one server.

use clusterplan_engine::config::Node;
use clusterplan_engine::observed::{Foreign, KubeNode, Ownership};
use clusterplan_engine::types::connection::{Connection, Place};
use clusterplan_engine::types::destination::Destination;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::{ClusterId, KubeName, Role, ServerPart};
use futures::future::join_all;
use serde_json::{Value, json};

use super::findings::Findings;
use super::{LinuxDistribution, LinuxDriver};

/// A Node, and its host if that was found.
pub struct Discovered<Details> {
    pub name: KubeName,
    pub node: KubeNode,
    pub destination: Destination,
    pub findings: Result<Findings<Details>, Failure>,
}

impl<Details> Discovered<Details> {
    pub fn foreign(&self) -> Option<&Foreign> {
        self.findings.as_ref().ok()?.machine.foreign.as_ref()
    }

    /// Its table in the cluster file, as far as the Node alone tells. One that was not found is skipped, with a note.
    pub fn table(&self, notes: &mut Vec<String>) -> Value {
        let has_role = |role| self.node.labels.contains_key(&format!("node-role.kubernetes.io/{role}"));
        let is_server = has_role("control-plane") || has_role("etcd");
        let role = self.foreign().map_or(if is_server { Role::Server } else { Role::Agent }, |foreign| foreign.role);
        let mut table = json!({ "role": role, "host": self.destination.host });
        if let Err(cause) = &self.findings {
            notes.push(format!(
                "{} is skipped, and its settings are missing ({cause}). Import again once it can be reached, or correct its `host` and add them.",
                self.name
            ));
            table["skip"] = json!(true);
        }
        table
    }
}

impl<D: LinuxDistribution> LinuxDriver<D> {
    /// The one node in the file is the server to start from, and comes first. The others are logged in to in the same way.
    /// Absent if it runs no node of this distribution.
    pub async fn discover(&self) -> Result<Option<Vec<Discovered<D::Details>>>, Failure> {
        let named = self.context.config.nodes.values().find_map(|node| Some((node, node.connection.place.native()?)));
        let (start, destination) = named.ok_or_else(|| Failure::new("no server is named"))?;
        let findings = self.look_at(start, destination).await?;
        let first = match (&findings.machine.ownership, &findings.machine.foreign) {
            (Ownership::Node(installation), _) => {
                return Err(format!(
                    "{} is already a node of {}, which clusterplan manages",
                    start.host, installation.cluster
                )
                .into());
            }
            (_, Some(foreign)) if foreign.role == Role::Agent => {
                return Err(format!("{} is an agent; name one of the servers", start.host).into());
            }
            (_, Some(foreign)) if foreign.only == Some(ServerPart::Etcd) => {
                return Err(format!("{} runs only etcd; name a server that has an API", start.host).into());
            }
            (_, Some(foreign)) => foreign,
            (_, None) => return Ok(None),
        };
        refuse_obstacles(std::iter::once(first))?;
        let keys = findings.keys.clone().ok_or_else(|| Failure::new("the server has never started; start it first"))?;
        let (link, address) = (self.visited(&start.host)?.link, findings.machine.addresses.first().copied());
        self.control_plane.add(start.host.clone(), first.kube_name.clone(), address, link, keys)?;

        let (mut nodes, mut addresses) =
            futures::try_join!(self.context.kubernetes_no_retry.nodes(), self.context.kubernetes_no_retry.addresses())?;
        let (name, node) = nodes.remove_entry(&first.kube_name).ok_or_else(|| {
            Failure::new(format!("the cluster has no Node {} yet; try again once it has", first.kube_name))
        })?;
        let others = nodes.into_iter().map(|(name, node)| {
            let hosts = addresses
                .remove(&name)
                .unwrap_or_default()
                .into_iter()
                .map(Into::into)
                .chain(name.as_str().parse().ok());
            let destinations = hosts.map(|host| Destination { host, ..destination.clone() }).collect();
            let unfound =
                Discovered { name, node, destination: destination.clone(), findings: Err("it has no address".into()) };
            self.find(unfound, destinations, start, &first.cluster_id)
        });
        let mut all = join_all(others).await;
        all.insert(0, Discovered { name, node, destination: destination.clone(), findings: Ok(findings.clone()) });
        refuse_obstacles(all.iter().filter_map(Discovered::foreign))?;
        Ok(Some(all))
    }

    async fn look_at(&self, start: &Node, destination: &Destination) -> Result<Findings<D::Details>, Failure> {
        let connection =
            Connection { place: Place::Native(destination.clone()), credentials: start.connection.credentials.clone() };
        self.inspect(&connection.place.key(), self.context.fleet.link(&connection)?, None).await
    }

    /// Tries the Node's addresses, and then its name, which may be an alias in ssh_config. The first failure is the one to tell.
    async fn find(
        &self,
        mut found: Discovered<D::Details>,
        destinations: Vec<Destination>,
        start: &Node,
        cluster: &ClusterId,
    ) -> Discovered<D::Details> {
        for (attempt, destination) in destinations.into_iter().enumerate() {
            let findings = self.look_at(start, &destination).await.and_then(|findings| {
                match (&findings.machine.ownership, &findings.machine.foreign) {
                    (Ownership::Node(installation), _) => {
                        Err(format!("is already a node of {}, which clusterplan manages", installation.cluster).into())
                    }
                    (_, Some(foreign)) if (&foreign.cluster_id, &foreign.kube_name) == (cluster, &found.name) => {
                        Ok(findings)
                    }
                    (_, Some(_)) => Err("another node answers there".into()),
                    (_, None) => Err(format!("has no {} node that can be imported", D::KIND).into()),
                }
            });
            if attempt == 0 || findings.is_ok() {
                (found.destination, found.findings) = (destination, findings);
            }
            if found.findings.is_ok() {
                break;
            }
        }
        found
    }
}

fn refuse_obstacles<'a>(nodes: impl Iterator<Item = &'a Foreign>) -> Result<(), Failure> {
    let hindered = nodes.filter(|node| !node.obstacles.is_empty());
    let causes: Vec<_> = hindered.map(|node| format!("{}: {}", node.kube_name, node.obstacles.join("; "))).collect();
    match causes.is_empty() {
        true => Ok(()),
        false => {
            Err(ErrorCode::Unsupported
                .because(format!("the cluster cannot be imported as it is. {}", causes.join(". "))))
        }
    }
}
