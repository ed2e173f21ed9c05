//! Applies a stack's objects. Its record lists them first, so that none is ever lost track of.

use std::collections::BTreeMap;
use std::sync::Mutex;

use clusterplan_engine::observed::Inventory;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::stacks::{Object, ObjectId, StackKind};
use futures::StreamExt;

use super::observe::explain;
use super::{Work, fields};
use crate::kubernetes::objects::{Objects, WIDTH};
use crate::util::wait;

enum WriteError {
    /// Such as a kind that is not served yet, or a webhook that is starting.
    Transient(Failure),
    Permanent(Failure),
}

/// What pods and webhooks need goes before them.
fn wave(id: &ObjectId) -> u8 {
    match id.kind.as_str() {
        "ServiceAccount" | "Secret" | "ConfigMap" | "PriorityClass" | "StorageClass" | "LimitRange"
        | "ResourceQuota" | "Service" => 0,
        _ if id.group == "rbac.authorization.k8s.io" => 0,
        _ if id.group == "admissionregistration.k8s.io" => 2,
        _ => 1,
    }
}

impl Work<'_> {
    pub async fn define(&self, chosen: &BTreeMap<ObjectId, bool>) -> Result<(), Failure> {
        self.write(chosen).await?;
        self.until_all_ready(self.stack.objects.iter().filter(|object| chosen.contains_key(&object.id)).collect()).await
    }

    pub async fn apply(&self, chosen: &BTreeMap<ObjectId, bool>) -> Result<(), Failure> {
        match self.stack.kind {
            StackKind::Stack => self.write(chosen).await?,
            StackKind::Chart => self.start_release(chosen).await?,
        }
        if self.stack.waits { Ok(()) } else { self.settle().await }
    }

    pub async fn settle(&self) -> Result<(), Failure> {
        let former = self.kubernetes.inventory(self.name).await?;
        self.kubernetes.write_inventory(self.name, &Inventory { is_settled: true, ..former.unwrap_or_default() }).await
    }

    pub async fn write(&self, chosen: &BTreeMap<ObjectId, bool>) -> Result<(), Failure> {
        let former = self.kubernetes.inventory(self.name).await?;
        self.kubernetes.write_inventory(self.name, &Inventory::opened(former.as_ref(), self.stack)).await?;

        let mut left: Vec<&Object> =
            self.stack.objects.iter().filter(|object| chosen.contains_key(&object.id)).collect();
        left.sort_by_key(|object| wave(&object.id));
        let left = Mutex::new(left);
        let round = || async {
            let (objects, mut setback) = (self.kubernetes.objects(), None);
            let all = std::mem::take(&mut *crate::util::lock(&left));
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
                            setback.get_or_insert(failure);
                        }
                    }
                }
            }
            setback.map_or(Ok(Some(Ok(()))), Err)
        };
        wait::within(self.stack.timeout, self.step, "the objects to be accepted", round).await?
    }

    async fn write_one(&self, objects: &Objects, object: &Object, is_new: bool) -> Result<(), WriteError> {
        let resource = objects.resource(object.api_version(), &object.id.kind).await.map_err(WriteError::Transient)?;
        let unserved = || Failure::new(format!("{} has no kind {}", object.api_version(), object.id.kind));
        let resource = resource.ok_or_else(|| WriteError::Transient(unserved()))?;
        // The plan may have had to guess.
        let mut object = object.clone();
        object.place(resource.is_namespaced, &self.stack.namespace);

        let (id, mut body) = (&object.id, fields::marked(&object, self.name));
        if !is_new && !self.stack.forces {
            let live = objects.get(&resource.path_of(id, &[])).await.map_err(WriteError::Transient)?;
            live.inspect(|live| drop(fields::yield_to_controllers(&mut body, live)));
        }
        objects.apply(&resource, id, &body, false).await.map(drop).map_err(|error| match error {
            kube::Error::Api(status) => {
                let failure = Failure::new(format!("{id} {}", explain(&status, id)));
                let awaits = ["failed calling webhook", "not found", "being terminated"]
                    .iter()
                    .any(|sign| status.message.contains(sign));
                if awaits || matches!(status.code, 404 | 409 | 429) {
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
