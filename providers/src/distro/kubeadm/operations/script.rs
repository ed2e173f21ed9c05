//! What the scripts that set a node up are told.

use std::net::IpAddr;

use clusterplan_engine::config::{Cluster, Node, SettingError};
use clusterplan_engine::observed::{Installation, Member};
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::version::Version;
use serde_json::json;

use crate::distro::kubeadm::distribution::Kubeadm;
use crate::distro::kubeadm::{configuration, files, probe, proxy, registries, schedule};
use crate::linux::{self, Edition, Script};
use crate::live::linux::NodeSession;
use crate::util::wait::API_PATIENCE;

impl NodeSession<'_, Kubeadm> {
    /// A script that knows all the files that `cluster` and `node` give.
    pub fn script_for(&self, cluster: &Cluster, node: &Node) -> Result<Script, Failure> {
        let secrets = &self.driver.context.secrets;
        let invalid =
            |error: SettingError| ErrorCode::InvalidInput.because(format!("{}; {}", error.message, error.hint));
        let (whole, kube_proxy) =
            (configuration::cluster(cluster, node).map_err(invalid)?, configuration::kube_proxy(cluster));
        let addresses = &self.findings.machine.addresses;
        // Left to itself, the kubelet takes the one address of the default route, and follows it if that changes.
        let is_chosen =
            node.attachment.is_some() || node.interface().is_some() || addresses.iter().any(IpAddr::is_ipv6);
        let address_flag =
            format!("--node-ip={}", addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(","));
        let (major, minor) = probe::oldest_containerd(node.version);
        Ok(self
            .script()
            .set(
                "extras",
                linux::files::listing(&files::render(cluster, node, secrets, Edition::Present).map_err(invalid)?),
            )
            .set("containerd_config", registries::containerd_configuration(cluster, node, secrets).map_err(invalid)?)
            .set("scheduled_script", schedule::script(cluster))
            .set("oldest_containerd", format!("{major}.{minor}"))
            .set("has_registries", (!cluster.registries.is_empty()).to_string())
            .set("address_flag", if is_chosen { &address_flag } else { "" })
            .set("init_config", configuration::init(cluster, node, self.address()?).to_string())
            .set("cluster_config", whole.to_string())
            .set("kube_proxy_config", kube_proxy.to_string())
            .set("addons", configuration::addons(&whole, &kube_proxy).to_string())
            .set("enabled_addons", configuration::enabled_addons(&whole).join(" "))
            .set("servers_match", self.other_servers().iter().all(|version| *version == node.version).to_string())
            .set("endpoint", configuration::endpoint(cluster))
            .set("bound", json!(configuration::bound(cluster, node)).to_string()))
    }

    /// The newest release that each of the other servers has run.
    pub fn other_servers(&self) -> Vec<Version> {
        let visited = self.driver.all_visited();
        let installations =
            visited.iter().filter_map(|host| host.findings.machine.installation_of(&self.step.desired.cluster.name));
        installations
            .filter(|other| other.has_etcd_data && other.identity != *self.node)
            .filter_map(Installation::newest_version)
            .collect()
    }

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
        let visited = self.driver.all_visited();
        let upgraded: Vec<_> = visited
            .iter()
            .filter_map(|host| host.findings.machine.installation_of(&self.step.desired.cluster.name))
            .filter(|server| server.has_etcd_data && server.newest_version() == Some(version))
            .map(|server| Some(&server.identity.kube_name))
            .collect();
        Ok(self.members().await?.iter().all(|member| upgraded.contains(&member.node.as_ref())))
    }

    async fn members(&self) -> Result<Vec<Member>, Failure> {
        self.driver.control_plane.until_members(self.step, API_PATIENCE).await
    }

    /// It lists etcd's members, and a server itself.
    pub async fn proxy_configuration(&self) -> Result<String, Failure> {
        let members = self.members().await?;
        let own = (self.node.role == Role::Server).then(|| self.address()).transpose()?;
        let servers = members.iter().filter_map(|member| member.address).chain(own).collect();
        Ok(proxy::configuration(&servers, self.step.desired.cluster.api_port()))
    }

    /// For a server that is alone, or whose cluster may be down.
    pub fn lone_proxy_configuration(&self) -> Result<String, Failure> {
        Ok(proxy::configuration(&[self.address()?].into(), self.step.desired.cluster.api_port()))
    }
}
