//! What the scripts that set a node up are told.

use std::net::IpAddr;

use clusterplan_engine::config::{Cluster, Node, SettingError};
use clusterplan_engine::observed::Installation;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::version::Version;
use serde_json::json;

use crate::distro::kubeadm::distribution::Kubeadm;
use crate::distro::kubeadm::{configuration, files, probe, registries, schedule};
use crate::linux::{self, Edition, Script};
use crate::live::linux::NodeSession;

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
            .set(
                "servers_match",
                self.versions_of_other_servers().iter().all(|version| *version == node.version).to_string(),
            )
            .set("endpoint", configuration::endpoint(cluster))
            .set("bound", json!(configuration::bound(cluster, node)).to_string()))
    }

    /// The newest release that each of the other servers has run.
    pub fn versions_of_other_servers(&self) -> Vec<Version> {
        self.driver
            .installations_of(&self.step.desired.cluster.name)
            .iter()
            .filter(|other| other.has_etcd_data && other.identity != *self.node)
            .filter_map(Installation::newest_version)
            .collect()
    }
}
