//! Credentials for the user's own tools, and whether they can be had.

use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::Observed;
use clusterplan_engine::report::status::Condition;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;
use serde_json::{Value, json};

use super::cluster::TalosDriver;
use super::patch;
use crate::kubernetes::kubeconfig::Kubeconfig;
use crate::transport::tunnel::ClientIdentity;

const NO_SECRETS: &str = "the cluster has no secrets yet; run `clusterplan apply`";

impl TalosDriver {
    /// A new certificate, with the servers' present addresses. None of them needs to answer.
    pub(super) async fn make_talosconfig(&self, observed: &Observed) -> Result<String, Failure> {
        let bundle =
            Some(self.bundle().await?).filter(|bundle| bundle.is_kept()).ok_or_else(|| Failure::new(NO_SECRETS))?;
        let mut endpoints = Vec::new();
        for server in Desired::declared(&self.context.config, observed).with_role(Role::Server) {
            endpoints.extend(self.address(&server.connection.place, Some(server)).await);
        }
        let unreadable = || Failure::new("talosctl printed no talosconfig");
        let mut config: Value = serde_saphyr::from_str(&bundle.talosconfig).map_err(|_| unreadable())?;
        let context = config.pointer_mut(&format!("/contexts/{}", self.context.config.cluster.name));
        context.and_then(Value::as_object_mut).ok_or_else(unreadable)?.insert("endpoints".into(), json!(endpoints));
        serde_saphyr::to_string(&config).map_err(|_| unreadable())
    }

    /// A kubeconfig that reaches the API at the cluster's endpoint.
    pub(super) fn kubeconfig(&self, identity: ClientIdentity) -> Kubeconfig {
        let cluster = &self.context.config.cluster;
        Kubeconfig {
            name: cluster.name.clone(),
            user: None,
            identity,
            url: patch::endpoint(cluster),
            is_certified: true,
        }
    }

    pub async fn credential_conditions(&self, observed: &Observed) -> Vec<Condition> {
        let stored = self.stored_bundle().await.and_then(|bundle| bundle.ok_or_else(|| Failure::new(NO_SECRETS)));
        vec![
            Condition::unless("SecretsReady", stored.err().map(|failure| failure.cause)),
            Condition::unless(
                "TalosconfigReady",
                self.make_talosconfig(observed).await.err().map(|failure| failure.cause),
            ),
        ]
    }
}
