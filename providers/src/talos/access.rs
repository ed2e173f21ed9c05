//! Credentials for the user's own tools, and whether they can be had.

use async_trait::async_trait;
use clusterplan_engine::names::Role;
use clusterplan_engine::observe::observe_servers;
use clusterplan_engine::observed::Observed;
use clusterplan_engine::status::Condition;
use clusterplan_engine::world::Failure;
use serde_json::{Value, json};

use super::{TalosCluster, patch};
use crate::kubernetes::kubeconfig::Kubeconfig;
use crate::kubernetes::{Access, Entrance, Kubernetes};

const UNBORN: &str = "the cluster has no secrets yet; run `clusterplan apply`";

#[async_trait]
impl Entrance for TalosCluster {
    async fn access(&self) -> Result<Access, Failure> {
        let hosts = observe_servers(self, &self.desired).await;
        for findings in hosts.keys().filter_map(|host| self.visited(host)) {
            self.enlist(&findings).await?;
        }
        let identity = self.admin.get().cloned().ok_or_else(|| Access::lacking(&hosts))?;
        let (name, url) = (self.desired.cluster.name.clone(), patch::endpoint(&self.desired.cluster));
        Ok(Access { kubeconfig: Kubeconfig { name, user: None, identity, url, is_certified: true }, caveat: None })
    }

    fn api(&self) -> &Kubernetes {
        &self.kubernetes_now
    }
}

impl TalosCluster {
    /// A new certificate, with the servers' present addresses. None of them needs to answer.
    pub async fn talosconfig(&self, observed: &Observed) -> Result<String, Failure> {
        let bundle = Some(self.bundle().await?).filter(|it| it.is_kept()).ok_or_else(|| Failure::new(UNBORN))?;
        let mut endpoints = Vec::new();
        for server in self.desired.fitted_to(observed).with_role(Role::Server) {
            endpoints.extend(self.address(&server.reach.place, Some(server)).await);
        }
        let unreadable = || Failure::new("talosctl printed no talosconfig");
        let mut config: Value = serde_saphyr::from_str(&bundle.talosconfig).map_err(|_| unreadable())?;
        let context = config.pointer_mut(&format!("/contexts/{}", self.desired.cluster.name));
        context.and_then(Value::as_object_mut).ok_or_else(unreadable)?.insert("endpoints".into(), json!(endpoints));
        serde_saphyr::to_string(&config).map_err(|_| unreadable())
    }

    pub async fn credentials(&self, observed: &Observed) -> Vec<Condition> {
        let stored = self.stored_bundle().await.and_then(|it| it.ok_or_else(|| Failure::new(UNBORN)));
        vec![
            Condition::unless("SecretsReady", stored.err().map(|it| it.cause)),
            Condition::unless("TalosconfigReady", self.talosconfig(observed).await.err().map(|it| it.cause)),
        ]
    }
}
