//! Runs the user's check through our tunnel, so that it needs no access of its own.

use clusterplan_engine::names::KubeName;
use clusterplan_engine::world::{Failure, Step};
use tokio::net::TcpListener;

use crate::k3s::LiveCluster;
use crate::kubernetes::kubeconfig::Kubeconfig;

pub async fn check(cluster: &LiveCluster, node: &KubeName, step: &Step<'_>) -> Result<(), Failure> {
    let broken = |error| Failure::new(format!("the check's tunnel failed: {error}"));
    let listener = TcpListener::bind("127.0.0.1:0").await.map_err(broken)?;
    let kubeconfig = Kubeconfig {
        name: cluster.desired.cluster.name.clone(),
        user: None,
        identity: cluster.control_plane.members().await?.1.keys.admin.clone(),
        url: format!("https://{}", listener.local_addr().map_err(broken)?),
        is_certified: true,
    };
    tokio::select! {
        outcome = crate::kubernetes::check::run(&kubeconfig, &cluster.folder, node, step) => outcome,
        error = cluster.serve(&listener, &|_| ()) => Err(broken(error)),
    }
}
