//! Looks at hosts, and keeps what was found.

use std::sync::Arc;
use std::time::Duration;

use clusterplan_engine::config::{Naming, Node};
use clusterplan_engine::observed::{Installation, Machine, Service};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, ClusterName, HostKey, KubeName, Role};

use super::findings::Findings;
use super::{LinuxDistribution, LinuxDriver, Visited};
use crate::linux;
use crate::transport::ssh::Link;

impl<D: LinuxDistribution> LinuxDriver<D> {
    pub async fn inspect(
        &self,
        host: &HostKey,
        link: Arc<Link>,
        node: Option<&Node>,
    ) -> Result<Findings<D::Details>, Failure> {
        let takes_over = self.lease.needs_fencing(host);
        let (prelude, time_limit) = if takes_over { ("take_over", 960) } else { ("", 60) };
        let script = self
            .script(node, Duration::from_secs(time_limit))
            .then(prelude)
            .set("chooses_address", node.is_some_and(|node| node.addressing.is_some()).to_string())
            .set(
                "naming",
                match node.map(|node| node.naming) {
                    Some(Naming::Hostname) => "Hostname",
                    Some(Naming::Fqdn) => "Fqdn",
                    Some(Naming::AsWritten) | None => "",
                },
            )
            .set("imports", self.context.config.cluster.imported.is_some().to_string())
            .set("needs", linux::facts::lines(node.iter().flat_map(|node| &node.needs)));
        let report = script.then(linux::FACTS).then(D::PROBE).run(&link).await?;
        if takes_over {
            self.lease.mark_fenced(host);
        }
        let mut findings = self.distribution.read(&report, node, &self.context.config.cluster)?;
        let is_declared_server = node.is_some_and(|node| node.identity.role == Role::Server && !node.skip);
        if is_declared_server {
            self.lease.extend(host, &link);
        } else if takes_over && self.member_on(&findings.machine).is_some() {
            // A server that is skipped or has left the file still votes. Its lock may be the only one, so it is awaited.
            self.lease.extend(host, &link);
            self.lease.ensure().await?;
        }
        findings.machine.instance_id =
            node.and_then(|node| self.context.fleet.listed(node.connection.place.instance()?)?.id);
        crate::util::lock(&self.visited)
            .insert(host.clone(), Visited { link, findings: findings.clone(), node: node.cloned() });
        Ok(findings)
    }

    pub fn visited(&self, host: &HostKey) -> Result<Visited<D::Details>, Failure> {
        crate::util::lock(&self.visited)
            .get(host)
            .cloned()
            .ok_or_else(|| Failure::new(format!("{host} was not observed; plan again")))
    }

    pub fn all_visited(&self) -> Vec<Visited<D::Details>> {
        crate::util::lock(&self.visited).values().cloned().collect()
    }

    /// The cluster's nodes, as their hosts were last inspected.
    pub fn installations_of(&self, cluster: &ClusterName) -> Vec<Installation> {
        let visited = crate::util::lock(&self.visited);
        visited.values().filter_map(|host| host.findings.machine.installation_of(cluster)).cloned().collect()
    }

    /// The id in the marker of this host or, failing that, of any.
    pub fn id_in_use(&self, host: &HostKey) -> Option<ClusterId> {
        let mut hosts = self.visited(host).into_iter().chain(self.all_visited());
        hosts.find_map(|host| {
            Some(host.findings.machine.installation_of(&self.context.config.cluster.name)?.cluster_id.clone())
        })
    }

    /// Lets the API be reached through this server, if it has keys to it.
    pub fn enlist(&self, host: &HostKey) -> Result<(), Failure> {
        let Visited { link, findings: Findings { machine, keys, .. }, .. } = self.visited(host)?;
        let Some((keys, installation)) = keys.zip(machine.installation_of(&self.context.config.cluster.name)) else {
            return Ok(());
        };
        self.control_plane.add(
            host.clone(),
            installation.identity.kube_name.clone(),
            machine.addresses.first().copied(),
            link,
            keys,
        )
    }

    /// The server of this cluster whose data is on the machine.
    pub fn server_on<'a>(&self, machine: &'a Machine) -> Option<&'a KubeName> {
        let installation = machine.installation_of(&self.context.config.cluster.name)?;
        installation.has_etcd_data.then_some(&installation.identity.kube_name)
    }

    /// The server that the machine's lock stands for. One that has no data yet may join by itself at any moment.
    pub fn member_on<'a>(&self, machine: &'a Machine) -> Option<&'a KubeName> {
        let identity = &machine.installation_of(&self.context.config.cluster.name)?.identity;
        (identity.role == Role::Server).then_some(&identity.kube_name)
    }

    pub fn runs_on(&self, machine: &Machine) -> bool {
        machine
            .installation_of(&self.context.config.cluster.name)
            .is_some_and(|installation| installation.service == Service::Running)
    }
}
