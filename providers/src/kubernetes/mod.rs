//! What we ask of Kubernetes, whichever distribution supplies the client.

pub(crate) mod add_ons;
pub(crate) mod applications;
pub(crate) mod certificates;
pub(crate) mod charts;
pub(crate) mod check;
mod dns;
mod drain;
pub mod election;
pub(crate) mod etcd;
pub(crate) mod failover;
pub(crate) mod gateway;
pub mod kubeconfig;
pub(crate) mod lock;
pub(crate) mod management;
pub mod mirrors;
mod nodes;
pub(crate) mod objects;
pub(crate) mod pod_network;
pub(crate) mod pods;
pub(crate) mod readiness;
mod records;
pub mod releases;
mod secrets;
pub(crate) mod stacks;
pub(crate) mod status_details;
mod tokens;
mod usage;
pub mod users;

use std::collections::BTreeSet;
use std::sync::Arc;

use clusterplan_engine::config::Config;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use serde::de::DeserializeOwned;

use self::pod_network::PodNetwork;

pub const API_PORT: u16 = clusterplan_engine::config::DEFAULT_API_PORT;

#[derive(Clone)]
pub struct Kubernetes {
    pub(crate) client: kube::Client,
    pod_network: PodNetwork,
    /// The nodes' annotations that the file names.
    annotations: Arc<BTreeSet<String>>,
}

impl Kubernetes {
    pub(crate) fn new(client: kube::Client, config: &Config, pod_network: PodNetwork) -> Self {
        let annotations =
            Arc::new(config.nodes_and_templates().flat_map(|node| node.annotations.keys().cloned()).collect());
        Kubernetes { client, pod_network, annotations }
    }
}

pub(crate) fn failure(doing: &str) -> impl Fn(kube::Error) -> Failure {
    move |error| {
        let (code, cause) = match error {
            kube::Error::Api(status) if matches!(status.code, 400 | 401 | 403 | 405 | 413 | 422) => {
                (ErrorCode::Refused, status.message)
            }
            kube::Error::Api(status) => (ErrorCode::Other, status.message),
            // Our own client fails so when the lock is lost.
            kube::Error::Service(cause) => {
                (cause.downcast_ref::<Failure>().map_or(ErrorCode::Other, |failure| failure.code), cause.to_string())
            }
            other => (ErrorCode::Other, crate::util::explain(&other)),
        };
        code.because(format!("cannot {doing}: {cause}"))
    }
}

pub(crate) fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// `NAMESPACE/NAME`.
fn full_name(resource: &impl ResourceExt) -> String {
    format!("{}/{}", resource.namespace().unwrap_or_default(), resource.name_any())
}

/// Takes "not found" for success, as a deletion that runs twice must.
fn unless_gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    result.map(drop).or_else(|error| if has_code(&error, 404) { Ok(()) } else { Err(error) })
}

pub(crate) async fn list_all<K: Clone + DeserializeOwned + std::fmt::Debug>(
    api: &Api<K>,
    parameters: ListParams,
) -> kube::Result<Vec<K>> {
    let mut all = Vec::new();
    for_each_page(api, parameters, |items| all.extend(items)).await?;
    Ok(all)
}

async fn for_each_page<K: Clone + DeserializeOwned + std::fmt::Debug>(
    api: &Api<K>,
    parameters: ListParams,
    mut visit: impl FnMut(Vec<K>),
) -> kube::Result<()> {
    let mut parameters = parameters.limit(500);
    loop {
        let page = api.list(&parameters).await?;
        visit(page.items);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => parameters = parameters.continue_token(&token),
            None => return Ok(()),
        }
    }
}
