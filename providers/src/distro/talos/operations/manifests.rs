//! Applying the manifests that Talos renders, after the last server has the change that concerns them.

use std::collections::BTreeSet;

use clusterplan_engine::observed::Phase;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::stacks::overlay;
use http::Method;
use serde_json::{Value, json};

use super::session::MachineSession;
use crate::distro::talos::{manifests, releases};
use crate::kubernetes::failure;
use crate::kubernetes::objects::Objects;
use crate::util::wait;

/// Under Talos's own name, so that a later `talosctl upgrade-k8s` takes the fields for its own.
const QUERY: [(&str, &str); 2] = [("fieldManager", "talos"), ("force", "true")];
const INVENTORY_ANNOTATION: &str = "config.k8s.io/owning-inventory";
const INVENTORY: &str = "talos-bootstrap-manifests-inventory";

async fn apply(objects: &Objects, body: &Value) -> Result<(), Failure> {
    let text = |pointer| body.pointer(pointer).and_then(Value::as_str);
    let [version, kind, name] = ["/apiVersion", "/kind", "/metadata/name"].map(|key| text(key).unwrap_or_default());
    let resource =
        objects.resource(version, kind).await?.ok_or(format!("the cluster serves no {kind} in {version}"))?;
    let path = resource.path(text("/metadata/namespace").or(Some("default")), &[name], &QUERY);
    objects.send(Method::PATCH, &path, Some(body)).await.map(drop).map_err(failure(&format!("apply the {kind} {name}")))
}

impl MachineSession<'_> {
    pub async fn roll_out_manifests(&self) -> Result<(), Failure> {
        let running = self.running().await?;
        let present = manifests::inputs(&running.config);
        let pending: BTreeSet<_> =
            running.marker.pending_manifests.iter().filter(|id| present.contains_key(*id)).collect();
        if pending.is_empty() || self.is_another_server_behind().await? {
            return Ok(());
        }
        let roll_out = || async {
            let mut rendered = self.call("get manifests").resources().await?;
            rendered.retain(|manifest| {
                pending.contains(&manifests::public_id(manifest["metadata"]["id"].as_str().unwrap_or_default()))
            });
            if rendered.len() < pending.len() {
                return Err(Failure::new("Talos has not rendered them all; see `talosctl get manifests`"));
            }
            let mut bodies: Vec<_> =
                rendered.iter().filter_map(|manifest| manifest["spec"].as_array()).flatten().cloned().collect();
            bodies.retain(|body| body["metadata"].is_object());
            bodies.sort_by_key(|body| (body["kind"] != "Namespace", body["kind"] != "CustomResourceDefinition"));
            let objects = self.driver.context.kubernetes.objects();
            for mut body in bodies {
                if releases::keeps_inventory(running.version) {
                    let annotation = json!({ "metadata": { "annotations": { INVENTORY_ANNOTATION: INVENTORY } } });
                    overlay(&mut body, annotation);
                }
                apply(&objects, &body).await?;
            }
            Ok(Some(()))
        };
        wait::within(self.patience(), self.step, "Talos's manifests to be applied", roll_out).await
    }

    /// A server that still lacks the change rolls the manifests out in its turn. One that is down holds nothing up.
    async fn is_another_server_behind(&self) -> Result<bool, Failure> {
        let servers = self.step.desired.with_role(Role::Server);
        for server in servers.filter(|server| !server.skip && server.identity != *self.node) {
            let is_replaced = self.driver.context.fleet.is_outdated(server)
                || self.step.desired.options.replace.contains(&server.identity.name);
            let found = self.driver.inspect(&server.connection.place, Some(server)).await;
            let Some(running) = found.ok().and_then(|findings| findings.running).filter(|_| !is_replaced) else {
                continue;
            };
            let wanted = self.driver.render(server).await?;
            if running.marker.phase == Phase::Joined
                && !manifests::concerned(&running, &wanted, self.driver.talos.version).is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
