//! Making, changing, rebooting and deleting a node's machine, and waiting until it is back.

use clusterplan_engine::backend::Step;
use clusterplan_engine::config::Node;
use clusterplan_engine::observed::Phase;
use clusterplan_engine::plan::Target;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{Instance, MachineSettings, State};
use clusterplan_engine::types::names::HostKey;

use crate::linux::RUN_SCRIPT;
use crate::live::linux::findings::Findings;
use crate::live::linux::{LinuxDistribution, LinuxDriver, NodeSession};
use crate::machine::provider::Order;
use crate::util::wait;

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Create,
    Start,
    Update,
}

pub async fn change<D: LinuxDistribution>(
    driver: &LinuxDriver<D>,
    node: &Node,
    settings: &MachineSettings,
    change: Change,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let instance = node.connection.place.instance().ok_or_else(|| Failure::new("the node has no provider"))?;
    let (provider, session) = driver.context.fleet.provider_at(&instance.site)?;
    let order = Order::new(node, instance, settings);
    match change {
        Change::Create => provider.create(&session, &order, step).await?,
        // One that has started since the plan must not be stopped to be changed.
        Change::Start
            if driver
                .context
                .fleet
                .list(&instance.site)
                .await?
                .iter()
                .any(|existing| existing.instance == *instance && existing.state == State::Running) => {}
        Change::Start | Change::Update => provider.update(&session, &order).await?,
    }
    let log_in = || async {
        driver.context.fleet.list(&instance.site).await?;
        let link = driver.context.fleet.link(&node.connection)?;
        link.disconnect().await;
        driver.inspect(&node.host, link, Some(node)).await.map(Some)
    };
    let findings = wait::until(step, "the machine to take a login", log_in).await?;
    confirm(driver, &node.host).await?;
    if change == Change::Create && !findings.machine.obstacles.is_empty() {
        return Err(Failure::new(findings.machine.obstacles.join("; ")));
    }
    if change == Change::Create && findings.machine.firewall.is_some() {
        return Err(Failure::new(
            "the new machine has a firewall, which this plan could not know; apply again to open it",
        ));
    }
    let target = Target { host: node.host.clone(), machine: findings.machine.id.clone() };
    NodeSession::new(driver, &node.identity, &target, step)?.until_back(&findings).await
}

/// Tells its provider that a new machine has taken a login. From then on it is unknown, not unmade, if it takes none.
pub async fn confirm<D: LinuxDistribution>(driver: &LinuxDriver<D>, host: &HostKey) -> Result<(), Failure> {
    let Some(instance) = driver.context.fleet.unfinished(host) else { return Ok(()) };
    let (provider, session) = driver.context.fleet.provider_at(&instance.site)?;
    provider.confirm(&session, &instance.name).await?;
    driver.context.fleet.list(&instance.site).await.map(drop)
}

pub async fn delete<D: LinuxDistribution>(
    driver: &LinuxDriver<D>,
    instance: &Instance,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let (provider, session) = driver.context.fleet.provider_at(&instance.site)?;
    driver.lease.forget(&instance.key());
    provider.delete(&session, &instance.name, step).await
}

impl<D: LinuxDistribution> NodeSession<'_, D> {
    pub async fn run_script(&self) -> Result<(), Failure> {
        let script = self.script().set("text", self.step.desired.options.script.as_deref().unwrap_or_default());
        self.run(script.then(RUN_SCRIPT)).await.map(drop)
    }

    pub async fn wants_reboot(&self) -> Result<bool, Failure> {
        let findings = self.inspect().await?;
        Ok(findings.machine.wants_reboot)
    }

    pub async fn reboot(&self) -> Result<(), Failure> {
        // Through a timer, so that this command ends before its connection does.
        let command = "guard; systemd-run --quiet --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot";
        self.run(self.script().then(command)).await?;
        let has_booted = || async {
            self.link.disconnect().await;
            let findings = self.inspect().await?;
            Ok((findings.boot != self.findings.boot).then_some(findings))
        };
        self.until_back(&wait::until(self.step, "the host to reboot", has_booted).await?).await
    }

    /// A node that had joined starts by itself, unless it was disabled.
    async fn until_back(&self, findings: &Findings<D::Details>) -> Result<(), Failure> {
        match findings.machine.installation_of(&self.step.desired.cluster.name) {
            Some(installation) if installation.phase == Phase::Joined && installation.starts_at_boot => {
                self.until_healthy(findings.clock).await
            }
            _ => Ok(()),
        }
    }
}
