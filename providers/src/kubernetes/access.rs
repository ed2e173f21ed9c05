//! Ways to the API for the user's own tools.

use std::collections::BTreeMap;

use async_trait::async_trait;
use clusterplan_engine::names::HostKey;
use clusterplan_engine::observed::{Machine, Seen};
use clusterplan_engine::world::Failure;

use super::Kubernetes;
use super::kubeconfig::Kubeconfig;
use super::users::User;

/// A real cluster, of either distribution.
#[async_trait]
pub trait Entrance: Sync {
    /// It needs the servers, and no working API.
    async fn access(&self) -> Result<Access, Failure>;

    /// Follows [`access`](Self::access).
    fn api(&self) -> &Kubernetes;
}

pub struct Access {
    pub kubeconfig: Kubeconfig,
    /// Why the URL may not answer from here.
    pub caveat: Option<&'static str>,
}

impl Access {
    /// Why none of these servers gave any.
    pub(crate) fn lacking(servers: &BTreeMap<HostKey, Seen<Machine>>) -> Failure {
        let unknown = servers.iter().find_map(|(host, seen)| match seen {
            Seen::Unknown { cause } => Some(format!("{host}: {cause}")),
            Seen::Known(_) => None,
        });
        Failure::new(unknown.unwrap_or("no server holds the cluster yet; run `clusterplan apply`".into()))
    }

    /// Puts a credential that expires in place of the administrator's.
    pub async fn narrow(&mut self, api: &Kubernetes, user: &User) -> Result<(), Failure> {
        let kubeconfig = &mut self.kubeconfig;
        (kubeconfig.identity.certificate, kubeconfig.identity.key) = api.issue(user).await?;
        kubeconfig.user = Some(user.name.clone());
        Ok(())
    }
}
