//! What we ask of Kubernetes, whichever distribution supplies the client.

mod drain;
pub mod election;
pub(crate) mod failover;
pub mod kubeconfig;
mod nodes;
pub(crate) mod objects;
mod records;
mod sights;
pub mod users;
mod workloads;

use clusterplan_engine::world::Failure;
use kube::api::{Api, ListParams};
use serde::de::DeserializeOwned;

#[derive(Clone)]
pub(crate) struct Kubernetes {
    pub client: kube::Client,
    /// False if the user brings the pod network, when no node can be Ready before they have.
    pub has_pod_network: bool,
    /// The nodes' annotations that the file names.
    pub annotations: std::sync::Arc<std::collections::BTreeSet<String>>,
}

pub(crate) fn failure(doing: &str) -> impl Fn(kube::Error) -> Failure {
    move |error| match error {
        kube::Error::Api(status) => Failure::new(format!("cannot {doing}: {}", status.message)),
        kube::Error::Service(cause) => Failure::new(format!("cannot {doing}: {cause}")),
        other => Failure::new(format!("cannot {doing}: {}", crate::explain(&other))),
    }
}

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// Takes "not found" for success, as a deletion that runs twice must.
fn unless_gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    result.map(drop).or_else(|error| if has_code(&error, 404) { Ok(()) } else { Err(error) })
}

async fn list_all<K: Clone + DeserializeOwned + std::fmt::Debug>(
    api: &Api<K>,
    parameters: ListParams,
) -> kube::Result<Vec<K>> {
    let mut parameters = parameters.limit(500);
    let mut all = Vec::new();
    loop {
        let page = api.list(&parameters).await?;
        all.extend(page.items);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => parameters = parameters.continue_token(&token),
            None => return Ok(all),
        }
    }
}
