//! Another cluster, reached by a kubeconfig, that keeps things for this one.

use std::time::Duration;

use clusterplan_engine::config::talos;
use clusterplan_engine::types::failure::Failure;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, DeleteParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::{failure, unless_gone};
use crate::local::Folder;

pub struct Management {
    pub client: kube::Client,
    pub namespace: String,
    /// For each wait on something in it.
    pub timeout: Duration,
}

fn secret(name: &str, key: &str, value: &str) -> Secret {
    let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
    Secret { metadata, data: Some([(key.into(), ByteString(value.into()))].into()), ..Secret::default() }
}

impl Management {
    pub fn open(settings: &talos::Management, folder: &Folder, timeout: Duration) -> Result<Self, Failure> {
        let path = folder.locate(&settings.kubeconfig);
        let cannot = |cause: &dyn std::fmt::Display| {
            Failure::new(format!("cannot use `management.kubeconfig`, {}: {cause}", path.display()))
        };
        path.metadata().map_err(|error| cannot(&error))?;
        // The parser's own message would quote lines of a file that is full of keys.
        let file = Kubeconfig::read_from(&path).map_err(|_| cannot(&"it is not a kubeconfig"))?;
        let options = KubeConfigOptions { context: settings.context.clone(), ..KubeConfigOptions::default() };
        let config = futures::executor::block_on(kube::Config::from_custom_kubeconfig(file, &options));
        let mut config = config.map_err(|error| cannot(&error))?;
        (config.connect_timeout, config.read_timeout) = (Some(Duration::from_secs(10)), Some(Duration::from_secs(60)));
        let client = config.try_into().map_err(|error| cannot(&error))?;
        Ok(Management { client, namespace: settings.namespace.clone(), timeout })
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
        let secret = Secret { immutable: Some(true), ..secret(name, key, value) };
        self.secrets()
            .create(&PostParams::default(), &secret)
            .await
            .map(drop)
            .map_err(failure(&format!("create the Secret {name}")))
    }

    pub async fn write_secret(&self, name: &str, key: &str, value: &str) -> Result<(), Failure> {
        let (parameters, secret) =
            (PatchParams::apply(super::objects::MANAGER).force(), Patch::Apply(secret(name, key, value)));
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
