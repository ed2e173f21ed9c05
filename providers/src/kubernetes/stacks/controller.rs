//! Following K3s's Helm controller. It tells nothing on the HelmChart, so its Job and Helm's records are watched.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::stacks::{Object, ObjectId};
use http::Method;
use serde_json::Value;
use tokio::time::Instant;

use super::ready::{Readiness, readiness};
use super::release::Revision;
use super::{Work, fields};
use crate::kubernetes::charts::SYSTEM;
use crate::kubernetes::objects::{Objects, Resource};
use crate::util::wait;

/// The controller replaces the Job at once, if the change is one that it cares about.
const REPLACEMENT_TIME: Duration = Duration::from_secs(3);
/// The first failures may be a repository's hiccup.
const MAX_ATTEMPTS: u64 = 3;

fn jobs() -> Resource {
    Resource::known("batch/v1", "jobs", true)
}

fn charts() -> Resource {
    Resource::known("helm.cattle.io/v1", "helmcharts", true)
}

fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

/// From helm-controller 0.16.23 and 0.17.4 on, a Job is suspended before it begins, and again before it is replaced.
fn state_of(job: &Value) -> Readiness {
    match job["spec"]["suspend"] == true || !job["metadata"]["deletionTimestamp"].is_null() {
        true => Readiness::Pending("it is suspended".into()),
        false => readiness("Job", job),
    }
}

impl Work<'_> {
    fn job_id(&self) -> ObjectId {
        ObjectId {
            group: "batch".into(),
            kind: "Job".into(),
            namespace: Some(SYSTEM.into()),
            name: format!("helm-install-{}", self.name),
        }
    }

    async fn chart(&self, objects: &Objects) -> Result<Option<Value>, Failure> {
        objects.get(&charts().path(Some(SYSTEM), &[self.name.as_str()], &[])).await
    }

    /// The latest first.
    async fn revisions(&self, objects: &Objects) -> Result<Vec<Revision>, Failure> {
        let Some(chart) = self.chart(objects).await? else { return Ok(Vec::new()) };
        let namespace = chart["spec"]["targetNamespace"].as_str().unwrap_or(SYSTEM);
        Revision::all(objects, self.name, namespace).await
    }

    /// Returns once no Job is left from before the change.
    pub async fn start_release(&self, chosen: &BTreeMap<ObjectId, bool>) -> Result<(), Failure> {
        let (objects, id) = (self.kubernetes.objects(), self.job_id());
        let former = objects.get(&jobs().path_of(&id, &[])).await?;
        let failed: Vec<_> = self.revisions(&objects).await?.into_iter().take_while(Revision::has_failed).collect();
        let was_failing = !failed.is_empty() || self.attempts(&objects, former.as_ref()).await?.is_some();
        self.write(chosen).await?;
        // Under `abort`, no Job touches a release whose last revision failed. Without that record, the one before it counts.
        for revision in &failed {
            revision.forget(&objects).await?;
        }

        let Some(former) = former else { return Ok(()) };
        // Helm is not cut short: a run that is still going may be the one for this very change.
        let is_running = matches!(state_of(&former), Readiness::Pending(_)) && !was_failing;
        let began = Instant::now();
        let is_gone = || async {
            let is_same = objects.get(&jobs().path_of(&id, &[])).await?.is_some_and(|job| uid(&job) == uid(&former));
            match (is_same, began.elapsed() > REPLACEMENT_TIME) {
                (true, false) => Ok(None),
                (true, true) if !is_running => objects.delete(&jobs(), &id, uid(&former)).await.map(|()| None),
                _ => Ok(Some(())),
            }
        };
        wait::within(self.stack.timeout, self.step, "the Helm controller", is_gone).await
    }

    /// How often the Job's pod has failed, and the log of its earliest known failure. Absent if it has not.
    async fn attempts(&self, objects: &Objects, job: Option<&Value>) -> Result<Option<(u64, Option<String>)>, Failure> {
        let (Some(job), pods) = (job, Resource::known("v1", "pods", true)) else { return Ok(None) };
        for pod in objects.list(&pods, Some(SYSTEM), &format!("controller-uid={}", uid(job))).await? {
            let container = &pod["status"]["containerStatuses"][0];
            let has_failed =
                |state: &str| container[state]["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0);
            if has_failed("state") || has_failed("lastState") {
                let query = [("tailLines", "25"), ("previous", if has_failed("lastState") { "true" } else { "false" })];
                let path =
                    pods.path(Some(SYSTEM), &[pod["metadata"]["name"].as_str().unwrap_or_default(), "log"], &query);
                let count = container["restartCount"].as_u64().unwrap_or(0)
                    + u64::from(container["state"]["running"].is_null());
                return Ok(Some((count, objects.text(Method::GET, &path, None).await.ok())));
            }
        }
        Ok(None)
    }

    pub async fn until_released(&self) -> Result<(), Failure> {
        let objects = self.kubernetes.objects();
        let own = self.stack.objects.iter().find(|object| object.id.kind == "HelmChart");
        // Values for a packaged chart wait for nothing until K3s has put that chart there.
        if own.is_none() && self.chart(&objects).await?.is_none() {
            return Ok(());
        }
        // Helm's own error is in its record or, if it got no further, in the log of the first attempt.
        let first_log = Mutex::new(None);
        let outcome = || async {
            let job = objects.get(&jobs().path_of(&self.job_id(), &[])).await?;
            let Some(job) = job else { return Ok(None) };
            let attempts = self.attempts(&objects, Some(&job)).await?;
            let latest = self.revisions(&objects).await?.into_iter().next();
            let failed = latest.as_ref().filter(|latest| latest.has_failed());
            let (count, log) = attempts.unwrap_or_default();
            let log = log.filter(|log| !log.is_empty() && !log.starts_with("unable to retrieve"));
            {
                let mut first = crate::util::lock(&first_log);
                *first = failed.and_then(Revision::description).or(first.take()).or(log);
            }
            match state_of(&job) {
                // The revisions that had failed before this change are gone.
                _ if failed.is_some() => Ok(Some(false)),
                Readiness::Ready if latest.is_some_and(|latest| latest.is_deployed_by(&job)) => Ok(Some(true)),
                // The Job has done nothing. The controller makes another, which expects the present revision.
                Readiness::Ready => objects.delete(&jobs(), &self.job_id(), uid(&job)).await.map(|()| None),
                Readiness::Failed(_) => Ok(Some(false)),
                Readiness::Pending(_) => Ok((count >= MAX_ATTEMPTS).then_some(false)),
            }
        };
        let failure = match wait::within(self.stack.timeout, self.step, "Helm's Job", outcome).await {
            Ok(true) => return self.hand_over(&objects, own).await,
            Ok(false) => Failure::new(format!(
                "Helm failed in the Job {SYSTEM}/{}; nothing was uninstalled, and the next apply tries again",
                self.job_id().name
            )),
            Err(failure) => failure,
        };
        Err(Failure { remote_log: crate::util::lock(&first_log).take(), ..failure })
    }

    /// The controller would otherwise run the Job again whenever K3s is upgraded.
    async fn hand_over(&self, objects: &Objects, chart: Option<&Object>) -> Result<(), Failure> {
        let Some(chart) = chart.filter(|_| self.stack.is_bootstrap) else { return Ok(()) };
        let mut body = fields::marked(chart, self.name);
        body["metadata"]["annotations"]["helmcharts.helm.cattle.io/unmanaged"] = "true".into();
        objects
            .apply(&charts(), &chart.id, &body, false)
            .await
            .map(drop)
            .map_err(crate::kubernetes::failure("hand the chart over"))
    }
}
