//! What applying one object would do, by what the cluster has and by a dry run.

use std::collections::{BTreeSet, HashMap};

use clusterplan_engine::observed::{Forecast, ObjectState};
use clusterplan_engine::types::document::{DiffLine, diff_lines};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::StackName;
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::sops;
use clusterplan_engine::types::stacks::outline::outline_showing;
use clusterplan_engine::types::stacks::summary::ObjectSummary;
use clusterplan_engine::types::stacks::{ENCRYPTED, Object, ObjectId, Stack};
use serde_json::Value;

use super::{conflicts, fields, refusal};
use crate::kubernetes::objects::{Objects, Resource};

/// Each kind's objects, by namespace and name.
pub type Listed = HashMap<Resource, Result<HashMap<(Option<String>, String), Value>, Failure>>;

pub struct LiveObjects<'a> {
    pub objects: &'a Objects,
    pub listed: &'a Listed,
    pub namespaces: BTreeSet<&'a str>,
    pub key: &'a FingerprintKey,
}

impl LiveObjects<'_> {
    fn listed(&self, resource: &Resource, id: &ObjectId) -> Result<Option<&Value>, Failure> {
        let listing = self.listed.get(resource).map(Result::as_ref).transpose().map_err(Failure::clone)?;
        Ok(listing.and_then(|listing| listing.get(&(id.namespace.clone(), id.name.clone()))))
    }

    pub fn state_of(
        &self,
        resource: &Result<Option<Resource>, Failure>,
        id: &ObjectId,
    ) -> Result<ObjectState, Failure> {
        let Some(resource) = resource.as_ref().map_err(Failure::clone)? else { return Ok(ObjectState::default()) };
        let present = self.listed(resource, id)?.map(|live| fields::presence(live, self.key));
        Ok(ObjectState { present, ..ObjectState::default() })
    }

    pub async fn forecast(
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
        // The state file keeps the summary, so that must not quote what was encrypted.
        let summary = live["metadata"]["annotations"][ENCRYPTED].is_null().then(|| ObjectSummary::of(id, live));
        Ok(ObjectState { left_alone, additions, summary, ..state(Some(live), forecast) })
    }

    fn diff(&self, object: &Object, live: &Value, result: Value) -> Vec<DiffLine> {
        let was_encrypted = live["metadata"]["annotations"][ENCRYPTED].is_string();
        let readable = object.readable.clone().or_else(|| was_encrypted.then(|| sops::readable(&object.body).into()));
        let [before, after] = [live.clone(), result].map(|mut version| {
            // A listing leaves the kind out, and masking goes by it.
            version["kind"] = object.id.kind.as_str().into();
            outline_showing(&fields::comparable(version), self.key, readable.as_deref())
        });
        diff_lines(&before, &after)
    }
}
