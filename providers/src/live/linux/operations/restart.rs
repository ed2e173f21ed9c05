//! Starting and restarting a node, and seeing it healthy again.

use clusterplan_engine::observed::Member;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;

use super::leave;
use crate::kubernetes::readiness::KubeletReadiness;
use crate::linux::{Report, Script};
use crate::live::linux::{LinuxDistribution, NodeSession, RestartOptions};
use crate::util::wait;

impl<D: LinuxDistribution> NodeSession<'_, D> {
    pub async fn start(&self) -> Result<(), Failure> {
        self.run_until_healthy(D::start_script(self).await?).await
    }

    /// The user's script may have restarted the node's service, as package upgrades do.
    pub async fn confirm_health(&self) -> Result<(), Failure> {
        self.run_until_healthy(self.script().then("print_start")).await
    }

    /// Hands over the virtual address and etcd's leadership, to save clients a gap. Going down is safe without it.
    pub async fn step_down(&self) {
        self.hand_over_vip().await;
        if self.node.runs_etcd() {
            let is_this = |member: &Member| member.node.as_ref() == Some(&self.node.kube_name);
            drop(leave::hand_over_leadership(self.driver, self.step, is_this).await);
        }
    }

    pub async fn restart(&self, options: RestartOptions) -> Result<(), Failure> {
        self.step_down().await;
        let script = D::restart_script(self, options).await?;
        match self.run_until_healthy(script).await {
            // Nothing moves data back from etcd.
            Err(failure) if !options.onto_etcd && !self.step.interrupt.is_cancelled() => {
                Err(self.rollback(failure).await)
            }
            Err(failure) => Err(failure),
            Ok(()) => self.run(D::script_with_files(self)?.then("guard; mark_applied")).await.map(drop),
        }
    }

    /// Runs a script that ends in `start_service` or `print_start`, and sees the node healthy after that start.
    pub async fn run_until_healthy(&self, script: Script) -> Result<(), Failure> {
        self.until_healthy(self.run_start_script(script).await?).await
    }

    /// Runs a script that ends in `start_service` or `print_start`, and returns the time that it printed.
    pub async fn run_start_script(&self, script: Script) -> Result<Option<jiff::Timestamp>, Failure> {
        Ok(Report::parse(&self.run(script).await?).one("since").and_then(|time| time.parse().ok()))
    }

    /// Tries to bring the node back as it was, and adds to the failure how that went.
    async fn rollback(&self, failure: Failure) -> Failure {
        let script = D::script_with_files(self);
        let attempt = async {
            if self.run(script?.then(r#"guard; roll_back; [ -z "$changed" ] || stop_service; [ ! -e "$rolled_back" ] || changed=yes; echo "$changed""#)).await?.trim().is_empty() {
                return Ok(false);
            }
            self.note("it does not come up, so its former configuration is put back");
            self.run_until_healthy(self.script().then("guard; start_service")).await?;
            self.driver.context.kubernetes.uncordon(&self.node.kube_name).await.map(|()| true)
        };
        let way_back = self.minor_upgrade_from().map(|old| {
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
        failure.advise(format!("{outcome}{}", way_back.unwrap_or_default()))
    }

    /// Only what the kubelet says after `since`, by the host's clock, counts.
    pub async fn until_healthy(&self, since: Option<jiff::Timestamp>) -> Result<(), Failure> {
        let outcome = tokio::select! {
            outcome = self.until_ready(since) => outcome,
            failure = self.crash_loop() => Err(failure),
        };
        match outcome {
            Err(mut failure) if !self.step.interrupt.is_cancelled() => {
                let journal = self
                    .script()
                    .set("since", since.map_or("-10min".into(), |time| format!("@{}", time.as_second())))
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
                return Failure::new(format!("{} keeps exiting", D::PROGRAM));
            }
        }
    }

    /// Lets the API be reached through a server that has started, and waits for its vote if it is to have one.
    pub async fn until_serving(&self) -> Result<(), Failure> {
        let (driver, name) = (self.driver, &self.node.kube_name);
        if self.node.role == Role::Server {
            self.inspect().await?;
            driver.enlist(&self.target.host)?;
        }
        if self.node.runs_etcd() {
            let has_vote = || async {
                let (members, _) = driver.control_plane.members().await?;
                Ok(members.iter().any(|member| member.is_healthy_voter_of(name)).then_some(()))
            };
            wait::until(self.step, "etcd to count the server as a healthy voter", has_vote).await?;
        }
        Ok(())
    }

    async fn until_ready(&self, since: Option<jiff::Timestamp>) -> Result<(), Failure> {
        let (driver, name) = (self.driver, &self.node.kube_name);
        self.until_serving().await?;
        let readiness = KubeletReadiness::since(since);
        let is_ready =
            || async { Ok(readiness.is_complete(&driver.context.kubernetes_no_retry, name).await?.then_some(())) };
        wait::until(self.step, "the Node to be Ready", is_ready).await
    }
}
