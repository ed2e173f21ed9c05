//! Changes that the API server refuses only for a field which the manifest does not have.
//!
//! An apply leaves such a field in place, as it does a Deployment's `rollingUpdate` when the strategy becomes `Recreate`.

use clusterplan_engine::types::stacks::ObjectId;
use serde_json::{Value, json};

use crate::kubernetes::objects::{Objects, PATCHER, Resource};

/// A JSON patch that gives each table in which a field was refused just what the manifest has there.
fn remedy(error: &kube::Error, body: &Value, live: &Value) -> Option<Value> {
    let kube::Error::Api(status) = error else { return None };
    let causes = &status.details.as_ref().filter(|_| status.code == 422)?.causes;
    let steps = causes.iter().map(|cause| {
        let pointer = format!("/{}", cause.field.replace(']', "").replace(['.', '['], "/"));
        // A whole `spec`, pod or container has fields of others that must stay.
        let (table, _) = pointer.rsplit_once('/').filter(|(table, _)| table.matches('/').count() > 1)?;
        let (ours, theirs) = body.pointer(table)?.as_object().zip(live.pointer(table)?.as_object())?;
        let mut outer = table.match_indices('/').map(|(end, _)| &table[..end]).chain([table]).skip(1);
        let is_same_entry =
            outer.all(|place| body.pointer(&format!("{place}/name")) == live.pointer(&format!("{place}/name")));
        let has_more = theirs.keys().any(|key| !ours.contains_key(key));
        let is_narrow = !theirs.contains_key("containers") && !theirs.contains_key("image");
        let steps =
            [("test", theirs), ("replace", ours)].map(|(op, value)| json!({ "op": op, "path": table, "value": value }));
        (is_same_entry && has_more && is_narrow).then_some(steps)
    });
    let mut steps = steps.collect::<Option<Vec<_>>>().filter(|steps| !steps.is_empty())?;
    steps.dedup();
    Some(steps.concat().into())
}

/// What the object would be with `body` laid over it. Lists of one length are merged by position.
pub fn merged(mut live: Value, body: &Value) -> Value {
    match (&mut live, body) {
        (Value::Object(table), Value::Object(ours)) => {
            for (key, value) in ours {
                let former = table.remove(key).unwrap_or_default();
                table.insert(key.clone(), merged(former, value));
            }
            live
        }
        (Value::Array(list), Value::Array(ours)) if list.len() == ours.len() => {
            list.drain(..).zip(ours).map(|(former, value)| merged(former, value)).collect()
        }
        _ => body.clone(),
    }
}

/// The object as it would be.
pub async fn dry_run(
    objects: &Objects,
    resource: &Resource,
    id: &ObjectId,
    body: &Value,
    live: &Value,
) -> kube::Result<Value> {
    let error = match objects.apply(resource, id, body, true).await {
        Err(error) => error,
        accepted => return accepted,
    };
    let Some(steps) = remedy(&error, body, live) else { return Err(error) };
    objects.patch(resource, id, &steps, true).await.map(|patched| merged(patched, body)).map_err(|_| error)
}

pub async fn apply(
    objects: &Objects,
    resource: &Resource,
    id: &ObjectId,
    body: &Value,
    live: Option<&Value>,
) -> kube::Result<()> {
    let applied = match objects.apply(resource, id, body, false).await {
        Err(error) => {
            let Some(steps) = live.and_then(|live| remedy(&error, body, live)) else { return Err(error) };
            objects.patch(resource, id, &steps, false).await.map_err(|_| error)?;
            objects.apply(resource, id, body, false).await?
        }
        Ok(applied) => applied,
    };
    // While the patch shares our fields, dropping one from the manifest would leave it in place.
    let mut managers = applied["metadata"]["managedFields"].as_array().into_iter().flatten();
    let Some(position) = managers.position(|entry| entry["manager"] == PATCHER) else { return Ok(()) };
    let path = format!("/metadata/managedFields/{position}");
    let steps = json!([{ "op": "test", "path": format!("{path}/manager"), "value": PATCHER }, { "op": "remove", "path": path }]);
    // If another write came between, the next apply of this object does it.
    drop(objects.patch(resource, id, &steps, false).await);
    Ok(())
}
