//! Runs scripts on the host that an operation changes.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::config::Node;
use clusterplan_engine::observed::{Installation, Phase, Record, Seen};
use clusterplan_engine::plan::Target;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, Identity, MachineId, Role};
use clusterplan_engine::types::version::Version;

use super::findings::Findings;
use super::{LinuxDistribution, LinuxDriver, NodeSession, Visited};
use crate::linux::marker::{Marker, Membership};
use crate::linux::{self, Script};

/// How long a service may take to say that it is ready.
const START_TIME: Duration = Duration::from_secs(600);

/// For any one script. It leaves room for a slow package mirror or a long upload.
pub const SCRIPT_TIME: Duration = Duration::from_secs(3600);

impl<'a, D: LinuxDistribution> NodeSession<'a, D> {
    pub fn new(
        driver: &'a LinuxDriver<D>,
        node: &'a Identity,
        target: &'a Target,
        step: &'a Step<'a>,
    ) -> Result<Self, Failure> {
        let Visited { link, findings, .. } = driver.visited(&target.host)?;
        Ok(NodeSession { driver, node, target, step, link, findings })
    }

    pub fn declared(&self) -> Result<&'a Node, Failure> {
        self.step.declared(self.node)
    }

    /// The planned machine or, if that was yet to be made, the one that has been.
    pub fn machine(&self) -> &MachineId {
        if self.target.machine.is_unmade() { &self.findings.machine.id } else { &self.target.machine }
    }

    /// Adds to the record what only the machine can tell.
    pub fn complete(&self, record: &Record) -> Record {
        record.on(&self.findings.machine, self.machine())
    }

    pub fn marker(&self, cluster_id: &ClusterId, phase: Phase) -> String {
        let membership = Membership { cluster_id: cluster_id.clone(), identity: self.node.clone(), phase };
        Marker::new(D::KIND, &self.driver.context.config.cluster.name, self.machine(), Some(membership)).text()
    }

    pub fn note(&self, note: &str) {
        (self.step.note)(note.to_owned());
    }

    /// A script that knows what the guard needs. Whatever follows must call `guard` or `claim` first.
    pub fn script(&self) -> Script {
        let cluster = &self.driver.context.config.cluster;
        let script = self
            .driver
            .script(self.declared().ok().filter(|node| node.host == self.target.host), SCRIPT_TIME)
            .unattended()
            .set("machine", self.machine().as_str())
            .set("node", self.node.name.as_str())
            .set("prepared_marker", Marker::new(D::KIND, &cluster.name, self.machine(), None).text())
            .set("version", self.declared().map_or(cluster.version, |node| node.version).to_string())
            .set("patience", START_TIME.as_secs().to_string())
            .set("may_downgrade", self.minor_upgrade_from().is_none().to_string())
            .then(linux::SERVICE);
        D::node_prelude(self, script)
    }

    pub fn address(&self) -> Result<IpAddr, Failure> {
        self.findings.machine.addresses.first().copied().ok_or_else(|| Failure::new("the host has no address"))
    }

    pub fn installation(&self) -> Option<&Installation> {
        self.findings.machine.installation_of(&self.step.desired.cluster.name)
    }

    pub fn awaits_registration(&self) -> bool {
        self.installation().is_some_and(|server| {
            !server.identity.serves_api() && server.has_etcd_data && server.phase != Phase::Joined
        })
    }

    /// The node as the file has it, with the address that a machine made in this run could not tell the planner.
    pub fn attached(&self) -> Result<Node, Failure> {
        let (declared, chosen) = (self.declared()?, self.findings.machine.attachment.as_ref().and_then(Seen::known));
        Ok(Node { attachment: chosen.or(declared.attachment.as_ref()).cloned(), ..declared.clone() })
    }

    /// The release that a server leaves for good: a new minor version may change etcd's data at once.
    pub fn minor_upgrade_from(&self) -> Option<Version> {
        let (old, new) = (self.installation()?.applied_version?, self.declared().ok()?.version);
        (self.node.role == Role::Server && new.minors_after(old) > 0).then_some(old)
    }

    pub async fn inspect(&self) -> Result<Findings<D::Details>, Failure> {
        self.driver.inspect(&self.target.host, Arc::clone(&self.link), self.declared().ok()).await
    }

    pub async fn run(&self, script: Script) -> Result<String, Failure> {
        self.run_with(script, None).await
    }

    pub async fn run_with(&self, script: Script, upload: Option<&std::path::Path>) -> Result<String, Failure> {
        self.driver.lease.ensure().await?;
        script.run_with(&self.link, upload).await
    }
}
