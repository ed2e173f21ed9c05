//! Giving a running node our marker, and taking that off again. Talos takes both without restarting anything.

use clusterplan_engine::backend::Step;
use clusterplan_engine::observed::{Phase, Record};
use clusterplan_engine::plan::Target;
use clusterplan_engine::types::failure::Failure;

use super::session::MachineSession;
use crate::distro::talos::cluster::TalosDriver;
use crate::distro::talos::marker::{Marker, annotation_patch};
use crate::distro::talos::probe::configs_in;
use crate::distro::talos::{config, installer, schema};
use crate::util::ClusterLock;

pub async fn adopt(driver: &TalosDriver, record: &Record, target: &Target, step: &Step<'_>) -> Result<(), Failure> {
    let (node, settings) = (step.declared(&record.identity)?, &driver.context.config.cluster);
    let found = driver.inspect(&node.connection.place, Some(node)).await?;
    if found.running.is_none() {
        let is_planned = found.machine.foreign.as_ref().is_some_and(|foreign| {
            Some(&foreign.cluster_id) == settings.imported.as_ref()
                && (foreign.role, &foreign.kube_name) == (node.identity.role, &node.identity.kube_name)
                && foreign.obstacles.is_empty()
        });
        if !is_planned || found.machine.id != target.machine {
            return Err(Failure::new(format!(
                "the node at {} is not as it was planned for; plan again",
                found.address
            )));
        }
        let bundle = driver.bundle().await?;
        let (running, _) = configs_in(&bundle.call(found.address, "get machineconfig").resources().await?)?;
        let running = config::normalised(&running).await?;
        // An upgrade by hand leaves the configuration naming the former installer.
        let extensions = driver.extensions(found.address).await?;
        let installer = extensions.corrected(running.installer().unwrap_or(installer::PLAIN));
        let mut marker = Marker::new(settings, &target.machine, node, &running, installer);
        marker.phase = Phase::Joined;
        let text = config::marked(&running, &marker).await?;
        driver.lock.ensure().await?;
        bundle.call(found.address, "apply-config --mode=no-reboot").file("--file=", text).run().await?;
    }
    let session = MachineSession::open(driver, &record.identity, target, step).await?;
    driver.enlist(&session.findings).await?;
    driver.context.kubernetes.adopt_node(record).await
}

impl MachineSession<'_> {
    pub async fn release(&self) -> Result<(), Failure> {
        let running = self.former()?;
        if running.has_staged {
            return Err(Failure::new("a configuration is staged for its next boot; apply first"));
        }
        let patches = config::texts_for(&running.config, [annotation_patch(schema::deletion())]);
        self.apply(&config::patched(&running.config, patches).await?.text, false).await
    }
}
