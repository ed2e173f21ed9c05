//! What a host needs before K3s starts. None of it disturbs a node that is running.

use clusterplan_engine::firewall::Rule;
use clusterplan_engine::world::Failure;

use super::Host;
use crate::host::{INSTALL_PACKAGES, firewall};

impl Host<'_> {
    pub async fn install(&self, packages: &[String]) -> Result<(), Failure> {
        self.run(self.script().set("packages", packages.join(" ")).then(INSTALL_PACKAGES)).await.map(drop)
    }

    pub async fn change_firewall(&self, rules: &[Rule], commands: &'static str) -> Result<(), Failure> {
        self.run(self.script().set("rules", firewall::lines(rules)).then(commands)).await.map(drop)
    }

    pub async fn stage(&self) -> Result<(), Failure> {
        let architecture = self.findings.architecture.ok_or_else(|| Failure::new("K3s has no build for this host"))?;
        for asset in self.cluster.artifacts.assets(architecture).await? {
            let script = self.script().set("name", &asset.name).set("sha256", &asset.sha256);
            script.then(include_str!("../scripts/stage.sh")).run_with(&self.link, Some(&asset.path)).await?;
        }
        Ok(())
    }
}
