//! Starting and restarting a node, and seeing it healthy again.

use std::sync::Arc;

use clusterplan_engine::names::Role;
use clusterplan_engine::world::Failure;

use super::{Host, leave, wait};
use crate::host::{Report, Script};
use crate::k3s::config::join_file;
use crate::k3s::control_plane::url_at;
use crate::kubernetes::comeback::Comeback;

impl Host<'_> {
    pub async fn start(&self) -> Result<(), Failure> {
        let script = self.with_join_target(self.script()).await;
        self.come_up(script.then("guard; repoint; start_service")).await
    }

    /// The user's script may have restarted K3s, as package upgrades do.
    pub async fn confirm_health(&self) -> Result<(), Failure> {
        self.come_up(self.script().then("print_start")).await
    }

    /// It saves etcd an election, but going down is safe without it.
    pub async fn step_down(&self) {
        if self.node.role == Role::Server {
            let is_this =
                |member: &clusterplan_engine::observed::Member| member.node.as_ref() == Some(&self.node.kube_name);
            drop(leave::hand_over_leadership(self.cluster, self.step, is_this).await);
        }
    }

    pub async fn restart(&self, new_certificates: bool, onto_etcd: bool) -> Result<(), Failure> {
        self.step_down().await;
        let script = self
            .with_join_target(self.script_with_files()?)
            .await
            .set("founding_join", join_file(None, std::iter::empty()))
            .set("may_downgrade", self.stuck_on().is_none().to_string()).then(r#"guard; rm -f "$rolled_back"; write_files; repoint; stop_service"#)
            .then(if new_certificates { r#""$binary" certificate rotate >&2 </dev/null || { start_service; fail "K3s could not rotate the certificates"; }"# } else { "" })
            .then(if onto_etcd { r#"put "$join_file" 600 "$founding_join"; start_service; repoint"# } else { "start_or_roll_back" });
        match self.come_up(script).await {
            // Nothing moves data back from etcd.
            Err(failure) if !onto_etcd && !self.step.interrupt.is_cancelled() => Err(self.take_back(failure).await),
            Err(failure) => Err(failure),
            Ok(()) => self.run(self.script_with_files()?.then("guard; mark_applied")).await.map(drop),
        }
    }

    /// Runs a script that ends in `start_service` or `print_start`, and sees the node healthy after that start.
    pub(super) async fn come_up(&self, script: Script) -> Result<(), Failure> {
        let printed = self.run(script).await?;
        self.until_healthy(Report::parse(&printed).one("since").and_then(|it| it.parse().ok())).await
    }

    /// The releases between which a server is going, if it cannot go back.
    fn stuck_on(&self) -> Option<(clusterplan_engine::version::Version, clusterplan_engine::version::Version)> {
        let installed = self.findings.machine.installation_of(&self.step.desired.cluster.name);
        let versions = installed.and_then(|it| it.applied_version).zip(self.declared().ok().map(|node| node.version));
        // The new release may already have changed etcd's data.
        versions.filter(|(old, new)| self.node.role == Role::Server && new.minors_after(*old) > 0)
    }

    /// Tries to bring the node back as it was, and adds to the failure how that went.
    async fn take_back(&self, failure: Failure) -> Failure {
        let stuck_on = self.stuck_on();
        let script = self.script().set("may_downgrade", stuck_on.is_none().to_string());
        let attempt = async {
            if self.run(script.then(r#"guard; take_back; [ -z "$changed" ] || stop_service; [ ! -e "$rolled_back" ] || changed=yes; echo "$changed""#)).await?.trim().is_empty() {
                return Ok(false);
            }
            self.note("it does not come up, so its former configuration is put back");
            self.come_up(self.script().then("guard; start_service")).await?;
            self.cluster.kubernetes.uncordon(&self.node.kube_name).await.map(|()| true)
        };
        let way_back = stuck_on.map(|(old, _)| {
            format!(
                ". A server is never taken back across a minor version: to return, set `version` to {old} and \
                 `clusterplan snapshot restore` its pre-change snapshot"
            )
        });
        let outcome = match attempt.await {
            Ok(true) => "it runs with its former configuration again".into(),
            Ok(false) => "mend the cause, and apply again".into(),
            Err::<_, Failure>(second) => format!("putting back its former configuration failed too: {second}"),
        };
        Failure { cause: format!("{failure}; {outcome}{}", way_back.unwrap_or_default()), ..failure }
    }

    /// An agent remembers the other servers only while its `server` stays the same, so that is
    /// changed only if its server has left, and only just before a start.
    async fn with_join_target(&self, script: Script) -> Script {
        let peer = self.healthy_peer().await.ok().flatten();
        let servers = self.cluster.control_plane.servers();
        script.set("join", peer.map(|(_, url)| join_file(Some(&url), std::iter::empty())).unwrap_or_default()).set(
            "servers",
            servers.iter().filter_map(|server| Some(url_at(server.address?) + "\n")).collect::<String>(),
        )
    }

    /// Only what the kubelet says after `since`, by the host's clock, counts.
    pub(super) async fn until_healthy(&self, since: Option<jiff::Timestamp>) -> Result<(), Failure> {
        let outcome = tokio::select! {
            outcome = self.until_ready(since) => outcome,
            failure = self.crash_loop() => Err(failure),
        };
        match outcome {
            Err(mut failure) if !self.step.interrupt.is_cancelled() => {
                let journal = self
                    .script()
                    .set("since", since.map_or("-10min".into(), |it| format!("@{}", it.as_second())))
                    .then(r#"quote_journal "$since""#);
                failure.remote_log = self.run(journal).await.ok();
                Err(failure)
            }
            outcome => outcome,
        }
    }

    /// Ends only if the service keeps exiting after it has told systemd that it is ready.
    async fn crash_loop(&self) -> Failure {
        let mut first = None;
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(10)).await;
            let printed = self.run(self.script().then(r#"systemctl show "$service" -p NRestarts --value"#)).await;
            let restarts = printed.ok().and_then(|text| text.trim().parse::<u32>().ok());
            if restarts.is_some_and(|now| now >= *first.get_or_insert(now) + 3) {
                return Failure::new("K3s keeps exiting");
            }
        }
    }

    async fn until_ready(&self, since: Option<jiff::Timestamp>) -> Result<(), Failure> {
        let (cluster, name) = (self.cluster, &self.node.kube_name);
        if self.node.role == Role::Server {
            cluster.inspect(&self.target.host, Arc::clone(&self.link), self.declared().ok()).await?;
            cluster.enlist(&self.target.host)?;
            let has_vote = || async {
                let (members, _) = cluster.control_plane.members().await?;
                Ok(members.iter().any(|it| it.node.as_ref() == Some(name) && it.healthy && it.voter).then_some(()))
            };
            wait::until(self.step, "etcd to count the server as a healthy voter", has_vote).await?;
        }
        let comeback = Comeback::since(since);
        let is_ready = || async { Ok(comeback.is_complete(&cluster.kubernetes_now, name).await?.then_some(())) };
        wait::until(self.step, "the Node to be Ready", is_ready).await
    }
}
