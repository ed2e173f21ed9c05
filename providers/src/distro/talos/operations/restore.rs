//! Putting etcd back to a snapshot. Talos cannot stop etcd, so each server wipes its data and reboots instead.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use clusterplan_engine::observed::{Record, RestoreIntent, RestoreStage};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::options::Restore;
use futures::future::try_join_all;

use super::leave::RESET;
use super::session::MachineSession;
use crate::distro::talos::state::StagedSnapshot;
use crate::distro::talos::volumes;
use crate::live::snapshots::append_hash;

/// A server that is back before the others have gone joins the former cluster again.
const MAX_WIPES: usize = 3;

impl MachineSession<'_> {
    fn source(&self) -> Result<&Restore, Failure> {
        self.step.desired.options.restore.as_ref().ok_or_else(|| Failure::new("no restore was asked for"))
    }

    fn staged(&self) -> Result<&Path, Failure> {
        Ok(&self.driver.staged_snapshot.get().ok_or("no snapshot has been checked; run the restore again")?.path)
    }

    /// Talos checks a snapshot only after the servers have been wiped, and tells nobody if that fails.
    pub async fn stage_snapshot(&self) -> Result<(), Failure> {
        let scratch = tempfile::tempdir().map_err(Failure::local)?;
        let path = match self.source()? {
            Restore::File(path) => path.clone(),
            Restore::Named(name) => {
                let path = scratch.path().join("snapshot.db");
                self.driver.fetch_snapshot(name, &path).await.map(|()| path)?
            }
            Restore::Server(_) => self.copy_database(scratch.path()).await?,
        };
        let verification = self.driver.verify(&path).await;
        if let Some(check) = verification.checks.iter().find(|check| check.passed == Some(false)) {
            return Err(Failure::new(format!("the snapshot would not restore: {}", check.detail)));
        }
        if !matches!(self.source()?, Restore::Server(_)) {
            self.save_present_data(scratch.path()).await?;
        }
        self.driver.staged_snapshot.get_or_init(async || StagedSnapshot { path, _scratch: scratch }).await;
        Ok(())
    }

    /// The present data is the way back from a restore of the wrong snapshot.
    async fn save_present_data(&self, scratch: &Path) -> Result<(), Failure> {
        if self.driver.members().await.is_ok() {
            self.announce(&self.driver.take_snapshot("pre-restore").await?).await;
        } else if self.findings.running.as_ref().is_some_and(|running| running.has_etcd_data) {
            // That data may be the very trouble, and nothing may forbid a repair.
            let failure = self.copy_database(scratch).await.err();
            failure
                .into_iter()
                .for_each(|failure| (self.step.note)(format!("the present data is not saved: {failure}")));
        }
        Ok(())
    }

    /// Uploads the snapshot, and notes how that went. A bucket that is down does not stop a restore.
    async fn announce(&self, saved: &Path) {
        (self.step.note)(
            self.driver.upload(saved).await.map_or_else(|failure| failure.cause, |path| format!("saved {path}")),
        );
    }

    /// The server is wiped too, so its data is first kept as a snapshot like any other.
    async fn copy_database(&self, scratch: &Path) -> Result<PathBuf, Failure> {
        let call = self.call("copy /var/lib/etcd/member/snap/db").argument(scratch.display().to_string());
        call.within(self.driver.talos.timeout).run().await?;
        let path = self.driver.path_for_snapshot(&format!("from-{}", self.node.name))?;
        let keep = || {
            fs::copy(scratch.join("db"), &path)?;
            append_hash(&File::options().read(true).write(true).open(&path)?)
        };
        keep().map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        self.announce(&path).await;
        Ok(path)
    }

    pub async fn mark_restore(&self, intent: &RestoreIntent) -> Result<(), Failure> {
        self.configure().await?;
        let mut intent = intent.clone();
        if let Restore::Server(_) = self.source()? {
            // Once that server is wiped, only the copy can resume the restore.
            intent.source = std::path::absolute(self.staged()?).map_err(Failure::local)?.display().to_string();
        }
        self.mark(|marker| marker.restore = Some(intent)).await
    }

    pub async fn stop_etcd(&self) -> Result<(), Failure> {
        // From here on the servers' markers keep other applies out.
        if self.driver.management.is_none() {
            self.driver.lock.give_up().await;
        }
        if !self.former()?.has_etcd_data {
            return self.catch_up().await;
        }
        self.stage_wanted().await?;
        self.wipe_etcd().await
    }

    async fn wipe_etcd(&self) -> Result<(), Failure> {
        let (boot, flag) =
            (self.boot_id().await?, volumes::flag_for_etcd(&self.call("get volumestatus").resources().await?));
        self.change(self.call(RESET).argument(flag)).await?;
        self.until_rebooted(&boot).await?;
        self.until_running().await.map(drop)
    }

    /// Returns once no server has etcd's data, so that none can admit another.
    async fn require_all_wiped(&self) -> Result<(), Failure> {
        for _ in 0..MAX_WIPES {
            let look = self.step.desired.with_role(Role::Server).map(async |server| {
                let inspect = || async { self.driver.inspect(&server.connection.place, Some(server)).await.map(Some) };
                let findings = self.until("every server", inspect).await?;
                Ok::<_, Failure>(MachineSession { node: &server.identity, findings, ..self.clone() })
            });
            let mut with_data = Vec::new();
            for server in try_join_all(look).await? {
                match (server.former()?.marker.restore.is_some(), server.former()?.has_etcd_data) {
                    (false, _) => return Err(format!("{} is not marked for this restore", server.node.name).into()),
                    (true, true) => with_data.push(server),
                    (true, false) => {}
                }
            }
            if with_data.is_empty() {
                return Ok(());
            }
            try_join_all(with_data.iter().map(Self::wipe_etcd)).await?;
        }
        Err(Failure::new("the servers keep joining the former cluster; switch off any server that is not in the file"))
    }

    pub async fn recover(&self, record: &Record) -> Result<(), Failure> {
        self.require_all_wiped().await?;
        self.compete_for_vip().await?;
        let source = format!("--recover-from={}", self.staged()?.display());
        let bootstrap = || async {
            match self.change(self.call("bootstrap").argument(&source).within(self.driver.talos.timeout)).await {
                // Its data may not be the snapshot's, and trying again cannot change that.
                Err(failure) if failure.cause.contains("not empty") => Ok(Some(Err(failure))),
                outcome => outcome.map(|()| Some(Ok(()))),
            }
        };
        self.until("Talos to restore etcd", bootstrap).await??;
        self.finish_restore(record).await
    }

    /// A server joins by itself. An agent reboots, because etcd's revision has gone back, and its watches would miss changes.
    pub async fn rejoin(&self, record: &Record) -> Result<(), Failure> {
        if self.node.role == Role::Agent {
            self.stage_wanted().await?;
            self.reboot(None).await?;
        }
        self.finish_restore(record).await
    }

    pub async fn end_restore(&self) -> Result<(), Failure> {
        self.settle(None).await?;
        self.mark(|marker| marker.restore = None).await
    }

    async fn finish_restore(&self, record: &Record) -> Result<(), Failure> {
        self.finish_with(record, |marker| {
            marker.on_trial = false;
            if let Some(intent) = &mut marker.restore {
                (intent.stage, marker.generation) = (RestoreStage::Rebuilt, intent.generation.clone());
            }
        })
        .await
    }
}
