//! Restarting a node onto new settings or a new release.

use clusterplan_engine::observed::Phase;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;

use super::join::kubeconfig;
use crate::distro::kubeadm::distribution::Kubeadm;
use crate::distro::kubeadm::preflight::etcd_step_objection;
use crate::distro::kubeadm::probe::etcd_version;
use crate::distro::kubeadm::{configuration, layout};
use crate::linux::{Report, Script};
use crate::live::linux::{LinuxDistribution, NodeSession, RestartOptions};

impl NodeSession<'_, Kubeadm> {
    /// Has a server pull the staged release's images, and checks etcd's step, before any node is upgraded.
    pub async fn prepare_upgrade(&self) -> Result<(), Failure> {
        let is_joined = self.installation().is_some_and(|installed| installed.phase == Phase::Joined);
        let Some(running) = self.findings.details.etcd.filter(|_| is_joined) else { return Ok(()) };
        let prepared = async {
            let printed = self.run(Kubeadm::script_with_files(self)?.then("guard; pull_images")).await?;
            let wanted =
                Report::parse(&printed).one("etcd").and_then(|image| etcd_version(image.rsplit_once("/etcd:")?.1));
            wanted
                .and_then(|wanted| etcd_step_objection(running, wanted))
                .map_or(Ok(()), |cause| Err(Failure::new(cause)))
        };
        let outcome = prepared.await;
        if outcome.is_err() {
            // Otherwise the next plan would take the release for checked.
            self.run(self.script().then(r#"guard; rm -rf "${ours:?}/releases/$version""#)).await?;
        }
        outcome
    }

    pub async fn restart_script(&self, options: RestartOptions) -> Result<Script, Failure> {
        let (node, installed) = (self.declared()?, self.installation().ok_or("the node is gone; plan again")?);
        let is_server = self.node.role == Role::Server;
        let upgrades = installed.applied_version.is_some_and(|applied| applied != node.version);
        let is_first = is_server && self.versions_of_other_servers().iter().all(|version| *version < node.version);
        let proxy = match &installed.api_servers {
            Some(listed) if !listed.is_empty() => String::new(),
            // A repair must not wait for the cluster that it is to mend.
            _ if is_server && self.driver.control_plane.members().await.is_err() => self.lone_proxy_configuration()?,
            _ => self.proxy_configuration().await?,
        };
        let token = match options.new_certificates && !is_server {
            true => self.driver.context.kubernetes.create_bootstrap_token().await?.text(),
            false => String::new(),
        };
        Ok(Kubeadm::script_with_files(self)?
            .set("upgrades", upgrades.to_string())
            .set("is_first", is_first.to_string())
            .set("upgrade_config", configuration::upgrade(&self.step.desired.cluster, node).to_string())
            .set("new_certificates", options.new_certificates.to_string())
            .set("bootstrap_kubeconfig", kubeconfig(layout::PROXY, Some(&token)))
            .set("proxy", proxy)
            .set("key_file", self.interim_keys()?)
            .then(include_str!("../scripts/restart.sh")))
    }
}
