//! Carries out one operation on a real Talos cluster.

mod enter;
mod leave;
mod machine;
mod restart;
mod verify;

use std::sync::Arc;

use clusterplan_engine::desired::Node;
use clusterplan_engine::names::{Identity, Role};
use clusterplan_engine::operation::{Action, Operation, Target};
use clusterplan_engine::world::{Failure, Step};

use super::bundle::Bundle;
use super::marker::Marker;
use super::probe::{Findings, Running};
use super::talosctl::Call;
use super::{TalosCluster, config};
use crate::kubernetes::failover::Permit;
use crate::wait;

pub async fn run(cluster: &TalosCluster, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
    let node = || operation.node.as_ref().ok_or_else(|| Failure::new("the operation names no node"));
    // The last servers of a cluster that is destroyed take its lock with them.
    if operation.action != (Action::Uninstall { rejoins: false }) || node()?.role != Role::Server {
        cluster.lock.ensure().await?;
    }
    // Each reads a machine's whole configuration and writes it back.
    let turn =
        operation.target.as_ref().map(|it| Arc::clone(crate::lock(&cluster.turns).entry(it.host.clone()).or_default()));
    let _turn = futures::future::OptionFuture::from(turn.map(|it| it.lock_owned())).await;
    step.require_no_interrupt()?;
    let host = async || {
        let target = operation.target.as_ref().ok_or_else(|| Failure::new("the operation names no machine"))?;
        Host::reach(cluster, node()?, target, step).await
    };
    let host_if_any = async || if operation.target.is_some() { host().await.map(Some) } else { Ok(None) };
    let kubernetes = &cluster.kubernetes;
    match &operation.action {
        Action::CreateMachine { settings } => machine::create(cluster, step.declared(node()?)?, settings, step).await,
        Action::StartMachine { settings } => machine::start(cluster, step.declared(node()?)?, settings, step).await,
        Action::DeleteMachine { instance } => machine::delete(cluster, instance, step).await,
        Action::InitServer { record } => host().await?.found(record).await,
        Action::JoinServer { record } | Action::JoinAgent { record } => host().await?.join(record).await,
        Action::Start => host().await?.restart(false).await,
        Action::Restart { reboots, .. } => host().await?.restart(*reboots).await,
        Action::Reboot { .. } => host().await?.reboot_and_settle().await,
        Action::Check => verify::check(cluster, &node()?.kube_name, step).await,
        Action::AwaitComponents { names } => {
            wait::for_components(names, step, || cluster.kubernetes_now.system_deployments()).await
        }
        Action::Snapshot => cluster.snapshot_before_change().await.map(|path| (step.note)(format!("saved {path}"))),
        Action::UpdateNode { record } => {
            if let Some(host) = host_if_any().await? {
                host.mark(|marker| marker.protect = record.protect).await?;
            }
            kubernetes.update_node(record).await
        }
        Action::Drain { leaving } => kubernetes.drain(&node()?.kube_name, *leaving, operation.repair, step).await,
        Action::Uncordon => kubernetes.uncordon(&node()?.kube_name).await,
        Action::RemoveMember { member } => {
            leave::remove_member(cluster, host_if_any().await?.as_ref(), *member, step).await
        }
        Action::DeleteNode { .. } => kubernetes.delete_node(&node()?.kube_name, step).await,
        Action::Uninstall { .. } => host().await?.reset().await,
        Action::DeleteRecord => kubernetes.delete_record(&node()?.name).await,
        Action::Stack { name, step: task } => cluster.deployer.run(name, task, step).await,
        other => Err(Failure::new(format!("Talos has no operation {}", other.kind()))),
    }
}

/// The machine that an operation changes, once it has shown itself to be the planned one.
#[derive(Clone)]
struct Host<'a> {
    cluster: &'a TalosCluster,
    node: &'a Identity,
    step: &'a Step<'a>,
    bundle: Arc<Bundle>,
    /// As the operation began.
    findings: Findings,
    /// A bad change may have taken down the very API that holds the lock.
    is_taking_back: bool,
}

impl<'a> Host<'a> {
    async fn reach(
        cluster: &'a TalosCluster,
        node: &'a Identity,
        target: &Target,
        step: &'a Step<'a>,
    ) -> Result<Self, Failure> {
        let declared = step.declared(node).ok().filter(|it| it.host == target.host);
        let place = declared.map(|it| it.reach.place.clone()).or_else(|| Some(cluster.visited(&target.host)?.place));
        let place = place.ok_or_else(|| Failure::new(format!("{} was not observed; plan again", target.host)))?;
        let look = || async { cluster.inspect(&place, declared).await.map(Some) };
        let findings = wait::within(cluster.talos.timeout, step, "the machine", look).await?;
        step.require_no_interrupt()?;
        let is_planned = match &findings.running {
            Some(Running { marker, .. }) => {
                let is_same = target.machine.is_unmade() || marker.machine == target.machine;
                is_same && marker.cluster == cluster.desired.cluster.name && marker.identity == *node
            }
            None => findings.is_in_maintenance(),
        };
        match is_planned {
            true => Ok(Host { cluster, node, step, bundle: cluster.bundle().await?, findings, is_taking_back: false }),
            false => Err(Failure::new(format!("another machine answers at {} than was planned for", findings.address))),
        }
    }

    fn declared(&self) -> Result<&'a Node, Failure> {
        self.step.declared(self.node)
    }

    fn call(&self, words: &str) -> Call {
        self.bundle.call(self.findings.address, words)
    }

    async fn change(&self, call: Call) -> Result<(), Failure> {
        match self.is_taking_back {
            true => _ = self.cluster.lock.is_fresh()?,
            false => self.cluster.lock.ensure().await?,
        }
        call.run().await.map(drop)
    }

    async fn inspect(&self) -> Result<Findings, Failure> {
        self.cluster
            .inspect(&self.findings.place, self.declared().ok().filter(|it| it.reach.place == self.findings.place))
            .await
    }

    async fn running(&self) -> Result<Running, Failure> {
        self.inspect().await?.running.ok_or_else(|| Failure::new("the machine has no configuration of ours"))
    }

    async fn until<T, Answer>(&self, what: &str, ask: impl Fn() -> Answer) -> Result<T, Failure>
    where
        Answer: Future<Output = Result<Option<T>, Failure>>,
    {
        wait::within(self.cluster.talos.timeout, self.step, what, ask).await
    }

    /// Changes the marker, and nothing else of the running configuration.
    async fn mark(&self, change: impl FnOnce(&mut Marker)) -> Result<(), Failure> {
        let running = self.running().await?;
        let mut marker = running.marker.clone();
        change(&mut marker);
        if marker == running.marker {
            return Ok(());
        }
        let text = config::marked(&running.config, &marker).await?;
        self.change(self.call("apply-config --mode=no-reboot").file("--file=", text)).await
    }
}
