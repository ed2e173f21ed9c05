//! Deletes what has left a stack.

use std::collections::BTreeMap;
use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::StackName;
use clusterplan_engine::types::stacks::ObjectId;
use clusterplan_engine::types::words;
use futures::{StreamExt, TryStreamExt};

use crate::kubernetes::Kubernetes;
use crate::kubernetes::objects::{Objects, WIDTH};
use crate::util::wait;

/// A custom object's finalizer needs its operator, so that goes later, and what holds them both goes last.
fn wave(id: &ObjectId) -> u8 {
    match id.group.as_str() {
        _ if id.is_definition() => 2,
        group if group.contains('.') && !group.ends_with(".k8s.io") => 0,
        _ => 1,
    }
}

pub async fn delete(
    kubernetes: &Kubernetes,
    doomed: &BTreeMap<ObjectId, String>,
    limit: Duration,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let objects = kubernetes.objects();
    for number in 0..=2 {
        let round = || async {
            let members = doomed.iter().filter(|(id, _)| wave(id) == number);
            let deletions: Vec<_> = members.map(|(id, uid)| lingers(&objects, id, uid)).collect();
            let left: Vec<_> = futures::stream::iter(deletions).buffered(WIDTH).try_collect().await?;
            match words::list(left.into_iter().flatten(), 3) {
                left if left.is_empty() => Ok(Some(())),
                left => Err(Failure::new(left)),
            }
        };
        wait::within(limit, step, "objects to go", round).await?;
    }
    Ok(())
}

/// Deletes the object, and names it if it is still there.
async fn lingers<'a>(objects: &Objects, id: &'a ObjectId, uid: &str) -> Result<Option<&'a ObjectId>, Failure> {
    let Some(resource) = objects.resource_of(id).await? else { return Ok(None) };
    objects.delete(&resource, id, uid).await?;
    Ok(objects.get(&resource.path_of(id, &[])).await?.filter(|live| live["metadata"]["uid"] == uid).map(|_| id))
}

pub async fn forget<'a>(
    kubernetes: &Kubernetes,
    name: &StackName,
    gone: impl Iterator<Item = &'a ObjectId>,
    ends: bool,
) -> Result<(), Failure> {
    let gone: Vec<_> = gone.collect();
    match kubernetes.inventory(name).await? {
        Some(_) if ends => kubernetes.delete_inventory(name).await,
        Some(mut inventory) => {
            gone.into_iter().for_each(|id| _ = inventory.objects.remove(id));
            kubernetes.write_inventory(name, &inventory).await
        }
        None => Ok(()),
    }
}
