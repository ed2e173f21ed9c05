//! Applies a stack's objects. Its record lists each before it exists, so that none is ever lost track of.

use std::collections::BTreeMap;
use std::sync::Mutex;

use clusterplan_engine::observed::Inventory;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::stacks::{Object, ObjectId};
use futures::StreamExt;
use tokio::sync::OnceCell;

use super::refusal::{awaits_webhook, explain};
use super::{Work, conflicts, fields};
use crate::kubernetes::objects::{Objects, WIDTH};
use crate::util::wait;

enum WriteError {
    /// Such as a kind that is not served yet, or a webhook that is starting.
    Transient(Failure),
    Permanent(Failure),
}

/// Whether a step must write the stack's record even if that lists all its objects already.
#[derive(Clone, Copy, PartialEq)]
enum Recording {
    Required,
    MayFollow,
}

/// What pods and webhooks need goes before them.
fn wave(id: &ObjectId) -> u8 {
    match id.kind.as_str() {
        "ServiceAccount" | "Secret" | "ConfigMap" | "PriorityClass" | "StorageClass" | "LimitRange"
        | "ResourceQuota" | "Service" => 0,
        _ if id.group == "rbac.authorization.k8s.io" => 0,
        _ if id.configures_admission() => 2,
        _ => 1,
    }
}

impl Work<'_> {
    pub async fn define(&self, chosen: &BTreeMap<ObjectId, bool>) -> Result<(), Failure> {
        // The step that follows writes the record too, and may be what mends a webhook that refuses it.
        self.write_objects(chosen, Recording::MayFollow).await?;
        self.until_all_ready(self.stack.objects.iter().filter(|object| chosen.contains_key(&object.id)).collect()).await
    }

    pub async fn apply(&self, chosen: &BTreeMap<ObjectId, bool>) -> Result<(), Failure> {
        match self.has_controller() {
            true => self.start_release(chosen).await?,
            false => self.write(chosen).await?,
        }
        if self.stack.waits { Ok(()) } else { self.settle().await }
    }

    pub async fn settle(&self) -> Result<(), Failure> {
        let former = self.kubernetes.inventory(self.name).await?;
        self.kubernetes.write_inventory(self.name, &Inventory { is_settled: true, ..former.unwrap_or_default() }).await
    }

    pub async fn write(&self, chosen: &BTreeMap<ObjectId, bool>) -> Result<(), Failure> {
        self.write_objects(chosen, Recording::Required).await
    }

    async fn write_objects(&self, chosen: &BTreeMap<ObjectId, bool>, recording: Recording) -> Result<(), Failure> {
        let former = self.kubernetes.inventory(self.name).await?;
        let (opened, recorded) = (Inventory::opened(former.as_ref(), self.stack), OnceCell::new());

        let left: Vec<&Object> = self.stack.objects.iter().filter(|object| chosen.contains_key(&object.id)).collect();
        let left = Mutex::new(left);
        let round = || async {
            let record = || self.kubernetes.write_inventory(self.name, &opened);
            // A dead webhook may guard the record too, and what is on record already may be what mends it.
            let mut obstacle = match recorded.get_or_try_init(record).await {
                Ok(()) => None,
                Err(failure) if awaits_webhook(&failure.cause) => Some(failure),
                Err(failure) => return Ok(Some(Err(failure))),
            };
            let is_recorded = |object: &mut &Object| {
                obstacle.is_none() || former.as_ref().is_some_and(|former| former.objects.contains(&object.id))
            };
            let mut all: Vec<_> = crate::util::lock(&left).extract_if(.., is_recorded).collect();
            all.sort_by_key(|object| wave(&object.id));
            let objects = self.kubernetes.objects();
            for wave in all.chunk_by(|a, b| wave(&a.id) == wave(&b.id)) {
                let writes: Vec<_> =
                    wave.iter().map(|object| self.write_one(&objects, object, chosen[&object.id])).collect();
                for (outcome, object) in
                    futures::stream::iter(writes).buffered(WIDTH).collect::<Vec<_>>().await.into_iter().zip(wave)
                {
                    match outcome {
                        Ok(()) => {}
                        Err(WriteError::Permanent(failure)) => return Ok(Some(Err(failure))),
                        Err(WriteError::Transient(failure)) => {
                            crate::util::lock(&left).push(object);
                            obstacle.get_or_insert(failure);
                        }
                    }
                }
            }
            let is_done = recording == Recording::MayFollow && crate::util::lock(&left).is_empty();
            obstacle.filter(|_| !is_done).map_or(Ok(Some(Ok(()))), Err)
        };
        wait::within(self.stack.timeout, self.step, "the objects to be accepted", round).await?
    }

    async fn write_one(&self, objects: &Objects, object: &Object, is_new: bool) -> Result<(), WriteError> {
        let resource = objects.resource(object.api_version(), &object.id.kind).await.map_err(WriteError::Transient)?;
        let unserved = || Failure::new(format!("{} has no kind {}", object.api_version(), object.id.kind));
        let resource = resource.ok_or_else(|| WriteError::Transient(unserved()))?;
        // The plan may have had to guess whether its kind is namespaced.
        let mut object = object.clone();
        object.place(resource.is_namespaced, &self.stack.namespace);

        let (id, mut body) = (&object.id, fields::marked(&object, self.name));
        let live =
            if is_new { None } else { objects.get(&resource.path_of(id, &[])).await.map_err(WriteError::Transient)? };
        if let Some(live) = &live {
            fields::follow_spelling(&mut body, live);
            if !self.stack.forces {
                fields::yield_to_controllers(&mut body, live);
            }
        }
        conflicts::apply(objects, &resource, id, &body, live.as_ref()).await.map_err(|error| match error {
            kube::Error::Api(status) => {
                let failure = Failure::new(format!("{id} {}", explain(&status, id)));
                let awaits = ["not found", "being terminated"].iter().any(|sign| status.message.contains(sign));
                if awaits || awaits_webhook(&status.message) || matches!(status.code, 404 | 409 | 429) {
                    WriteError::Transient(failure)
                } else {
                    WriteError::Permanent(failure)
                }
            }
            other => {
                WriteError::Permanent(Failure::new(format!("cannot apply {id}: {}", crate::util::explain(&other))))
            }
        })
    }
}
