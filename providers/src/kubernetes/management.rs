//! Another cluster, reached by a kubeconfig, that keeps things for this one.

use std::collections::BTreeMap;
use std::time::Duration;

use clusterplan_engine::config::talos;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::ClusterName;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, DeleteParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;

use super::{failure, unless_gone};
use crate::local::Folder;

pub const CLUSTER_LABEL: &str = "clusterplan/cluster";
pub const NODE_LABEL: &str = "clusterplan/node";

pub struct Management {
    /// The cluster that things are kept for.
    pub cluster: ClusterName,
    pub client: kube::Client,
    pub namespace: String,
    /// For each wait on something in it.
    pub timeout: Duration,
}

fn secret(metadata: ObjectMeta, key: &str, value: &str) -> Secret {
    Secret { metadata, data: Some([(key.into(), ByteString(value.into()))].into()), ..Secret::default() }
}

impl Management {
    pub fn open(
        settings: &talos::Management,
        cluster: &ClusterName,
        folder: &Folder,
        timeout: Duration,
    ) -> Result<Self, Failure> {
        let path = folder.locate(&settings.kubeconfig);
        let cannot = |cause: &dyn std::fmt::Display| {
            ErrorCode::InvalidInput.because(format!("cannot use `management.kubeconfig`, {}: {cause}", path.display()))
        };
        crate::local::open(&path).map_err(|error| cannot(&error))?;
        // The parser's own message would quote lines of a file that is full of keys.
        let file = Kubeconfig::read_from(&path).map_err(|_| cannot(&"it is not a kubeconfig"))?;
        let options = KubeConfigOptions { context: settings.context.clone(), ..KubeConfigOptions::default() };
        let config = futures::executor::block_on(kube::Config::from_custom_kubeconfig(file, &options));
        let mut config = config.map_err(|error| cannot(&error))?;
        (config.connect_timeout, config.read_timeout) = (Some(Duration::from_secs(10)), Some(Duration::from_secs(60)));
        let client = config.try_into().map_err(|error| cannot(&error))?;
        Ok(Management { cluster: cluster.clone(), client, namespace: settings.namespace.clone(), timeout })
    }

    /// The name and the labels of something that is kept for the cluster, or for one of its nodes.
    pub fn metadata(&self, name: &str, node: Option<&str>) -> ObjectMeta {
        let labels = [("app.kubernetes.io/managed-by", "clusterplan"), (CLUSTER_LABEL, self.cluster.as_str())];
        let labels = labels.into_iter().chain(node.map(|node| (NODE_LABEL, node)));
        let labels: BTreeMap<_, _> = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        ObjectMeta { name: Some(name.into()), labels: Some(labels), ..ObjectMeta::default() }
    }

    /// Absent if the Secret is.
    pub async fn secret_metadata(&self, name: &str) -> Result<Option<ObjectMeta>, Failure> {
        let found = self.secrets().get_metadata_opt(name).await;
        Ok(found.map_err(failure(&format!("read the management cluster's Secret {name}")))?.map(|found| found.metadata))
    }

    /// Adds the labels and owners of `wanted` to the Secret of that name, if it exists and lacks any.
    pub async fn label_secret(&self, wanted: ObjectMeta) -> Result<(), Failure> {
        let name = wanted.name.unwrap_or_default();
        let Some(found) = self.secret_metadata(&name).await? else { return Ok(()) };
        let (labels, owners) = (found.labels.unwrap_or_default(), found.owner_references.unwrap_or_default());
        let is_labelled = wanted.labels.iter().flatten().all(|(key, value)| labels.get(key) == Some(value));
        if is_labelled && wanted.owner_references.iter().flatten().all(|owner| owners.contains(owner)) {
            return Ok(());
        }
        // A strategic merge keeps the owners that others have added.
        let metadata =
            ObjectMeta { labels: wanted.labels, owner_references: wanted.owner_references, ..ObjectMeta::default() };
        let patch = Patch::Strategic(json!({ "metadata": metadata }));
        unless_gone(self.secrets().patch(&name, &PatchParams::default(), &patch).await)
            .map_err(failure(&format!("label the Secret {name}")))
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Absent only if the Secret is. One without this key gives an empty text.
    pub async fn secret(&self, name: &str, key: &str) -> Result<Option<String>, Failure> {
        let found = self
            .secrets()
            .get_opt(name)
            .await
            .map_err(failure(&format!("read the management cluster's Secret {name}")))?;
        let value = |secret: Secret| secret.data.and_then(|mut data| data.remove(key)).unwrap_or_default();
        Ok(found.map(|secret| String::from_utf8_lossy(&value(secret).0).into_owned()))
    }

    /// Fails if it exists, and nobody can edit it afterwards.
    pub async fn create_secret(&self, name: &str, key: &str, value: &str) -> Result<(), Failure> {
        let secret = Secret { immutable: Some(true), ..secret(self.metadata(name, None), key, value) };
        self.secrets()
            .create(&PostParams::default(), &secret)
            .await
            .map(drop)
            .map_err(failure(&format!("create the Secret {name}")))
    }

    pub async fn write_secret(&self, metadata: ObjectMeta, key: &str, value: &str) -> Result<(), Failure> {
        let name = &metadata.name.clone().unwrap_or_default();
        let (parameters, secret) =
            (PatchParams::apply(super::objects::MANAGER).force(), Patch::Apply(secret(metadata, key, value)));
        self.secrets()
            .patch(name, &parameters, &secret)
            .await
            .map(drop)
            .map_err(failure(&format!("write the Secret {name}")))
    }

    pub async fn delete_secret(&self, name: &str) -> Result<(), Failure> {
        unless_gone(self.secrets().delete(name, &DeleteParams::default()).await)
            .map_err(failure(&format!("delete the Secret {name}")))
    }
}
