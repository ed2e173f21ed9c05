//! The cluster's Secrets: deleting one, and storing them again after their key has changed.

use clusterplan_engine::backend::Step;
use clusterplan_engine::types::failure::Failure;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams};
use serde_json::json;

use super::{Kubernetes, failure, unless_gone};

const AT_ONCE: usize = 8;

impl Kubernetes {
    pub(crate) async fn has_secrets(&self) -> Result<bool, Failure> {
        let listed = Api::<Secret>::all(self.client.clone()).list_metadata(&ListParams::default().limit(1)).await;
        Ok(!listed.map_err(failure("list the Secrets"))?.items.is_empty())
    }

    /// `names` are NAMESPACE/NAME. An empty patch changes no field, yet the API writes an object whose key is outdated.
    pub(crate) async fn store_secrets_again(&self, names: &[String], step: &Step<'_>) -> Result<(), Failure> {
        let store = |whole: &String| {
            let whole = whole.clone();
            async move {
                step.require_no_interrupt()?;
                let (namespace, name) = whole.split_once('/').unwrap_or_default();
                let secrets = Api::<Secret>::namespaced(self.client.clone(), namespace);
                let patched = secrets.patch(name, &PatchParams::default(), &Patch::Merge(json!({}))).await;
                unless_gone(patched).map_err(failure(&format!("store the Secret {whole} again")))
            }
        };
        let stores: Vec<_> = names.iter().map(store).collect();
        stream::iter(stores).buffer_unordered(AT_ONCE).try_collect().await
    }

    pub async fn delete_system_secret(&self, name: &str) -> Result<(), Failure> {
        let secrets: Api<Secret> = Api::namespaced(self.client.clone(), "kube-system");
        unless_gone(secrets.delete(name, &DeleteParams::default()).await)
            .map_err(failure(&format!("delete the Secret {name}")))
    }
}
