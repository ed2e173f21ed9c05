//! What a distribution for Linux hosts supplies, and what it is given to work with.
//!
//! Its scripts define the shell functions that the shared ones call: `version_of`, `add_repositories`,
//! `start_service`, `stop_service`, `prevent_restart`, `roll_back`, `mark_applied`, `foreign_stamp`, `note_adopted`,
//! `before_uninstall`, `uninstall_node`, `save_snapshot`, `delete_snapshots`, `etcd_data_in` and `report_companions`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use clusterplan_engine::backend::Step;
use clusterplan_engine::config::{Cluster, Node};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{Record, Snapshot};
use clusterplan_engine::plan::{Blocked, Plan, Target};
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::keyring::{KeyStep, SecretsKey};
use clusterplan_engine::types::names::{DistributionKind, HostKey, Identity, KubeName};

use super::artifacts::{Artifacts, Asset, Release};
use super::control_plane::ControlPlane;
use super::findings::Findings;
use crate::linux::{Lease, Report, Script};
use crate::live::context::Context;
use crate::live::import::Import;
use crate::live::snapshots::Verification;
use crate::transport::ssh::Link;

pub struct LinuxDriver<D: LinuxDistribution> {
    pub distribution: D,
    pub context: Context,
    pub artifacts: Artifacts,
    pub control_plane: Arc<ControlPlane>,
    pub lease: Arc<Lease>,
    pub(super) visited: Mutex<BTreeMap<HostKey, Visited<D::Details>>>,
}

#[derive(Clone)]
pub struct Visited<Details> {
    pub link: Arc<Link>,
    pub findings: Findings<Details>,
    /// The node that the file wants there.
    pub node: Option<Node>,
}

/// One operation on one host.
pub struct NodeSession<'a, D: LinuxDistribution> {
    pub driver: &'a LinuxDriver<D>,
    pub node: &'a Identity,
    pub target: &'a Target,
    pub step: &'a Step<'a>,
    pub link: Arc<Link>,
    /// As the operation began.
    pub findings: Findings<D::Details>,
}

/// What a restart does besides putting the node's files and release to use.
#[derive(Clone, Copy, Default)]
pub struct RestartOptions {
    pub new_certificates: bool,
    pub onto_etcd: bool,
}

