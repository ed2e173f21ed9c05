//! Carries out one operation on a real K3s cluster.

mod check;
mod enter;
mod leave;
mod machine;
mod ownership;
mod prepare;
mod restart;
mod restore;
mod token;

use std::sync::Arc;
use std::time::Duration;

use clusterplan_engine::desired::Node;
use clusterplan_engine::names::{ClusterId, Identity, MachineId};
use clusterplan_engine::observed::{Phase, Record};
use clusterplan_engine::operation::{Action, Operation, Target};
use clusterplan_engine::world::{Failure, Step};

use self::machine::Change;
use super::cluster::Visited;
use super::probe::Findings;
use super::snapshots::Occasion;
use super::{LiveCluster, config, files, layout};
use crate::host::Script;
use crate::host::marker::{Marker, Membership};
use crate::ssh::Link;
use crate::wait;

/// How long a service may take to say that it is ready.
const START_TIME: Duration = Duration::from_secs(600);
/// For any one script. It leaves room for a slow package mirror or a long upload.
const SCRIPT_TIME: Duration = Duration::from_secs(3600);

pub async fn run(cluster: &LiveCluster, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
    cluster.lease.ensure().await?;
    step.require_no_interrupt()?;
    let node = || operation.node.as_ref().ok_or_else(|| Failure::new("the operation names no node"));
    let host = operation
        .node
        .as_ref()
        .zip(operation.target.as_ref())
        .map(|(node, target)| Host::new(cluster, node, target, step))
        .transpose()?;
    let on_host = || host.as_ref().ok_or_else(|| Failure::new("the operation names no machine"));
    let kubernetes = &cluster.kubernetes;
    match &operation.action {
        Action::CreateMachine { settings } => {
            machine::change(cluster, step.declared(node()?)?, settings, Change::Create, step).await
        }
        Action::StartMachine { settings } => {
            machine::change(cluster, step.declared(node()?)?, settings, Change::Start, step).await
        }
        Action::UpdateMachine { settings } => {
            let host = on_host()?;
            host.run(host.script().then("guard")).await?;
            host.step_down().await;
            machine::change(cluster, host.declared()?, settings, Change::Update, step).await
        }
        Action::DeleteMachine { instance } => machine::delete(cluster, instance, step).await,
        Action::RunScript => on_host()?.run_script().await,
        Action::Reboot { only_if_needed: true } if !on_host()?.wants_reboot().await? => {
            on_host()?.confirm_health().await
        }
        Action::Reboot { .. } => {
            on_host()?.step_down().await;
            on_host()?.reboot().await
        }
        Action::InstallDeps { packages, may_reboot } => on_host()?.install(packages, *may_reboot).await,
        Action::ConfigureHost { meet, undo } => on_host()?.configure(meet, undo).await,
        Action::OpenFirewall { rules, newcomer } => on_host()?.open_firewall(rules, newcomer.as_ref()).await,
        Action::CloseFirewall { rules, sparing } => on_host()?.close_firewall(rules, sparing).await,
        Action::StageBinary => on_host()?.stage().await,
        Action::InitServer { record } => on_host()?.found(&on_host()?.complete(record)).await,
        Action::JoinServer { record } | Action::JoinAgent { record } => {
            on_host()?.join(&on_host()?.complete(record)).await
        }
        Action::Start => on_host()?.start().await,
        Action::Restart { new_certificates, onto_etcd, .. } => on_host()?.restart(*new_certificates, *onto_etcd).await,
        Action::Check => check::check(cluster, &node()?.kube_name, step).await,
        Action::AwaitComponents { names } => wait::for_components(names, step, || cluster.components()).await,
        Action::Snapshot => cluster
            .take_snapshot(Occasion::BeforeChange, step.desired)
            .await
            .map(|name| (step.note)(format!("saved {name}"))),
        Action::RotateToken => on_host()?.rotate_token().await,
        Action::Adopt { record } => on_host()?.adopt(record).await,
        Action::Release => on_host()?.release().await,
        Action::DeleteRecords => kubernetes.disown_cordons().await.and(kubernetes.delete_records().await),
        Action::StageSnapshot => on_host()?.stage_snapshot().await,
        Action::MarkRestore { intent } => on_host()?.mark_restore(intent).await,
        Action::Stop => on_host()?.run(on_host()?.script().then("guard; stop_service")).await.map(drop),
        Action::ResetServer { record } => on_host()?.reset(&on_host()?.complete(record)).await,
        Action::Rejoin { record } => on_host()?.rejoin(&on_host()?.complete(record)).await,
        Action::EndRestore => on_host()?.end_restore().await,
        Action::UpdateNode { record } => update(cluster, host.as_ref(), record).await,
        Action::Drain { leaving } => {
            if *leaving {
                machine::vet(cluster, step.declared(node()?).ok()).await?;
            }
            kubernetes.drain(&node()?.kube_name, *leaving, operation.repair, step).await
        }
        Action::Uncordon => kubernetes.uncordon(&node()?.kube_name).await,
        Action::RemoveMember { member } => leave::remove_member(cluster, host.as_ref(), *member, step).await,
        Action::DeleteNode { .. } => leave::delete_node(cluster, host.as_ref(), &node()?.kube_name, step).await,
        Action::Uninstall { rejoins } => on_host()?.uninstall(*rejoins).await,
        Action::DeleteRecord => kubernetes.delete_record(&node()?.name).await,
        Action::WriteFiles => on_host()?
            .run(on_host()?.script_with_files()?.then("guard; write_extras live; note_extras live"))
            .await
            .map(drop),
        Action::Stack { name, step: task } => cluster.deployer.run(name, task, step).await,
        Action::Barrier => Ok(()),
    }
}

