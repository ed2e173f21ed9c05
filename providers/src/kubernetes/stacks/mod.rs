//! Stacks and charts on a real cluster, whichever distribution supplies the client.

mod apply;
mod conflicts;
mod controller;
mod direct;
mod fetch;
mod fields;
mod live_objects;
mod observe;
mod prune;
mod ready;
mod refusal;
pub(super) mod release;
mod rendering;

use std::path::PathBuf;
use std::sync::Arc;

use clusterplan_engine::backend::Step;
use clusterplan_engine::plan::StackStep;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::StackName;
use clusterplan_engine::types::stacks::Stack;

use super::Kubernetes;
use super::gateway::Gateway;
use crate::local::{Folder, Secrets};
use crate::programs::helm::Helm;
use crate::util::wait::{self, LIMIT};

pub(crate) struct Deployer {
    pub kubernetes: Kubernetes,
    pub folder: Folder,
    /// For downloads.
    pub cache: PathBuf,
    pub secrets: Arc<Secrets>,
    pub helm: Helm,
    pub gateway: Gateway,
}

/// One stack, during one operation.
struct Work<'a> {
    deployer: &'a Deployer,
    kubernetes: &'a Kubernetes,
    name: &'a StackName,
    stack: &'a Stack,
    step: &'a Step<'a>,
}

impl Work<'_> {
    /// Whether it is a chart that a controller in the cluster installs.
    fn has_controller(&self) -> bool {
        self.stack.chart.is_some() && !self.stack.objects.iter().any(|object| object.id.is_chart_record())
    }
}

impl Deployer {
    pub async fn run(&self, name: &StackName, task: &StackStep, step: &Step<'_>) -> Result<(), Failure> {
        let stack = step.desired.stacks.get(name).ok_or_else(|| Failure::new("the stack is not in the cluster file"));
        let work = stack.map(|stack| Work { deployer: self, kubernetes: &self.kubernetes, name, stack, step });
        match task {
            StackStep::Define(objects) => work?.define(objects).await,
            StackStep::Replace(doomed) => {
                let work = work?;
                // A chart that cannot be fetched must not cost the release that it was to replace.
                if let Some(chart) = work.stack.chart.as_ref().filter(|_| !work.has_controller()) {
                    self.helm.prepare(chart).await?;
                }
                // So that a run which ends here is taken up, and does not read as drift.
                work.write(&Default::default()).await?;
                self.uninstall(name, doomed, work.stack.timeout).await?;
                prune::delete(&self.kubernetes, doomed, work.stack.timeout, step).await
            }
            StackStep::Apply(objects) => work?.apply(objects).await,
            StackStep::Await => work?.until_ready().await,
            StackStep::Prune { doomed, forgotten, ends, .. } => {
                let limit = work.map_or(LIMIT, |work| work.stack.timeout);
                self.uninstall(name, doomed, limit).await?;
                prune::delete(&self.kubernetes, doomed, limit, step).await?;
                // The API server may go on calling a webhook for a moment after it is deleted.
                let forget = || async {
                    match prune::forget(&self.kubernetes, name, doomed.keys().chain(forgotten), *ends).await {
                        Err(failure) if refusal::awaits_webhook(&failure.cause) => Err(failure),
                        outcome => Ok(Some(outcome)),
                    }
                };
                wait::within(limit, step, "the stack's record to be accepted", forget).await?
            }
        }
    }
}
