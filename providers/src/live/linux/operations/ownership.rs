//! Marking a running node as ours, and taking the mark off. Neither touches a file that the node reads.

use std::sync::Arc;

use clusterplan_engine::observed::{Phase, Record};
use clusterplan_engine::types::failure::Failure;

use crate::linux::ADOPT;
use crate::live::linux::distribution::{LinuxDistribution, NodeSession};

impl<D: LinuxDistribution> NodeSession<'_, D> {
    pub async fn adopt(&self, record: &Record) -> Result<(), Failure> {
        let (driver, foreign) = (self.driver, self.findings.machine.foreign.as_ref());
        let foreign = foreign.ok_or_else(|| Failure::new("the node is gone; plan again"))?;
        let script = D::adoption_script(self).await?.set("protect", record.protect.to_string());
        let script = script.set("joined_marker", self.marker(&foreign.cluster_id, Phase::Joined));
        self.run(script.then(ADOPT)).await?;
        driver.inspect(&self.target.host, Arc::clone(&self.link), self.declared().ok()).await?;
        driver.enlist(&self.target.host)?;
        // What the file adds to the Node is for the next plan to show.
        let node = driver.context.kubernetes.node(&self.node.kube_name).await?.unwrap_or_default();
        let mut record = record.clone();
        record.labels.retain(|key, value| node.labels.get(key) == Some(value));
        record.annotations.retain(|key, value| node.annotations.get(key) == Some(value));
        record.taints.retain(|taint| node.taints.contains(taint));
        driver.context.kubernetes.write_record(&record).await
    }

    pub async fn release(&self) -> Result<(), Failure> {
        let remove = r#"[ -e "$ours/marker.json" ] || exit 0; guard
            for part in "$replaced" "$originals"; do
                [ -z "$(ls -A "$part" 2>/dev/null)" ] || { mkdir -p "$ours-originals" && cp -a "$part" "$ours-originals/"; }
            done
            find "$ours" -mindepth 1 -maxdepth 1 ! -name marker.json -exec rm -rf {} +; rm -rf "${ours:?}""#;
        self.run(self.script().then(remove)).await.map(drop)
    }
}
