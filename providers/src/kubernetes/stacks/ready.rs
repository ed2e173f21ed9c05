//! When an object is ready.

use std::sync::Mutex;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::stacks::Object;
use clusterplan_engine::types::words;
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::Work;
use crate::kubernetes::objects::{Objects, WIDTH};
use crate::util::wait;

#[derive(Debug, PartialEq)]
pub enum Readiness {
    Ready,
    Pending(String),
    Failed(String),
}

pub fn readiness(kind: &str, live: &Value) -> Readiness {
    let (spec, status) = (&live["spec"], &live["status"]);
    let condition =
        |name: &str| status["conditions"].as_array().into_iter().flatten().find(|condition| condition["type"] == name);
    let holds = |name| condition(name).is_some_and(|condition| condition["status"] == "True");
    let reason = |name| condition(name).and_then(|condition| condition["reason"].as_str()).unwrap_or(name).to_owned();
    let number = |name: &str| status[name].as_i64().unwrap_or(0);
    let all_are = |wanted: i64, fields: &[&str]| match fields.iter().all(|field| number(field) == wanted) {
        true => Readiness::Ready,
        false => Readiness::Pending(format!(
            "{} of {wanted} are up to date and ready",
            number(fields[0]).min(number(fields[1]))
        )),
    };
    let once =
        |name: &'static str| if holds(name) { Readiness::Ready } else { Readiness::Pending(format!("not {name}")) };

    let is_workload = ["Deployment", "StatefulSet", "DaemonSet"].contains(&kind);
    let is_tracked = is_workload || status["observedGeneration"].is_i64();
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let updates_by_hand = spec["updateStrategy"]["type"] == "OnDelete"
        || spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64() > Some(0);
    match kind {
        _ if is_tracked && status["observedGeneration"].as_i64() < live["metadata"]["generation"].as_i64() => {
            Readiness::Pending("its controller has not seen it".into())
        }
        "Deployment" if reason("Progressing") == "ProgressDeadlineExceeded" => {
            Readiness::Failed("its rollout has stalled".into())
        }
        "Deployment" => all_are(replicas, &["availableReplicas", "updatedReplicas", "replicas"]),
        "StatefulSet" => {
            all_are(replicas, &["readyReplicas", if updates_by_hand { "replicas" } else { "updatedReplicas" }])
        }
        "DaemonSet" => {
            let current = if updates_by_hand { "numberReady" } else { "updatedNumberScheduled" };
            all_are(number("desiredNumberScheduled"), &["numberAvailable", current])
        }
        "Job" if holds("Failed") => Readiness::Failed(reason("Failed")),
        "Job" if spec["suspend"] != true => once("Complete"),
        "Pod" if status["phase"] == "Failed" => Readiness::Failed("it has failed".into()),
        "Pod" if status["phase"] == "Succeeded" => Readiness::Ready,
        "Pod" => once("Ready"),
        "CustomResourceDefinition" => once("Established"),
        "APIService" => once("Available"),
        _ if condition("Ready").is_some() => once("Ready"),
        _ => Readiness::Ready,
    }
}

impl Work<'_> {
    pub async fn until_ready(&self) -> Result<(), Failure> {
        match &self.stack.chart {
            Some(_) if self.has_controller() => self.until_released().await?,
            Some(chart) => self.release(chart).await?,
            None => {
                let has_state =
                    |object: &&Object| !["ConfigMap", "Secret", "ServiceAccount"].contains(&object.id.kind.as_str());
                self.until_all_ready(self.stack.objects.iter().filter(has_state).collect()).await?;
            }
        }
        self.settle().await
    }

    pub async fn until_all_ready(&self, all: Vec<&Object>) -> Result<(), Failure> {
        let (objects, left) = (self.kubernetes.objects(), Mutex::new(all));
        let round = || async {
            let asked = crate::util::lock(&left).clone();
            let looks: Vec<_> = asked.iter().map(|object| self.look_at(&objects, object)).collect();
            let found: Vec<_> = futures::stream::iter(looks).buffered(WIDTH).try_collect().await?;
            let (mut reasons, mut left) = (Vec::new(), crate::util::lock(&left));
            left.clear();
            for (object, readiness) in asked.into_iter().zip(found) {
                match readiness {
                    Readiness::Ready => {}
                    Readiness::Failed(why) => {
                        return Ok(Some(Err(Failure::new(format!("{} has failed: {why}", object.id)))));
                    }
                    Readiness::Pending(why) => {
                        reasons.push(format!("{}: {why}", object.id));
                        left.push(object);
                    }
                }
            }
            if left.is_empty() { Ok(Some(Ok(()))) } else { Err(Failure::new(words::list(reasons, 3))) }
        };
        wait::within(self.stack.timeout, self.step, "the objects to be ready", round).await?
    }

    async fn look_at(&self, objects: &Objects, object: &Object) -> Result<Readiness, Failure> {
        let Some(resource) = objects.resource(object.api_version(), &object.id.kind).await? else {
            return Ok(Readiness::Failed("its kind is gone".into()));
        };
        let live = objects.get(&resource.path_of(&object.id, &[])).await?;
        // A Job may delete itself once it is done.
        let absent =
            if object.id.is("batch", "Job") { Readiness::Ready } else { Readiness::Failed("it is gone".into()) };
        Ok(live.map_or(absent, |live| readiness(&object.id.kind, &live)))
    }
}
