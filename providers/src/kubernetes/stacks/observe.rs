//! Compares the stacks with the cluster: one listing for each kind, and a dry run only where that leaves doubt.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use clusterplan_engine::config::Config;
use clusterplan_engine::observed::{ClusterView, Forecast, Inventory, ObjectState, ObjectStates, Seen};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::StackName;
use clusterplan_engine::types::options::PlanOptions;
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::stacks::{self, LABEL, Object, ObjectId, Stack, Stacks};
use futures::StreamExt;
use futures::future::join_all;
use serde_json::Value;

use super::Deployer;
use super::live_objects::{Listed, LiveObjects};
use crate::kubernetes::objects::{Objects, Resource, WIDTH};

/// Each kind at the version that a manifest names. Absent if the cluster does not serve it.
type Served = HashMap<(String, String), Result<Option<Resource>, Failure>>;

fn kind_of(object: &Object) -> (String, String) {
    (object.api_version().into(), object.id.kind.clone())
}

impl Deployer {
    pub async fn observe(
        &self,
        config: &Config,
        options: &PlanOptions,
        view: Option<&ClusterView>,
    ) -> (Stacks, Seen<ObjectStates>) {
        let mut stacks = config.stacks.clone();
        let is_handed_over = |name: &StackName, stack: &Stack| {
            stack.is_bootstrap && view.and_then(|view| view.stacks.get(name)).is_some_and(Inventory::is_handed_over)
        };
        let is_wanted = |name: &StackName, stack: &Stack| {
            options.selects_stack(name, &config.stacks) && !is_handed_over(name, stack)
        };
        // Of the stacks that are not wanted, only the names of their objects matter.
        stacks
            .iter_mut()
            .filter(|(name, stack)| !is_wanted(name, stack))
            .for_each(|(_, stack)| *stack = stack.with_secrets_unread());
        join_all(stacks.values_mut().map(|stack| self.complete(stack))).await;
        stacks::scope(&mut stacks, |_| None);
        let Some(view) = view else { return (stacks, Seen::Known(ObjectStates::new())) };
        let states = compare(&self.kubernetes.objects(), &mut stacks, view, is_wanted, config.key()).await;
        (stacks, states.map_or_else(|failure| Seen::Unknown { cause: failure.cause }, Seen::Known))
    }
}

async fn compare(
    objects: &Objects,
    stacks: &mut Stacks,
    view: &ClusterView,
    is_wanted: impl Fn(&StackName, &Stack) -> bool,
    key: &FingerprintKey,
) -> Result<ObjectStates, Failure> {
    let kinds: BTreeSet<_> = stacks.values().flat_map(|stack| &stack.objects).map(kind_of).collect();
    let discoveries = kinds.into_iter().map(async |kind| (kind.clone(), objects.resource(&kind.0, &kind.1).await));
    let served: Served = join_all(discoveries).await.into_iter().collect();
    stacks::scope(stacks, |object| Some(served.get(&kind_of(object))?.as_ref().ok()?.as_ref()?.is_namespaced));

    let wanted = stacks.iter().filter(|(name, stack)| is_wanted(name, stack));
    let declared: Vec<_> =
        wanted.flat_map(|(name, stack)| stack.objects.iter().map(move |object| (name, stack, object))).collect();
    let mut resources: Resources<'_> =
        declared.iter().map(|(.., object)| (&object.id, served[&kind_of(object)].clone())).collect();
    let recorded = view.stacks.values().flat_map(|inventory| &inventory.objects);
    for id in recorded.filter(|id| resources.get(id).is_none_or(|found| *found == Ok(None))).collect::<Vec<_>>() {
        resources.insert(id, objects.resource_of(id).await);
    }

    let namespaces = Resource::known("v1", "namespaces", false);
    let (listed, namespaces) = futures::join!(list_ours(objects, &resources), objects.list(&namespaces, None, ""));
    let namespaces = namespaces?;
    let namespaces = namespaces.iter().filter_map(|namespace| namespace["metadata"]["name"].as_str()).collect();
    let live = LiveObjects { objects, listed: &listed, namespaces, key };

    let mut states: ObjectStates =
        resources.iter().map(|(&id, resource)| (id.clone(), or_unreadable(live.state_of(resource, id)))).collect();
    let mut forecasts = Vec::new();
    for &(name, stack, object) in &declared {
        match &served[&kind_of(object)] {
            Ok(Some(resource)) => {
                let tried = live.forecast(resource, name, stack, object);
                forecasts.push(async move { (object.id.clone(), or_unreadable(tried.await)) });
            }
            Ok(None) => {
                states.entry(object.id.clone()).or_default().forecast =
                    Some((key.fingerprint(&object.checksum), Forecast::KindUnknown))
            }
            Err(_) => {}
        }
    }
    states.extend(futures::stream::iter(forecasts).buffer_unordered(WIDTH).collect::<Vec<_>>().await);

    if resources.len() > declared.len() {
        let claims = objects.list(&Resource::known("v1", "persistentvolumeclaims", true), None, "").await?;
        let owners = claims.iter().filter_map(|claim| claim["metadata"]["ownerReferences"].as_array()).flatten();
        let owners: BTreeSet<_> = owners.filter_map(|owner| owner["uid"].as_str()).collect();
        states
            .values_mut()
            .filter_map(|state| state.present.as_mut())
            .for_each(|present| present.owns_claims = owners.contains(present.uid.as_str()));
    }
    Ok(states)
}

/// An API that is down, such as an aggregated one, hides only its own objects.
fn or_unreadable(state: Result<ObjectState, Failure>) -> ObjectState {
    state.unwrap_or_else(|failure| ObjectState { unreadable: Some(failure.cause), ..ObjectState::default() })
}

type Resources<'a> = BTreeMap<&'a ObjectId, Result<Option<Resource>, Failure>>;

/// All that has the label of any stack.
async fn list_ours(objects: &Objects, resources: &Resources<'_>) -> Listed {
    let distinct: std::collections::HashSet<&Resource> = resources.values().flatten().flatten().collect();
    let place = |object: &Value| {
        let text = |key: &str| object["metadata"][key].as_str().map(str::to_owned);
        (text("namespace"), text("name").unwrap_or_default())
    };
    let mut listings = Vec::new();
    for resource in distinct {
        listings.push(async move {
            let items = objects.list(resource, None, LABEL).await;
            (resource.clone(), items.map(|items| items.into_iter().map(|item| (place(&item), item)).collect()))
        });
    }
    futures::stream::iter(listings).buffer_unordered(WIDTH).collect().await
}
