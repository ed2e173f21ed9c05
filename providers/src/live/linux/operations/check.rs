//! Runs the user's check through our tunnel, so that it needs no access of its own.

use clusterplan_engine::backend::Step;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::KubeName;
use tokio::net::TcpListener;

use crate::kubernetes::kubeconfig::Kubeconfig;
use crate::live::driver::Tunnel;
use crate::live::linux::{LinuxDistribution, LinuxDriver};

pub async fn check<D: LinuxDistribution>(
    driver: &LinuxDriver<D>,
    node: &KubeName,
    step: &Step<'_>,
) -> Result<(), Failure> {
    let broken = |error| Failure::new(format!("the check's tunnel failed: {error}"));
    let listener = TcpListener::bind("127.0.0.1:0").await.map_err(broken)?;
    let kubeconfig = Kubeconfig {
        name: driver.context.config.cluster.name.clone(),
        user: None,
        identity: driver.control_plane.members().await?.1.keys.admin.clone(),
        url: format!("https://{}", listener.local_addr().map_err(broken)?),
        is_certified: D::CERTIFIES_LOOPBACK,
    };
    tokio::select! {
        outcome = crate::kubernetes::check::run(&kubeconfig, &driver.context.folder, node, step) => outcome,
        error = driver.control_plane.serve(&listener, &|_| ()) => Err(broken(error)),
    }
}
