//! Ways to the API for the user's own tools.

use std::collections::BTreeMap;

use clusterplan_engine::observed::{Machine, Seen};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::HostKey;

use crate::kubernetes::Kubernetes;
use crate::kubernetes::kubeconfig::Kubeconfig;
use crate::kubernetes::users::User;

pub struct Access {
    pub kubeconfig: Kubeconfig,
    /// Why the URL may not answer from here.
    pub caveat: Option<&'static str>,
    /// Whether every server's certificate holds 127.0.0.1, where a tunnel listens.
    pub certifies_loopback: bool,
}

impl Access {
    /// Why none of these servers gave access.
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
