//! What a distribution does to real machines.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use clusterplan_engine::backend::Step;
use clusterplan_engine::config::Node;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{Machine, Member, MemberId, Observed, Revision, Seen, Snapshot};
use clusterplan_engine::plan::{Blocked, Operation, Plan};
use clusterplan_engine::report::status::Status;
use clusterplan_engine::types::connection::Connection;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::{ClusterId, HostKey};
use clusterplan_engine::types::options::Goal;
use tokio::net::TcpListener;

use super::access::Access;
use super::context::Context;
use super::import::Import;
use super::snapshots::Verification;
use crate::util::Lines;

pub const LOG_LINES: &str = "200";

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Asked,
    /// Only the last few of these are kept.
    BeforeChange,
}

#[async_trait]
pub trait Driver: Send + Sync {
    fn context(&self) -> &Context;

    async fn lock(&self, servers: &[&Node], holder: &str) -> Result<(), Failure>;

    async fn unlock(&self) {}

    /// Returns once it is certain that no other run holds the lock that this operation needs.
    async fn ensure_lock(&self, operation: &Operation, goal: Goal) -> Result<(), Failure>;

    /// The members whose servers the lock does not keep other runs from. Fails if the lock is lost for good.
    fn unlocked_among(&self, _: &[Member]) -> Result<Vec<MemberId>, Failure> {
        Ok(Vec::new())
    }

    async fn preflight(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked>;

    /// Leaves a copy on each server that takes it.
    async fn mark_revision(&self, revision: &Revision, step: &Step<'_>);

    /// How long after a cluster's founding its add-ons may still be missing.
    fn add_on_delay(&self) -> Duration {
        Duration::ZERO
    }

    async fn probe(&self, connection: &Connection, node: Option<&Node>) -> Result<Machine, Failure>;

    /// Has etcd and the API be reached through these servers alone. All of them have been probed.
    async fn connect(&self, servers: &[HostKey]) -> Result<(), Failure>;

    /// An answer proves a quorum.
    async fn etcd_members(&self) -> Result<(Vec<Member>, ClusterId), Failure>;

    /// The add-on that this Deployment in `kube-system` is, if it is the distribution's own.
    fn component(&self, deployment: &str) -> Option<&'static str>;

    /// Does what the node's restart needs and can fail at, while the node still has its pods.
    async fn before_drain(&self, _: &Node) -> Result<(), Failure> {
        Ok(())
    }

    /// The static pods that make up this server's control plane. It has been probed.
    fn control_plane_pods(&self, server: &Node) -> Vec<&'static str>;

    /// What [`publish`](Self::publish) would write or delete, as sentences.
    async fn unpublished(&self, _: Goal) -> Vec<String> {
        Vec::new()
    }

    /// Brings what is kept in a management cluster up to date.
    async fn publish(&self, _: Goal, _: &Observed) -> Result<(), Failure> {
        Ok(())
    }

    /// Carries out an operation that is none of the `cluster_actions`.
    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure>;

    /// Returns the snapshot's name. A plan's `desired` tells which servers stay.
    async fn save_snapshot(&self, occasion: Occasion, desired: Option<&Desired>) -> Result<String, Failure>;

    /// Absent if the file names no bucket.
    async fn snapshots_in_bucket(&self) -> Option<Result<Vec<Snapshot>, Failure>>;

    /// Copies a snapshot from a server, or else from S3, to `path`. Returns what to know about it.
    async fn download_snapshot(
        &self,
        host: Option<&HostKey>,
        snapshot: &Snapshot,
        path: &Path,
    ) -> Result<&'static str, Failure>;

    /// Opens the snapshot at `path`. A restore would look for what opens it beside `named`.
    async fn verify_snapshot(&self, path: &Path, named: &Path) -> Verification;

    /// The folder on this machine to which snapshots are saved, if the servers keep none, and those that are there.
    fn local_snapshots(&self) -> Option<(&Path, Vec<Snapshot>)> {
        None
    }

    /// Needs these servers, which have been probed, and no working API.
    async fn access(&self, servers: &BTreeMap<HostKey, Seen<Machine>>) -> Result<Access, Failure>;

    /// Works after [`access`](Self::access), or an observation.
    fn tunnel(&self) -> Result<&dyn Tunnel, Failure>;

    /// Describes the cluster of the file's one node. Absent if that host runs no node of this distribution.
    async fn import(&self) -> Result<Option<Import>, Failure> {
        Ok(None)
    }

    /// The last `LOG_LINES` of the node's log and, with `follows`, all that comes after. The node has been probed.
    async fn log(&self, node: &Node, follows: bool) -> Result<Lines, Failure>;

    async fn talosconfig(&self, _: &Observed) -> Result<String, Failure> {
        Err(ErrorCode::Unsupported.because("only a real Talos cluster has a talosconfig"))
    }

    /// Adds what is known of the snapshots, and what only this distribution can tell.
    async fn extend_status(&self, status: &mut Status, observed: &Observed);
}

#[async_trait]
pub trait Tunnel: Sync {
    /// Carries connections to the API until the listener fails.
    async fn serve(&self, listener: &TcpListener, complain: &(dyn Fn(Failure) + Sync)) -> std::io::Error;
}
