//! Marking a running node as ours, renaming it, and taking the mark off. None touches a file that the node reads.

use clusterplan_engine::observed::{Phase, Record};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::NodeName;

use crate::linux::ADOPT;
use crate::live::linux::{LinuxDistribution, NodeSession};

impl<D: LinuxDistribution> NodeSession<'_, D> {
    pub async fn adopt(&self, record: &Record) -> Result<(), Failure> {
        let (driver, foreign) = (self.driver, self.findings.machine.foreign.as_ref());
        let foreign = foreign.ok_or_else(|| Failure::new("the node is gone; plan again"))?;
        let script = D::adoption_script(self).await?.set("protect", record.protect.to_string());
        let script = script.set("joined_marker", self.marker(&foreign.cluster_id, Phase::Joined));
        self.run(script.then(ADOPT)).await?;
        self.inspect().await?;
        driver.enlist(&self.target.host)?;
        driver.context.kubernetes.adopt_node(record).await
    }

    /// The marker goes first: from it, a later plan can finish the rename even without `was`.
    pub async fn rename(&self, former: &[NodeName]) -> Result<(), Failure> {
        let installation = self.installation().ok_or_else(|| Failure::new("the node is gone; plan again"))?;
        let marked = former.iter().find(|name| **name == installation.identity.name).unwrap_or(&self.node.name);
        let script = self.script().set("was", marked.as_str());
        let script = script.set("renamed_marker", self.marker(&installation.cluster_id, installation.phase));
        let rename = r#"is_marked() { grep -qsF "\"name\":\"$node\"" "$ours/marker.json"; }
            is_marked || node=$was
            guard
            is_marked || fail "the host is no longer this node; plan again"
            put "$ours/marker.json" 600 "$renamed_marker""#;
        self.run(script.then(rename)).await?;
        self.inspect().await?;
        self.driver.context.kubernetes.rename_record(former, &self.node.name).await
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
