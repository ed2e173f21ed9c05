//! Talos as the backend's driver.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use clusterplan_engine::backend::Step;
use clusterplan_engine::config::Node;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{Machine, Member, Observed, Revision, Seen, Snapshot};
use clusterplan_engine::plan::{Action, Blocked, Operation, Plan};
use clusterplan_engine::report::status::Status;
use clusterplan_engine::types::connection::Connection;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::{ClusterId, HostKey, Role};
use clusterplan_engine::types::options::Goal;
use futures::future::join_all;

use super::cluster::TalosDriver;
use super::operations;
use crate::kubernetes::failover;
use crate::kubernetes::lock::Lock;
use crate::live::snapshots::Verification;
use crate::live::{Access, Context, Driver, LOG_LINES, Occasion, Tunnel};
use crate::util::{ClusterLock, Lines};

#[async_trait]
impl Driver for TalosDriver {
    fn context(&self) -> &Context {
        &self.context
    }

    async fn lock(&self, servers: &[&Node], holder: &str) -> Result<(), Failure> {
        let name = format!("clusterplan-lock-{}", self.context.config.cluster.name);
        if let Some(management) = &self.management {
            return self.lock.take_in(management, &name, holder).await;
        }
        let found = join_all(servers.iter().map(|node| self.inspect(&node.connection.place, Some(node)))).await;
        for findings in found.iter().flatten() {
            self.enlist(findings).await?;
        }
        // Without an API, all that a plan can do is to found the cluster or to start it.
        if self.context.kubernetes_no_retry.records().await.is_err() {
            return Ok(());
        }
        let unguarded = failover::client(Arc::clone(&self.servers), Arc::new(Lock::default()), Duration::ZERO);
        self.lock.take(unguarded, "kube-system", &name, holder).await
    }

    async fn unlock(&self) {
        self.lock.release().await;
    }

    async fn ensure_lock(&self, operation: &Operation, goal: Goal) -> Result<(), Failure> {
        // The servers of a cluster that is destroyed take its lock with them.
        let wipes_lock = goal == Goal::Destroy
            && self.management.is_none()
            && matches!(operation.action, Action::Uninstall { .. } | Action::DeleteMachine { .. })
            && operation.subject()?.role == Role::Server;
        if wipes_lock { Ok(()) } else { self.lock.ensure().await }
    }

    async fn preflight(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        self.obstacles(plan, desired).await
    }

    async fn mark_revision(&self, revision: &Revision, step: &Step<'_>) {
        operations::mark_revision(self, revision, step).await;
    }

    async fn probe(&self, connection: &Connection, node: Option<&Node>) -> Result<Machine, Failure> {
        Ok(self.inspect(&connection.place, node).await?.machine)
    }

    async fn connect(&self, servers: &[HostKey]) -> Result<(), Failure> {
        self.servers.addresses().into_iter().for_each(|address| self.servers.forget(address));
        for findings in servers.iter().filter_map(|host| self.visited(host)) {
            self.enlist(&findings).await?;
        }
        Ok(())
    }

    async fn etcd_members(&self) -> Result<(Vec<Member>, ClusterId), Failure> {
        let (members, _) = self.members().await?;
        let visited = crate::util::lock(&self.visited);
        let mut servers =
            visited.values().filter_map(|findings| findings.machine.installation_of(&self.context.config.cluster.name));
        let server = servers.find(|installation| installation.has_etcd_data).ok_or("no server is known")?;
        Ok((members, server.cluster_id.clone()))
    }

    fn component(&self, deployment: &str) -> Option<&'static str> {
        (deployment == "coredns").then_some("coredns")
    }

    async fn before_drain(&self, node: &Node) -> Result<(), Failure> {
        match self.running_on(&node.host) {
            // One that no longer answers is not upgraded, but may have to be drained.
            Some((running, address)) if self.needs_upgrade(&running, address, node).await.unwrap_or(false) => {
                self.register_schematic(node).await
            }
            _ => Ok(()),
        }
    }

    fn control_plane_pods(&self, server: &Node) -> Vec<&'static str> {
        let running = self.visited(&server.host).and_then(|findings| findings.running);
        running.map(|running| running.config.control_plane_pods()).unwrap_or_default()
    }

    async fn unpublished(&self, goal: Goal) -> Vec<String> {
        self.credentials_due(goal).await
    }

    async fn publish(&self, goal: Goal, observed: &Observed) -> Result<(), Failure> {
        self.update_management(goal, observed).await
    }

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        operations::run(self, operation, step).await
    }

    async fn save_snapshot(&self, occasion: Occasion, _: Option<&Desired>) -> Result<String, Failure> {
        match occasion {
            Occasion::Asked => self.snapshot_on_demand().await,
            Occasion::BeforeChange => self.snapshot_before_change().await,
        }
    }

    async fn snapshots_in_bucket(&self) -> Option<Result<Vec<Snapshot>, Failure>> {
        self.list_bucket().await
    }

    async fn download_snapshot(
        &self,
        _: Option<&HostKey>,
        snapshot: &Snapshot,
        path: &Path,
    ) -> Result<&'static str, Failure> {
        self.fetch_snapshot(&snapshot.name, &std::path::absolute(path).map_err(Failure::local)?).await?;
        Ok("It holds the cluster's data. A restore also needs the secrets bundle.")
    }

    async fn verify_snapshot(&self, path: &Path, _: &Path) -> Verification {
        self.verify(path).await
    }

    fn local_snapshots(&self) -> Option<(&Path, Vec<Snapshot>)> {
        Some((&self.snapshots, self.snapshots()))
    }

    async fn access(&self, hosts: &BTreeMap<HostKey, Seen<Machine>>) -> Result<Access, Failure> {
        for findings in hosts.keys().filter_map(|host| self.visited(host)) {
            self.enlist(&findings).await?;
        }
        let identity = self.admin.get().cloned().ok_or_else(|| Access::lacking(hosts))?;
        Ok(Access { kubeconfig: self.kubeconfig(identity), caveat: None, certifies_loopback: false })
    }

    fn tunnel(&self) -> Result<&dyn Tunnel, Failure> {
        Err(ErrorCode::Unsupported.because("this needs SSH, which Talos does not have"))
    }

    async fn log(&self, node: &Node, follows: bool) -> Result<Lines, Failure> {
        let running = self.visited(&node.host).filter(|findings| findings.running.is_some());
        let address = running.ok_or("it does not answer as a node of this cluster; see `clusterplan status`")?.address;
        let call = self.bundle().await?.call(address, "logs kubelet");
        call.argument(format!("--tail={LOG_LINES}")).argument(format!("--follow={follows}")).lines()
    }

    async fn talosconfig(&self, observed: &Observed) -> Result<String, Failure> {
        self.make_talosconfig(observed).await
    }

    async fn extend_status(&self, status: &mut Status, observed: &Observed) {
        status.add_stages(self.credential_conditions(observed).await, observed);
        status.last_snapshot = self.snapshots().pop();
        status.backups = self.backups().await;
        self.add_vip(status);
    }
}
