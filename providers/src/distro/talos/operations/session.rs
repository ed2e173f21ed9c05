//! Talks to the machine that an operation changes.

use std::sync::Arc;

use clusterplan_engine::backend::Step;
use clusterplan_engine::config::Node;
use clusterplan_engine::plan::Target;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{Identity, NodeName};

use crate::distro::talos::cluster::TalosDriver;
use crate::distro::talos::config;
use crate::distro::talos::marker::Marker;
use crate::distro::talos::state::{Bundle, Findings, Running};
use crate::distro::talos::talosctl::Call;
use crate::util::{ClusterLock, wait};

/// The machine that an operation changes, once it has shown itself to be the planned one.
#[derive(Clone)]
pub struct MachineSession<'a> {
    pub driver: &'a TalosDriver,
    pub node: &'a Identity,
    pub step: &'a Step<'a>,
    pub bundle: Arc<Bundle>,
    /// As the operation began.
    pub findings: Findings,
    /// A bad change may have taken down the very API that holds the lock.
    pub is_rolling_back: bool,
}

impl<'a> MachineSession<'a> {
    pub async fn open(
        driver: &'a TalosDriver,
        node: &'a Identity,
        target: &Target,
        step: &'a Step<'a>,
    ) -> Result<Self, Failure> {
        Self::open_renaming(driver, node, &[], target, step).await
    }

    /// The machine's marker may still have one of the `former` names.
    pub async fn open_renaming(
        driver: &'a TalosDriver,
        node: &'a Identity,
        former: &[NodeName],
        target: &Target,
        step: &'a Step<'a>,
    ) -> Result<Self, Failure> {
        let declared = step.declared(node).ok().filter(|declared| declared.host == target.host);
        let place = declared
            .map(|declared| declared.connection.place.clone())
            .or_else(|| Some(driver.visited(&target.host)?.place));
        let place = place.ok_or_else(|| Failure::new(format!("{} was not observed; plan again", target.host)))?;
        let look = || async { driver.inspect(&place, declared).await.map(Some) };
        let findings = wait::within(driver.talos.timeout, step, "the machine", look).await?;
        step.require_no_interrupt()?;
        let is_planned = match &findings.running {
            Some(Running { marker, .. }) => {
                let is_same = target.machine.is_unmade() || marker.machine == target.machine;
                let name = former.iter().find(|name| **name == marker.identity.name).unwrap_or(&node.name).clone();
                is_same
                    && marker.cluster == driver.context.config.cluster.name
                    && marker.identity == Identity { name, ..node.clone() }
            }
            None => findings.is_in_maintenance(),
        };
        match is_planned {
            true => Ok(MachineSession {
                driver,
                node,
                step,
                bundle: driver.bundle().await?,
                findings,
                is_rolling_back: false,
            }),
            false => Err(Failure::new(format!("another machine answers at {} than was planned for", findings.address))),
        }
    }

    pub fn declared(&self) -> Result<&'a Node, Failure> {
        self.step.declared(self.node)
    }

    pub fn call(&self, words: &str) -> Call {
        self.bundle.call(self.findings.address, words)
    }

    pub async fn change(&self, call: Call) -> Result<(), Failure> {
        match self.is_rolling_back {
            true => _ = self.driver.lock.is_fresh()?,
            false => self.driver.lock.ensure().await?,
        }
        call.run().await.map(drop)
    }

    pub async fn inspect(&self) -> Result<Findings, Failure> {
        self.driver
            .inspect(
                &self.findings.place,
                self.declared().ok().filter(|declared| declared.connection.place == self.findings.place),
            )
            .await
    }

    /// What the machine ran as the operation began.
    pub fn former(&self) -> Result<&Running, Failure> {
        self.findings.running.as_ref().ok_or_else(|| Failure::new("the machine has lost its configuration"))
    }

    pub async fn running(&self) -> Result<Running, Failure> {
        self.inspect().await?.running.ok_or_else(|| Failure::new("the machine has no configuration of ours"))
    }

    pub async fn until_running(&self) -> Result<Running, Failure> {
        self.until("the machine", || async { self.running().await.map(Some) }).await
    }

    pub async fn until<T, Answer>(&self, what: &str, ask: impl Fn() -> Answer) -> Result<T, Failure>
    where
        Answer: Future<Output = Result<Option<T>, Failure>>,
    {
        wait::within(self.driver.talos.timeout, self.step, what, ask).await
    }

    pub async fn apply(&self, text: &str, at_next_boot: bool) -> Result<(), Failure> {
        let mode = if at_next_boot { "--mode=staged" } else { "--mode=no-reboot" };
        self.change(self.call("apply-config").argument(mode).file("--file=", text)).await.map_err(|failure| {
            match failure.cause.contains("immediate mode") {
                true => Failure::new(
                    "Talos needs a reboot for this change, which the plan did not hold; apply with --reboot",
                ),
                false => failure,
            }
        })
    }

    /// Changes the marker, and nothing else of the running configuration.
    pub async fn mark(&self, change: impl FnOnce(&mut Marker)) -> Result<(), Failure> {
        let running = self.running().await?;
        let mut marker = running.marker.clone();
        change(&mut marker);
        if marker == running.marker {
            return Ok(());
        }
        let text = config::marked(&running.config, &marker).await?;
        self.change(self.call("apply-config --mode=no-reboot").file("--file=", text)).await
    }
}
