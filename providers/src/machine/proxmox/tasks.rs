//! Waiting for Proxmox's tasks. They go on after whoever began them has been killed.

use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::words::printable;
use futures::future::try_join_all;
use http::Method;
use serde::Deserialize;
use tokio::time::Instant;

use super::api::{Api, ApiError, Params, params};
use crate::util::wait::API_PATIENCE;

/// Long enough to download an image.
const TIME_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
pub struct Task {
    #[serde(rename = "type")]
    pub kind: String,
    /// Its subject, such as a VM's number or a file's name.
    #[serde(default)]
    pub id: String,
    /// Present once it has ended.
    exitstatus: Option<String>,
}

/// The API, with the operation that waits for it, if one can be told and interrupted.
#[derive(Clone, Copy)]
pub struct Tasks<'a> {
    pub api: &'a Api,
    pub step: Option<&'a Step<'a>>,
}

impl Tasks<'_> {
    /// Comes between two looks at what has been awaited since `began`.
    pub async fn pause(self, began: Instant, what: &str) -> Result<(), Failure> {
        if self.step.is_some_and(|step| step.interrupt.is_cancelled()) {
            return Err(ErrorCode::Interrupted.because(format!("interrupted while waiting for {what}")));
        }
        if began.elapsed() > TIME_LIMIT {
            return Err(ErrorCode::TimedOut.because(format!("timed out after an hour waiting for {what}")));
        }
        if let Some(step) = self.step.filter(|_| began.elapsed() > Duration::from_secs(1)) {
            (step.note)(format!("waiting for {what}"));
        }
        tokio::time::sleep((began.elapsed() / 4).clamp(Duration::from_millis(25), Duration::from_secs(2))).await;
        Ok(())
    }

    /// Begins a task, and waits until it has succeeded.
    pub async fn run(self, method: Method, path: &str, params: &Params) -> Result<(), ApiError> {
        self.finish(&self.api.call::<String>(method, path, params).await?).await
    }

    pub async fn finish(self, upid: &str) -> Result<(), ApiError> {
        // The id names the node that runs the task, which need not be the one that was addressed.
        let field = |index| upid.split(':').nth(index).unwrap_or_default();
        let (path, what) = (format!("nodes/{}/tasks/{upid}/status", field(1)), printable(field(5)));
        let (began, mut answered) = (Instant::now(), Instant::now());
        loop {
            match self.api.get::<Task>(&path, &Params::new()).await.map(|task| task.exitstatus) {
                Ok(Some(status)) if status == "OK" || status.starts_with("WARNINGS:") => return Ok(()),
                Ok(Some(status)) => return Err(ApiError::TaskFailed(printable(&status))),
                Ok(None) => answered = Instant::now(),
                Err(error) if answered.elapsed() > API_PATIENCE => return Err(error),
                Err(_) => {}
            }
            self.pause(began, &format!("Proxmox's task {what}")).await.map_err(ApiError::Other)?;
        }
    }

    /// Waits until none of these nodes runs a task that `matters`.
    pub async fn settle(self, nodes: &[String], matters: impl Fn(&Task) -> bool) -> Result<(), Failure> {
        let (began, active) = (Instant::now(), params([("source", "active"), ("limit", "1000")]));
        loop {
            let paths: Vec<_> = nodes.iter().map(|node| format!("nodes/{node}/tasks")).collect();
            let lists = try_join_all(paths.iter().map(|path| self.api.get::<Vec<Task>>(path, &active))).await?;
            let Some(task) = lists.into_iter().flatten().find(|task| matters(task)) else { return Ok(()) };
            self.pause(began, &printable(&format!("an earlier task of Proxmox's, {} {}", task.kind, task.id))).await?;
        }
    }
}
