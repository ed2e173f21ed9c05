//! Each server's copy of the revision that was applied last.

use clusterplan_engine::backend::Step;
use clusterplan_engine::observed::Revision;
use clusterplan_engine::plan::Target;
use futures::future::join_all;

use super::{LinuxDistribution, LinuxDriver, NodeSession};

impl<D: LinuxDistribution> LinuxDriver<D> {
    pub(super) async fn copy_revision(&self, revision: &Revision, step: &Step<'_>) {
        let visited = crate::util::lock(&self.visited).clone();
        let copies = visited.iter().map(async |(host, visited)| {
            let machine = &visited.findings.machine;
            let server = machine.installation_of(&step.desired.cluster.name).filter(|node| node.has_etcd_data)?;
            if step.desired.nodes.get(&server.identity.name).is_some_and(|node| node.skip) {
                return None;
            }
            let target = Target { host: host.clone(), machine: machine.id.clone() };
            let session = NodeSession::new(self, &server.identity, &target, step).ok()?;
            let script = session.script().set("revision", format!("{}\n", serde_json::json!(revision)));
            // This run may have wiped the host since it was probed.
            let copy = r#"[ -e "$ours/marker.json" ] || exit 0; guard; put "$ours/revision.json" 600 "$revision""#;
            session.run(script.then(copy)).await.ok()
        });
        join_all(copies).await;
    }
}
