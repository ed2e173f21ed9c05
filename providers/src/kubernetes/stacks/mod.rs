//! Stacks and charts on a real cluster, whichever distribution supplies the client.

mod apply;
mod fetch;
mod fields;
mod helm;
mod observe;
mod prune;
mod ready;
mod refusal;
mod release;

use std::path::PathBuf;

use clusterplan_engine::backend::Step;
use clusterplan_engine::plan::StackStep;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::StackName;
use clusterplan_engine::types::stacks::Stack;

use super::Kubernetes;
use crate::local::Folder;
use crate::util::wait::{self, LIMIT};

pub(crate) struct Deployer {
    pub kubernetes: Kubernetes,
    pub folder: Folder,
    /// For downloads.
    pub cache: PathBuf,
}

/// One stack, during one operation.
struct Work<'a> {
    kubernetes: &'a Kubernetes,
    name: &'a StackName,
    stack: &'a Stack,
    step: &'a Step<'a>,
}

impl Deployer {
    pub async fn run(&self, name: &StackName, task: &StackStep, step: &Step<'_>) -> Result<(), Failure> {
        let stack = step.desired.stacks.get(name).ok_or_else(|| Failure::new("the stack is not in the cluster file"));
        let work = stack.map(|stack| Work { kubernetes: &self.kubernetes, name, stack, step });
        match task {
            StackStep::Define(objects) => work?.define(objects).await,
            StackStep::Apply(objects) => work?.apply(objects).await,
            StackStep::Await => work?.until_ready().await,
            StackStep::Prune { doomed, forgotten, ends, .. } => {
                let limit = work.map_or(LIMIT, |work| work.stack.timeout);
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
