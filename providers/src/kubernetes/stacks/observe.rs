//! Compares the stacks with the cluster: one listing for each kind, and a dry run only where that leaves doubt.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use clusterplan_engine::config::Config;
use clusterplan_engine::observed::{ClusterView, Forecast, Inventory, ObjectState, ObjectStates, Seen};
use clusterplan_engine::types::document::{DiffLine, diff_lines};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::StackName;
use clusterplan_engine::types::options::PlanOptions;
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::sops;
use clusterplan_engine::types::stacks::outline::outline_showing;
use clusterplan_engine::types::stacks::traits::Traits;
use clusterplan_engine::types::stacks::{self, ENCRYPTED, LABEL, Object, ObjectId, Stack, Stacks};
use futures::StreamExt;
use futures::future::join_all;
use serde_json::Value;

use super::{Deployer, conflicts, fields, refusal};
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
        // Of the others, only the names of their objects matter.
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
                let tried = live.try_out(resource, name, stack, object);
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
type Listed = HashMap<Resource, Result<HashMap<(Option<String>, String), Value>, Failure>>;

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

struct LiveObjects<'a> {
    objects: &'a Objects,
    listed: &'a Listed,
    namespaces: BTreeSet<&'a str>,
    key: &'a FingerprintKey,
}

impl LiveObjects<'_> {
    fn listed(&self, resource: &Resource, id: &ObjectId) -> Result<Option<&Value>, Failure> {
        let listing = self.listed.get(resource).map(Result::as_ref).transpose().map_err(Failure::clone)?;
        Ok(listing.and_then(|listing| listing.get(&(id.namespace.clone(), id.name.clone()))))
    }

    fn state_of(&self, resource: &Result<Option<Resource>, Failure>, id: &ObjectId) -> Result<ObjectState, Failure> {
        let Some(resource) = resource.as_ref().map_err(Failure::clone)? else { return Ok(ObjectState::default()) };
        let present = self.listed(resource, id)?.map(|live| fields::presence(live, self.key));
        Ok(ObjectState { present, ..ObjectState::default() })
    }

    async fn try_out(
        &self,
        resource: &Resource,
        name: &StackName,
        stack: &Stack,
        object: &Object,
    ) -> Result<ObjectState, Failure> {
        let (id, body) = (&object.id, fields::marked(object, name));
        let state = |live: Option<&Value>, forecast| {
            let forecast = Some((self.key.fingerprint(&object.checksum), forecast));
            let present = live.map(|live| fields::presence(live, self.key));
            ObjectState { present, forecast, ..ObjectState::default() }
        };
        let unlabelled;
        let live = match self.listed(resource, id)? {
            Some(live) if fields::is_untouched(&body, live) => {
                let additions = fields::additions(&body, live);
                return Ok(ObjectState { additions, ..state(Some(live), Forecast::Accepted(Vec::new())) });
            }
            Some(live) => live,
            None if id.namespace.as_deref().is_some_and(|namespace| !self.namespaces.contains(namespace)) => {
                return Ok(state(None, Forecast::NamespaceMissing));
            }
            None => {
                // Only an object that exists has a version, so most new ones take a single request.
                let tried = self.objects.apply(resource, id, &body, true).await;
                if tried.as_ref().is_ok_and(|answer| answer["metadata"]["resourceVersion"].is_null()) {
                    return Ok(state(None, Forecast::Accepted(Vec::new())));
                }
                unlabelled = self.objects.get(&resource.path_of(id, &[])).await?;
                let forecast =
                    tried.map_or_else(|error| refusal::forecast(error, id), |_| Forecast::Accepted(Vec::new()));
                let Some(live) = &unlabelled else { return Ok(state(None, forecast)) };
                live
            }
        };

        let (additions, mut body) = (fields::additions(&body, live), body);
        fields::follow_spelling(&mut body, live);
        let left_alone = if stack.forces { Vec::new() } else { fields::yield_to_controllers(&mut body, live) };
        let forecast = match conflicts::dry_run(self.objects, resource, id, &body, live).await {
            Ok(result) => Forecast::Accepted(self.diff(object, live, result)),
            Err(kube::Error::Api(ref status)) if let Some(field) = refusal::immutable_field(status) => {
                Forecast::Immutable {
                    field: field.into(),
                    diff: self.diff(object, live, conflicts::merged(live.clone(), &body)),
                }
            }
            Err(error) => refusal::forecast(error, id),
        };
        // The state file keeps them, so they must not quote what was encrypted.
        let traits = live["metadata"]["annotations"][ENCRYPTED].is_null().then(|| Traits::of(id, live));
        Ok(ObjectState { left_alone, additions, traits, ..state(Some(live), forecast) })
    }

    fn diff(&self, object: &Object, live: &Value, result: Value) -> Vec<DiffLine> {
        let was_encrypted = live["metadata"]["annotations"][ENCRYPTED].is_string();
        let readable = object.readable.clone().or_else(|| was_encrypted.then(|| sops::readable(&object.body).into()));
        let [before, after] = [live.clone(), result].map(|mut version| {
            // A listing leaves it out, and masking goes by it.
            version["kind"] = object.id.kind.as_str().into();
            outline_showing(&fields::comparable(version), self.key, readable.as_deref())
        });
        diff_lines(&before, &after)
    }
}