async fn update(cluster: &LiveCluster, host: Option<&Host<'_>>, record: &Record) -> Result<(), Failure> {
    if let Some(host) = host {
        host.run(host.script().set("protect", record.protect.to_string()).then("guard; mark_protection")).await?;
    }
    cluster.kubernetes.update_node(record).await
}

/// The machine that an operation changes.
struct Host<'a> {
    cluster: &'a LiveCluster,
    node: &'a Identity,
    target: &'a Target,
    step: &'a Step<'a>,
    link: Arc<Link>,
    findings: Findings,
}

impl<'a> Host<'a> {
    fn new(
        cluster: &'a LiveCluster,
        node: &'a Identity,
        target: &'a Target,
        step: &'a Step<'a>,
    ) -> Result<Self, Failure> {
        let Visited { link, findings, .. } = cluster.visited(&target.host)?;
        Ok(Host { cluster, node, target, step, link, findings })
    }

    fn declared(&self) -> Result<&'a Node, Failure> {
        self.step.declared(self.node)
    }

    /// The planned machine or, if that was yet to be made, the one that has been.
    fn machine(&self) -> &MachineId {
        if self.target.machine.is_unmade() { &self.findings.machine.id } else { &self.target.machine }
    }

    fn complete(&self, record: &Record) -> Record {
        record.on(&self.findings.machine, self.machine())
    }

    fn own_url(&self) -> Result<String, Failure> {
        let address = self.findings.machine.addresses.first().ok_or_else(|| Failure::new("the host has no address"))?;
        Ok(super::control_plane::url_at(*address))
    }

    fn marker(&self, cluster_id: &ClusterId, phase: Phase) -> String {
        let membership = Membership { cluster_id: cluster_id.clone(), identity: self.node.clone(), phase };
        Marker::new(&self.cluster.desired.cluster.name, self.machine(), Some(membership)).text()
    }

    fn note(&self, note: &str) {
        (self.step.note)(note.to_owned());
    }

    /// A script that knows what the guard needs. Whatever follows must call `guard` or `claim` first.
    fn script(&self) -> Script {
        let cluster = &self.cluster.desired.cluster;
        self.cluster
            .script(self.declared().ok().filter(|node| node.host == self.target.host), SCRIPT_TIME)
            .unattended()
            .set("machine", self.machine().as_str())
            .set(
                "own_join",
                self.own_url().map(|url| config::join_file(Some(&url), std::iter::empty())).unwrap_or_default(),
            )
            .set("node", self.node.name.as_str())
            .set("prepared_marker", Marker::new(&cluster.name, self.machine(), None).text())
            .set("service", layout::service(self.node.role))
            .set("version", self.declared().map_or(cluster.version, |node| node.version).to_string())
            .set("patience", START_TIME.as_secs().to_string())
            .then(include_str!("../scripts/service.sh"))
    }

    fn script_with_uninstaller(&self) -> Script {
        self.script()
            .set("killall", include_str!("../scripts/killall.sh"))
            .set("uninstall", include_str!("../scripts/uninstall.sh"))
    }

    fn script_with_files(&self) -> Result<Script, Failure> {
        let (cluster, secrets) = (&self.step.desired.cluster, &self.cluster.k3s.secrets);
        let mut node = self.declared()?.clone();
        // A machine that has just been made could not tell the planner.
        node.attachment =
            self.findings.machine.attachment.as_ref().and_then(|it| it.known().cloned()).or(node.attachment);
        let rendered =
            config::render(cluster, &node, secrets).and_then(|it| Ok((it, files::render(cluster, &node, secrets)?)));
        let (config, extras) = rendered.map_err(|error| Failure::new(error.message))?;
        let script = self.script_with_uninstaller().set("config", config).set("unit", layout::unit(self.node.role));
        Ok(script.set("extras", crate::host::files::listing(&extras)))
    }

    async fn run(&self, script: Script) -> Result<String, Failure> {
        self.run_with(script, None).await
    }

    async fn run_with(&self, script: Script, upload: Option<&std::path::Path>) -> Result<String, Failure> {
        self.cluster.lease.ensure().await?;
        script.run_with(&self.link, upload).await
    }
}
