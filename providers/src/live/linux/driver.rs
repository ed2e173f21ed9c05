//! A Linux distribution as the backend's driver.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use clusterplan_engine::backend::Step;
use clusterplan_engine::config::{Config, Node};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{Machine, Member, MemberId, Observed, Revision, Seen, Snapshot};
use clusterplan_engine::plan::{Blocked, Operation, Plan};
use clusterplan_engine::report::status::Status;
use clusterplan_engine::types::connection::Connection;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, HostKey};
use clusterplan_engine::types::options::Goal;

use super::artifacts::Artifacts;
use super::control_plane::ControlPlane;
use super::{LinuxDistribution, LinuxDriver, operations};
use crate::linux::{self, Lease, Script};
use crate::live::access::Access;
use crate::live::context::Context;
use crate::live::driver::{Driver, LOG_LINES, Occasion, Tunnel};
use crate::live::environment::LocalEnvironment;
use crate::live::import::Import;
use crate::live::snapshots::Verification;
use crate::util::{Lines, lines};

impl<D: LinuxDistribution> LinuxDriver<D> {
    pub fn new(distribution: D, config: Arc<Config>, environment: LocalEnvironment) -> Result<Self, Failure> {
        let (control_plane, lease) =
            (Arc::new(ControlPlane::new(D::node_of, D::CERTIFIES_LOOPBACK, D::ALARM_CURE)), Arc::new(Lease::default()));
        Ok(LinuxDriver {
            artifacts: Artifacts::new(config.artifacts.clone(), environment.folder.clone(), &environment.cache),
            context: Context::new(config, environment, &control_plane, lease.clone(), None)?,
            visited: Mutex::default(),
            distribution,
            control_plane,
            lease,
        })
    }

    /// A script with the functions that all of ours share.
    pub fn script(&self, node: Option<&Node>, time_limit: Duration) -> Script {
        let families = self
            .context
            .config
            .cluster
            .network
            .pod_cidrs
            .iter()
            .map(|cidr| if cidr.addr().is_ipv4() { "4" } else { "6" });
        let chosen = node
            .iter()
            .flat_map(|node| &node.attachment)
            .flat_map(|attachment| &attachment.addresses)
            .map(ToString::to_string);
        let script = Script::new(time_limit)
            .set("node_ips", chosen.collect::<Vec<_>>().join(" "))
            .set("interface", node.and_then(Node::interface).unwrap_or_default())
            .set("families", families.collect::<Vec<_>>().join(" "))
            .set("cluster", self.context.config.cluster.name.as_str())
            .set("vip", self.context.config.cluster.vip.map(|vip| vip.address.to_string()).unwrap_or_default())
            .set("data_dir", node.and_then(|node| node.data_dir.as_deref()).unwrap_or_default())
            .set("lease", self.lease.token())
            .then(linux::firewall::FUNCTIONS)
            .then(linux::NEEDS)
            .then(linux::vip::FUNCTIONS)
            .then(linux::files::FUNCTIONS)
            .then(linux::SNAPSHOTS);
        D::prelude(script, node)
    }
}

#[async_trait]
impl<D: LinuxDistribution> Driver for LinuxDriver<D> {
    fn context(&self) -> &Context {
        &self.context
    }

    async fn lock(&self, servers: &[&Node], holder: &str) -> Result<(), Failure> {
        // A machine that has never answered holds no lock. It gets one when it is first inspected.
        let links = servers
            .iter()
            .filter(|server| self.context.fleet.unfinished(&server.host).is_none())
            .filter_map(|server| Some((server.host.clone(), self.context.fleet.link(&server.connection).ok()?)));
        self.lease.take(links.collect(), holder).await
    }

    async fn ensure_lock(&self, _: &Operation, _: Goal) -> Result<(), Failure> {
        self.lease.ensure().await
    }

