//! Making, changing, rebooting and deleting a node's machine, and waiting until it is back.

use std::sync::Arc;

use clusterplan_engine::desired::Node;
use clusterplan_engine::observed::Phase;
use clusterplan_engine::operation::Target;
use clusterplan_engine::provision::{Instance, MachineSettings, State};
use clusterplan_engine::world::{Failure, Step};

use super::{Host, wait};
use crate::k3s::LiveCluster;
use crate::k3s::probe::Findings;
use crate::machine::Order;

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Create,
    Start,
    Update,
}

pub async fn change(
    cluster: &LiveCluster,
    node: &Node,
    settings: &MachineSettings,
    change: Change,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let instance = node.reach.place.instance().ok_or_else(|| Failure::new("the node has no provider"))?;
    let (provider, venue) = cluster.fleet.provider_at(&instance.site)?;
    let order = Order::new(node, instance, settings);
    match change {
        Change::Create => provider.create(&venue, &order, step).await?,
        // One that has started since the plan must not be stopped to be changed.
        Change::Start
            if cluster
                .fleet
                .list(&instance.site)
                .await?
                .iter()
                .any(|it| it.instance == *instance && it.state == State::Running) => {}
        Change::Start | Change::Update => provider.update(&venue, &order).await?,
    }
    let log_in = || async {
        cluster.fleet.list(&instance.site).await?;
        let link = cluster.fleet.link(&node.reach)?;
        link.disconnect().await;
        cluster.inspect(&node.host, link, Some(node)).await.map(Some)
    };
    let findings = wait::until(step, "the machine to take a login", log_in).await?;
    if change == Change::Create && !findings.machine.obstacles.is_empty() {
        return Err(Failure::new(findings.machine.obstacles.join("; ")));
    }
    if change == Change::Create && findings.machine.firewall.is_some() {
        return Err(Failure::new(
            "the new machine has a firewall, which this plan could not know; apply again to open it",
        ));
    }
    let target = Target { host: node.host.clone(), machine: findings.machine.id.clone() };
    Host::new(cluster, &node.identity, &target, step)?.until_back(&findings).await
}

/// A node that leaves and is still in the file is about to get a new machine. Its provider is asked first whether that can work.
pub async fn vet(cluster: &LiveCluster, node: Option<&Node>) -> Result<(), Failure> {
    let Some((node, instance, provision)) =
        node.and_then(|it| Some((it, it.reach.place.instance()?, it.provision.as_ref()?)))
    else {
        return Ok(());
    };
    if cluster.fleet.listed(instance).is_none() {
        return Ok(());
    }
    let (provider, venue) = cluster.fleet.provider_at(&instance.site)?;
    provider.vet_replacement(&venue, &Order::new(node, instance, &provision.settings)).await
}

pub async fn delete(cluster: &LiveCluster, instance: &Instance, step: &Step<'_>) -> Result<(), Failure> {
    let (provider, venue) = cluster.fleet.provider_at(&instance.site)?;
    cluster.lease.forget(&instance.key());
    provider.delete(&venue, &instance.name, step).await
}

impl Host<'_> {
    pub async fn run_script(&self) -> Result<(), Failure> {
        let script = self.script().set("text", self.step.desired.request.script.as_deref().unwrap_or_default());
        self.run(script.then(crate::host::RUN_SCRIPT)).await.map(drop)
    }

    pub async fn wants_reboot(&self) -> Result<bool, Failure> {
        let findings = self.cluster.inspect(&self.target.host, Arc::clone(&self.link), self.declared().ok()).await?;
        Ok(findings.machine.wants_reboot)
    }

    pub async fn reboot(&self) -> Result<(), Failure> {
        // Through a timer, so that this command ends before its connection does.
        let command = "guard; systemd-run --quiet --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot";
        self.run(self.script().then(command)).await?;
        let has_booted = || async {
            self.link.disconnect().await;
            let findings =
                self.cluster.inspect(&self.target.host, Arc::clone(&self.link), self.declared().ok()).await?;
            Ok((findings.boot != self.findings.boot).then_some(findings))
        };
        self.until_back(&wait::until(self.step, "the host to reboot", has_booted).await?).await
    }

    /// A node that had joined starts by itself, unless it was disabled.
    async fn until_back(&self, findings: &Findings) -> Result<(), Failure> {
        match findings.machine.installation_of(&self.step.desired.cluster.name) {
            Some(it) if it.phase == Phase::Joined && it.starts_at_boot => self.until_healthy(findings.clock).await,
            _ => Ok(()),
        }
    }
}
