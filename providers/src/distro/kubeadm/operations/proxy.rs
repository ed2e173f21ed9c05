//! Which servers a node's proxy to the API leads to.

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::version::Version;

use crate::distro::kubeadm::distribution::Kubeadm;
use crate::distro::kubeadm::proxy;
use crate::live::linux::NodeSession;
use crate::util::wait::API_PATIENCE;

impl NodeSession<'_, Kubeadm> {
    pub async fn update_proxy(&self) -> Result<(), Failure> {
        let script = self.script().set("proxy", self.proxy_configuration().await?);
        self.run(script.then("guard; write_proxy")).await?;
        // An upgrade ends with no restart if the last server of the old release leaves instead.
        if self.node.role == Role::Server && self.all_members_run(self.declared()?.version).await? {
            self.run(self.script_for(&self.step.desired.cluster, &self.attached()?)?.then("guard; catch_up_addons"))
                .await?;
        }
        Ok(())
    }

    async fn all_members_run(&self, version: Version) -> Result<bool, Failure> {
        let nodes = self.driver.installations_of(&self.step.desired.cluster.name);
        let upgraded: Vec<_> = nodes
            .iter()
            .filter(|server| server.has_etcd_data && server.newest_version() == Some(version))
            .map(|server| Some(&server.identity.kube_name))
            .collect();
        let members = self.driver.control_plane.until_members(self.step, API_PATIENCE).await?;
        Ok(members.iter().all(|member| upgraded.contains(&member.node.as_ref())))
    }

    /// The proxy leads to etcd's members and, on a server, to that server itself.
    pub async fn proxy_configuration(&self) -> Result<String, Failure> {
        let members = self.driver.control_plane.until_members(self.step, API_PATIENCE).await?;
        let own = (self.node.role == Role::Server).then(|| self.address()).transpose()?;
        let servers = members.iter().filter_map(|member| member.address).chain(own).collect();
        Ok(proxy::configuration(&servers, self.step.desired.cluster.api_port()))
    }

    /// For a server that is alone, or whose cluster may be down.
    pub fn lone_proxy_configuration(&self) -> Result<String, Failure> {
        Ok(proxy::configuration(&[self.address()?].into(), self.step.desired.cluster.api_port()))
    }
}
