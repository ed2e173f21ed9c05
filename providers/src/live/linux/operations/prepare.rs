//! What a host needs before its node starts. None of it disturbs a node that is running.

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::firewall::{Port, Rule};
use clusterplan_engine::types::names::HostKey;
use clusterplan_engine::types::requirement::HostRequirement;
use clusterplan_engine::types::words::printable;

use crate::linux::{self, CONFIGURE, INSTALL_PACKAGES, Report, facts, firewall, proxy};
use crate::live::linux::{LinuxDistribution, NodeSession};
use crate::util::wait;

impl<D: LinuxDistribution> NodeSession<'_, D> {
    pub async fn install(&self, packages: &[HostRequirement], may_reboot: bool) -> Result<(), Failure> {
        let unforeseen = self.findings.machine.own_needs.iter().filter(|_| self.target.machine.is_unmade()).cloned();
        let (more, settings): (Vec<_>, Vec<_>) = unforeseen.partition(HostRequirement::is_installed);
        let wanted = facts::lines(packages.iter().chain(&more));
        let proxy = proxy::variables(&self.step.desired.cluster, proxy::DEFAULT_DOMAIN, &self.driver.context.secrets);
        let proxy = proxy.map_err(|error| Failure::new(error.message))?;
        let attempt = || async {
            let script = self.script().set("wanted", &wanted).set("proxy_variables", &proxy);
            let printed = self.run(script.then(INSTALL_PACKAGES)).await;
            let lock = printed.as_ref().ok().and_then(|printed| Report::parse(printed).one("locked").map(printable));
            lock.map_or(Ok(Some(printed)), |lock| Err(Failure::new(lock)))
        };
        let printed = wait::until(self.step, "apt's lock", attempt).await??;
        if Report::parse(&printed).one("reboot").is_some() && may_reboot {
            self.reboot().await?;
        }
        if settings.is_empty() { Ok(()) } else { self.configure(&settings, &[]).await }
    }

    pub async fn configure(&self, meet: &[HostRequirement], undo: &[HostRequirement]) -> Result<(), Failure> {
        let node = self.declared()?;
        let key = node.tailnet_key.as_ref().filter(|_| meet.contains(&HostRequirement::Tailnet));
        let key = key.map(|key| self.driver.context.secrets.reveal(key)).transpose()?;
        let pod_networks = match meet.contains(&HostRequirement::TailnetRoutes) {
            true => {
                wait::until(self.step, "the node's pod network", || {
                    self.driver.context.kubernetes_no_retry.pod_networks(&self.node.kube_name)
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
        self.inspect().await.map(drop)
    }

    pub async fn open_firewall(&self, rules: &[Rule], newcomer: Option<&(HostKey, Vec<Port>)>) -> Result<(), Failure> {
        let mut rules = rules.to_vec();
        if let Some((host, ports)) = newcomer {
            let addresses = self.driver.visited(host)?.findings.machine.addresses;
            rules.extend(
                addresses
                    .iter()
                    .flat_map(|&address| ports.iter().filter_map(move |&port| Rule::for_peer(port, address))),
            );
        }
        rules.retain(|rule| {
            self.findings.machine.firewall.as_ref().is_none_or(|firewall| !firewall.open.contains(rule))
        });
        self.run(self.script().set("rules", firewall::lines(&rules)).then("claim; open_rules")).await.map(drop)
    }

    pub async fn close_firewall(&self, rules: &[Rule], sparing: &[HostKey]) -> Result<(), Failure> {
        let spared: Vec<_> = sparing
            .iter()
            .filter_map(|host| self.driver.visited(host).ok())
            .flat_map(|host| host.findings.machine.addresses)
            .collect();
        let rules: Vec<Rule> =
            rules.iter().copied().filter(|rule| !spared.iter().any(|&address| rule.source == address.into())).collect();
        self.run(self.script().set("rules", firewall::lines(&rules)).then("guard; close_rules")).await.map(drop)
    }

    pub async fn stage(&self) -> Result<(), Failure> {
        let (version, architecture) = (self.declared()?.version, &self.findings.architecture);
        let release = self.driver.artifacts.release(version, D::KIND, D::UPSTREAM);
        let assets = self.driver.artifacts.once(version, architecture, D::assets(&release, architecture)).await?;
        for (asset, number) in assets.iter().zip(1..) {
            let script = self.script().set("name", &asset.name).set("sha256", &asset.sha256);
            let script = script.set("is_last", (number == assets.len()).to_string());
            self.run_with(script.then(linux::STAGE), Some(&asset.path)).await?;
        }
        D::finish_staging(self).await
    }
}
