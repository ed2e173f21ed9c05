//! Bootstrapping etcd, once, and seeing nodes join.

use clusterplan_engine::observed::{Ownership, Phase, Record};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;

use super::machine;
use super::session::MachineSession;
use crate::distro::talos::marker::Marker;
use crate::distro::talos::{config, manifests, patch};

impl MachineSession<'_> {
    pub async fn bootstrap(&self, record: &Record) -> Result<(), Failure> {
        self.configure().await?;
        self.catch_up().await?;
        // Before the cluster is founded on an endpoint that may be out of its reach.
        self.compete_for_vip().await?;
        if !self.running().await?.has_etcd_data {
            // They join at once, and what the cluster is founded with cannot change.
            for server in self.require_no_other_cluster().await? {
                server.catch_up().await?;
            }
            // First, so that a run that is cut short resumes on this very machine.
            self.mark(|marker| marker.phase = Phase::Founding).await?;
            (self.step.note)("bootstrapping etcd".into());
            let bootstrap = || async {
                match self.change(self.call("bootstrap")).await {
                    Err(failure) if !failure.cause.contains("AlreadyExists") => Err(failure),
                    _ => Ok(Some(())),
                }
            };
            self.until("Talos to bootstrap etcd", bootstrap).await?;
        }
        self.finish(record).await
    }

    /// Talos checks only the disk of the node that it bootstraps. Returns the servers that wait to join.
    async fn require_no_other_cluster(&self) -> Result<Vec<Self>, Failure> {
        let mut waiting = Vec::new();
        for server in self.step.desired.with_role(Role::Server).filter(|server| server.identity != *self.node) {
            let found = self.driver.inspect(&server.connection.place, Some(server)).await;
            let objection = match found.as_ref().map(|findings| (findings, &findings.machine.ownership)) {
                Ok((_, Ownership::Nobody)) => continue,
                Ok((findings, Ownership::Node(installation))) if installation.phase == Phase::Waiting => {
                    waiting.push(MachineSession { node: &server.identity, findings: findings.clone(), ..self.clone() });
                    continue;
                }
                Ok((_, Ownership::Node(_))) => "has etcd's data, or has been chosen to".into(),
                Ok(_) => "is not ours".into(),
                Err(failure) => format!("is unknown ({failure})"),
            };
            return Err(Failure::new(format!(
                "etcd is not bootstrapped, because {} {objection}",
                server.identity.name
            )));
        }
        Ok(waiting)
    }

    /// Has the next boot use the file's present configuration. Returns whether that is another.
    pub async fn stage_wanted(&self) -> Result<bool, Failure> {
        let running = self.running().await?;
        let wanted = self.driver.render_with_link(self.declared()?, |vip| running.config.vip_link(vip)).await?;
        if running.config.documents == wanted.documents {
            return Ok(false);
        }
        let mut marker = running.marker.clone();
        if marker.phase == Phase::Joined {
            marker.pending_manifests.extend(manifests::concerned(&running, &wanted, running.version));
        }
        (marker.checksum, marker.control_plane) = (wanted.checksum(), None);
        marker.vip = patch::vip(&self.driver.context.config.cluster, self.declared()?);
        self.apply(&config::marked(&wanted, &marker).await?, true).await.map(|()| true)
    }

    /// Gives a machine that serves nothing yet the file's present configuration, which may be the cure for that.
    pub async fn catch_up(&self) -> Result<(), Failure> {
        if self.stage_wanted().await? {
            self.reboot(None).await?;
        }
        self.until_running().await.map(drop)
    }

    pub async fn join(&self, record: &Record) -> Result<(), Failure> {
        // First, so that a join that is cut short can be found and undone from any clone.
        self.driver.context.kubernetes.write_record(&self.complete(record)).await?;
        match self.findings.running.as_ref().filter(|running| running.marker.phase == Phase::Joined) {
            Some(running) if running.has_etcd_data => {
                return Err(Failure::new(
                    "etcd has removed this server, which still has its data; apply with --replace",
                ));
            }
            // Talos joins etcd, and registers its Node, only as it boots.
            Some(_) => self.reboot(None).await?,
            None => self.configure().await?,
        }
        let is_ready = self.driver.context.kubernetes.node(&self.node.kube_name).await?.is_some_and(|node| node.ready);
        if !is_ready
            && self
                .findings
                .running
                .as_ref()
                .is_some_and(|running| running.marker.phase == Phase::Waiting && !running.has_etcd_data)
        {
            self.catch_up().await?;
        }
        self.finish(record).await
    }

    /// Takes a host out of maintenance mode. A provider's machine has booted with its configuration.
    pub async fn configure(&self) -> Result<(), Failure> {
        if let Some(instance) = self.findings.place.instance() {
            let (provider, session) = self.driver.context.fleet.provider_at(&instance.site)?;
            return provider.confirm(&session, &instance.name).await;
        }
        if self.findings.running.is_none() {
            self.driver.register_schematic(self.declared()?).await?;
            let text = machine::first_config(self.driver, self.declared()?, &self.findings.machine.id).await?;
            self.change(self.call("apply-config --insecure").file("--file=", text)).await?;
        }
        self.until("Talos to be installed", || async { self.running().await.map(|_| Some(())) }).await
    }

    async fn finish(&self, record: &Record) -> Result<(), Failure> {
        let servers = self.driver.running_servers().into_iter().filter(|_| self.node.role == Role::Server);
        let generation = servers.filter_map(|server| server.marker.generation).max();
        self.finish_with(record, |marker| (marker.generation, marker.restore) = (generation, None)).await
    }

    /// Sees the node join, and then changes its marker.
    pub async fn finish_with(&self, record: &Record, change: impl FnOnce(&mut Marker)) -> Result<(), Failure> {
        self.until_healthy(self.driver.talos.timeout).await?;
        self.compete_for_vip().await?;
        self.driver.context.kubernetes.update_node(&self.complete(record)).await?;
        // A disk that had Talos already keeps that system.
        let extensions = self.driver.extensions(self.findings.address).await?;
        self.mark(|marker| {
            (marker.phase, marker.protect) = (Phase::Joined, record.protect);
            marker.installer = extensions.corrected(&marker.installer);
            change(marker);
        })
        .await
    }

    fn complete(&self, record: &Record) -> Record {
        record.on(&self.findings.machine, &self.findings.machine.id)
    }
}