#[async_trait]
pub trait LinuxDistribution: Send + Sync + Sized + 'static {
    const KIND: DistributionKind;
    /// The program that the node's service runs, as messages call it.
    const PROGRAM: &'static str;
    /// The systemd units that a node may log under.
    const UNITS: &'static str;
    /// The static pods of a server's control plane.
    const CONTROL_PLANE_PODS: &'static [&'static str] = &[];
    /// The URL under which its releases are published.
    const UPSTREAM: &'static str;
    /// Whether every API server's certificate holds 127.0.0.1.
    const CERTIFIES_LOOPBACK: bool;
    /// Reports on the distribution, and changes nothing. It follows the host's own report.
    const PROBE: &'static str;
    /// Defines the functions of a restore.
    const RESTORE: &'static str;
    /// What to know about a downloaded snapshot.
    const DOWNLOAD_NOTE: &'static str;
    /// How to clear an alarm of etcd's.
    const ALARM_CURE: &'static str;
    /// How long after a cluster's founding its add-ons may still be missing.
    const ADD_ON_DELAY: Duration;

    /// What its probe learns that the planner is not told.
    type Details: Clone + Send + Sync;

    /// Adds the variables and functions that all its scripts have.
    fn prelude(script: Script, node: Option<&Node>) -> Script;

    fn read(&self, report: &str, node: Option<&Node>, cluster: &Cluster) -> Result<Findings<Self::Details>, Failure>;

    /// Whether the node's kubelet is told to run on cgroup v1, which it refuses from v1.35 on.
    fn allows_cgroup_v1(node: &Node) -> bool {
        node.tuning.allows_cgroup_v1()
    }

    /// Fails for a server whose datastore has no snapshots.
    fn require_snapshots(_: &Findings<Self::Details>) -> Result<(), Failure> {
        Ok(())
    }

    /// The node that an etcd member of this name runs on.
    fn node_of(member: &str) -> Option<KubeName>;

    fn component(deployment: &str) -> Option<&'static str>;

    /// The files that a host needs, for what `uname -m` prints. The last is the program that tells its version.
    async fn assets(release: &Release<'_>, architecture: &str) -> Result<Vec<Asset>, Failure>;

    /// Adds what all scripts that change this node have.
    fn node_prelude(session: &NodeSession<'_, Self>, script: Script) -> Script;

    /// A script for the node that knows all its files.
    fn script_with_files(session: &NodeSession<'_, Self>) -> Result<Script, Failure>;

    /// Follows the upload of a release.
    async fn finish_staging(_: &NodeSession<'_, Self>) -> Result<(), Failure> {
        Ok(())
    }

    async fn bootstrap(session: &NodeSession<'_, Self>, record: &Record) -> Result<(), Failure>;

    async fn join(session: &NodeSession<'_, Self>, record: &Record) -> Result<(), Failure>;

    /// Ends the join of a first server that had no API to register with.
    async fn register(_: &NodeSession<'_, Self>, _: &Record) -> Result<(), Failure> {
        Err(ErrorCode::Unsupported.because(format!("every server of {} has an API", Self::KIND)))
    }

    /// A script that ends in `start_service`.
    async fn start_script(session: &NodeSession<'_, Self>) -> Result<Script, Failure>;

    /// A script that ends in `start_service`, and rolls back by itself if that fails.
    async fn restart_script(session: &NodeSession<'_, Self>, options: RestartOptions) -> Result<Script, Failure>;

    /// A distribution without a proxy to the API has nothing to do.
    async fn update_proxy(_: &NodeSession<'_, Self>) -> Result<(), Failure> {
        Ok(())
    }

    fn uninstall_script(session: &NodeSession<'_, Self>) -> Script;

    /// Clears what the cluster keeps about a Node besides the object itself.
    async fn forget_node(_: &LinuxDriver<Self>, _: &KubeName) -> Result<(), Failure> {
        Ok(())
    }

    async fn rotate_token(_: &NodeSession<'_, Self>) -> Result<(), Failure> {
        Err(ErrorCode::Unsupported.because(format!("{} has no token to rotate", Self::KIND)))
    }

    async fn change_keys(_: &NodeSession<'_, Self>, _: KeyStep, _: SecretsKey) -> Result<(), Failure> {
        Err(ErrorCode::Unsupported.because(format!("{} cannot change its keys", Self::KIND)))
    }

    async fn rewrite_secrets(_: &LinuxDriver<Self>, _: SecretsKey, _: &Step<'_>) -> Result<(), Failure> {
        Err(ErrorCode::Unsupported.because(format!("{} cannot change its keys", Self::KIND)))
    }

    async fn stage_snapshot(session: &NodeSession<'_, Self>) -> Result<(), Failure>;

    async fn reset(session: &NodeSession<'_, Self>, record: &Record) -> Result<(), Failure>;

    async fn rejoin(session: &NodeSession<'_, Self>, record: &Record) -> Result<(), Failure>;

    /// The files that go beside a downloaded snapshot, by their endings, from what `report_companions` printed.
    fn companions(_: &Report<'_>) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// The files that go beside the snapshot at `path`, which came from S3.
    async fn companions_of_stored(_: &LinuxDriver<Self>, _path: &Path) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// What the bucket holds, if a server can tell. This machine may have no way to it.
    async fn bucket_through_server(_: &LinuxDriver<Self>) -> Option<Result<Vec<Snapshot>, Failure>> {
        None
    }

    fn verify_snapshot(driver: &LinuxDriver<Self>, path: &Path, named: &Path) -> Verification;

    fn preflight(_: &LinuxDriver<Self>, _: &Plan, _: &Desired) -> Vec<Blocked> {
        Vec::new()
    }

    async fn import(driver: &LinuxDriver<Self>) -> Result<Option<Import>, Failure>;

    /// A script that marks a node of another tool's as ours, and changes no file that the node reads.
    async fn adoption_script(session: &NodeSession<'_, Self>) -> Result<Script, Failure>;
}
