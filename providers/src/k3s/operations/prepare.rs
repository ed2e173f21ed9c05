//! What a host needs before K3s starts. None of it disturbs a node that is running.

use std::sync::Arc;

use clusterplan_engine::firewall::{Port, Rule};
use clusterplan_engine::names::HostKey;
use clusterplan_engine::need::Need;
use clusterplan_engine::world::Failure;

use super::Host;
use crate::host::{CONFIGURE, INSTALL_PACKAGES, Report, facts, firewall};

impl Host<'_> {
    pub async fn install(&self, packages: &[Need], may_reboot: bool) -> Result<(), Failure> {
        let unforeseen = self.findings.machine.own_needs.iter().filter(|_| self.target.machine.is_unmade());
        let script =
            self.script().set("wanted", facts::lines(packages.iter().chain(unforeseen))).then(INSTALL_PACKAGES);
        match Report::parse(&self.run(script).await?).one("reboot") {
            Some(_) if may_reboot => self.reboot().await,
            _ => Ok(()),
        }
    }

    pub async fn configure(&self, meet: &[Need], undo: &[Need]) -> Result<(), Failure> {
        let node = self.declared()?;
        let key = node.tailnet_key.as_ref().filter(|_| meet.contains(&Need::Tailnet));
        let key = key.map(|key| self.cluster.k3s.secrets.reveal(key)).transpose().map_err(Failure::new)?;
        let pod_networks = match meet.contains(&Need::TailnetRoutes) {
            true => {
                super::wait::until(self.step, "the node's pod network", || {
                    self.cluster.kubernetes_now.pod_networks(&self.node.kube_name)
                })
                .await?
            }
            false => String::new(),
        };
        // A sysctl may exist only once its module is loaded, and needs sort in that order.
        let script = self
            .script()
            .set("meet", facts::lines(meet))
            .set("noted", facts::lines(meet.iter().filter(|need| need.is_undone_when_dropped())))
            .set("undo", facts::lines(undo))
            .set("tailnet_key", key.unwrap_or_default())
            .set("pod_networks", pod_networks);
        self.run(script.then(CONFIGURE).then("claim; configure")).await?;
        // Joining a tailnet gives the host its address.
        self.cluster.inspect(&self.target.host, Arc::clone(&self.link), Some(node)).await.map(drop)
    }

    pub async fn open_firewall(&self, rules: &[Rule], newcomer: Option<&(HostKey, Vec<Port>)>) -> Result<(), Failure> {
        let mut rules = rules.to_vec();
        if let Some((host, ports)) = newcomer {
            let addresses = self.cluster.visited(host)?.findings.machine.addresses;
            rules.extend(
                addresses.iter().flat_map(|&address| {
                    ports.iter().map(move |&port| Rule { port: Some(port), source: address.into() })
                }),
            );
        }
        rules.retain(|rule| self.findings.machine.firewall.as_ref().is_none_or(|it| !it.open.contains(rule)));
        self.run(self.script().set("rules", firewall::lines(&rules)).then("claim; open_rules")).await.map(drop)
    }

    pub async fn close_firewall(&self, rules: &[Rule], sparing: &[HostKey]) -> Result<(), Failure> {
        let spared: Vec<_> = sparing
            .iter()
            .filter_map(|host| self.cluster.visited(host).ok())
            .flat_map(|it| it.findings.machine.addresses)
            .collect();
        let rules: Vec<Rule> =
            rules.iter().copied().filter(|rule| !spared.iter().any(|&address| rule.source == address.into())).collect();
        self.run(self.script().set("rules", firewall::lines(&rules)).then("guard; close_rules")).await.map(drop)
    }

    pub async fn stage(&self) -> Result<(), Failure> {
        let architecture = self.findings.architecture.ok_or_else(|| Failure::new("K3s has no build for this host"))?;
        for asset in self.cluster.artifacts.assets(self.declared()?.version, architecture).await? {
            let script = self.script().set("name", &asset.name).set("sha256", &asset.sha256);
            self.run_with(script.then(include_str!("../scripts/stage.sh")), Some(&asset.path)).await?;
        }
        Ok(())
    }
}
