//! Deletes what has left a stack.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::StackName;
use clusterplan_engine::types::stacks::ObjectId;
use clusterplan_engine::types::words;
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use crate::kubernetes::Kubernetes;
use crate::kubernetes::objects::{Objects, WIDTH};
use crate::util::wait;

/// The order of deletions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wave {
    /// A webhook that is dead, or whose pods go, refuses the deletion of all that it guards.
    Admission,
    /// Their finalizers need their operator.
    Custom,
    Ordinary,
    /// They hold the others.
    Definitions,
}

fn wave(id: &ObjectId) -> Wave {
    match id.group.as_str() {
        _ if id.configures_admission() => Wave::Admission,
        _ if id.is_definition() => Wave::Definitions,
        group if group.contains('.') && !group.ends_with(".k8s.io") => Wave::Custom,
        _ => Wave::Ordinary,
    }
}

pub async fn delete(
    kubernetes: &Kubernetes,
    doomed: &BTreeMap<ObjectId, String>,
    limit: Duration,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let objects = kubernetes.objects();
    for present in doomed.keys().map(wave).collect::<BTreeSet<_>>() {
        let round = || async {
            let members = doomed.iter().filter(|(id, _)| wave(id) == present);
            let deletions: Vec<_> = members.map(|(id, uid)| delete_and_check(&objects, id, uid)).collect();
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

/// Deletes the object. If it is still there, names it and what holds it.
async fn delete_and_check(objects: &Objects, id: &ObjectId, uid: &str) -> Result<Option<String>, Failure> {
    let Some(resource) = objects.resource_of(id).await? else { return Ok(None) };
    objects.delete(&resource, id, uid).await?;
    let live = objects.get(&resource.path_of(id, &[])).await?.filter(|live| live["metadata"]["uid"] == uid);
    Ok(live.map(|live| match holds(id, &live).join("; ") {
        holds if holds.is_empty() => id.to_string(),
        holds => format!("{id}: {}", words::printable(&holds)),
    }))
}

/// A Namespace's conditions are all about its deletion, and those that are true hinder it.
fn holds(id: &ObjectId, live: &Value) -> Vec<String> {
    let conditions = live["status"]["conditions"].as_array().filter(|_| id.is("", "Namespace")).into_iter().flatten();
    let hindrances = conditions.filter(|condition| condition["status"] == "True");
    let finalizers = live["metadata"]["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str);
    hindrances
        .filter_map(|condition| Some(condition["message"].as_str()?.to_owned()))
        .chain(finalizers.map(|finalizer| format!("it has the finalizer {finalizer}")))
        .collect()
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