    fn unlocked_among(&self, members: &[Member]) -> Result<Vec<MemberId>, Failure> {
        self.lease.require_no_usurper()?;
        let visited = crate::util::lock(&self.visited);
        let held = visited.iter().filter(|(host, _)| self.lease.is_held_on(host));
        let locked: Vec<_> = held.filter_map(|(_, visited)| self.member_on(&visited.findings.machine)).collect();
        let unlocked = members.iter().filter(|member| member.node.as_ref().is_none_or(|name| !locked.contains(&name)));
        Ok(unlocked.map(|member| member.id).collect())
    }

    async fn preflight(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        [
            self.start_obstacles(plan, desired),
            self.vip_obstacles(plan, desired).await,
            self.context.fleet.shortages(plan, desired).await,
            D::preflight(self, plan, desired),
        ]
        .concat()
    }

    async fn mark_revision(&self, revision: &Revision, step: &Step<'_>) {
        self.copy_revision(revision, step).await;
    }

    fn add_on_delay(&self) -> Duration {
        D::ADD_ON_DELAY
    }

    async fn probe(&self, connection: &Connection, node: Option<&Node>) -> Result<Machine, Failure> {
        Ok(self.inspect(&connection.place.key(), self.context.fleet.link(connection)?, node).await?.machine)
    }

    async fn connect(&self, servers: &[HostKey]) -> Result<(), Failure> {
        let mut servers = servers.to_vec();
        servers.sort_by_key(|host| !self.visited(host).is_ok_and(|server| self.runs_on(&server.findings.machine)));
        self.control_plane.clear();
        servers.iter().try_for_each(|host| self.enlist(host))?;
        self.control_plane.connect_to_members();
        Ok(())
    }

    async fn etcd_members(&self) -> Result<(Vec<Member>, ClusterId), Failure> {
        self.control_plane.members().await.map(|(members, server)| (members, server.keys.cluster_id.clone()))
    }

    fn component(&self, deployment: &str) -> Option<&'static str> {
        D::component(deployment)
    }

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        operations::run(self, operation, step).await
    }

    async fn save_snapshot(&self, occasion: Occasion, desired: Option<&Desired>) -> Result<String, Failure> {
        self.take_snapshot(occasion, desired).await
    }

    async fn snapshots_in_bucket(&self) -> Option<Result<Vec<Snapshot>, Failure>> {
        self.snapshots_in_s3().await
    }

    async fn download_snapshot(
        &self,
        host: Option<&HostKey>,
        snapshot: &Snapshot,
        path: &Path,
    ) -> Result<&'static str, Failure> {
        match host {
            Some(host) => self.download(host, snapshot, path).await?,
            None => self.download_from_s3(snapshot, path).await?,
        }
        Ok(D::DOWNLOAD_NOTE)
    }

    async fn verify_snapshot(&self, path: &Path, named: &Path) -> Verification {
        D::verify_snapshot(self, path, named)
    }

    fn control_plane_pods(&self, _: &Node) -> Vec<&'static str> {
        D::CONTROL_PLANE_PODS.to_vec()
    }

    async fn extend_status(&self, status: &mut Status, _: &Observed) {
        status.backups = self.backups().await;
        self.vip_status().into_iter().for_each(|vip| status.add_vip(vip));
    }

    async fn access(&self, servers: &BTreeMap<HostKey, Seen<Machine>>) -> Result<Access, Failure> {
        self.access_through(servers).await
    }

    fn tunnel(&self) -> Result<&dyn Tunnel, Failure> {
        Ok(self.control_plane.as_ref())
    }

    async fn log(&self, node: &Node, follows: bool) -> Result<Lines, Failure> {
        let script = Script::new(Duration::ZERO)
            .set("units", D::UNITS)
            .set("count", LOG_LINES)
            .set("follow", if follows { "--follow" } else { "" })
            .then(r#"exec journalctl $(printf ' --unit %s' $units) --lines "$count" --no-pager --all $follow 2>&1"#);
        Ok(lines(self.context.fleet.link(&node.connection)?.stream_as_root(&script.text()).await?))
    }

    async fn import(&self) -> Result<Option<Import>, Failure> {
        D::import(self).await
    }
}
