//! The distributions, each with only what differs, and the one place where they are registered.

mod k3s;
mod kubeadm;
mod talos;

use std::sync::Arc;

use clusterplan_engine::config::{Config, Distribution};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::DistributionKind;
use clusterplan_engine::types::secret::FingerprintKey;

use self::talos::{Talos, TalosDriver};
use crate::live::linux::LinuxDriver;
use crate::live::{Driver, LiveBackend, LocalEnvironment};
use crate::local::Secrets;

use self::k3s::K3s;
use self::kubeadm::Kubeadm;

pub use self::talos::import as import_talos;

/// Where a distribution gets the secrets that it renders.
#[derive(Clone)]
pub struct Sources {
    pub of_nodes: Arc<Secrets>,
    pub of_charts: Arc<Secrets>,
}

impl Sources {
    pub fn offline() -> Self {
        Sources { of_nodes: Arc::new(Secrets::offline()), of_charts: Arc::new(Secrets::offline()) }
    }
}

/// The half of each distribution that needs no machine. `key` keys its fingerprints.
pub fn distributions(sources: Sources, key: FingerprintKey) -> impl Fn(DistributionKind) -> Arc<dyn Distribution> {
    move |kind| {
        let (Sources { of_nodes, of_charts }, key) = (sources.clone(), key.clone());
        match kind {
            DistributionKind::K3s => Arc::new(K3s::new(of_nodes, key).with_chart_secrets(of_charts)),
            DistributionKind::Kubeadm => Arc::new(Kubeadm::new(of_nodes, key).with_chart_secrets(of_charts)),
            DistributionKind::Talos => Arc::new(Talos { secrets: of_charts, key }),
        }
    }
}

/// The backend for the file's real machines. It connects to none yet.
pub fn backend(config: Arc<Config>, environment: LocalEnvironment) -> Result<LiveBackend, Failure> {
    let (secrets, key) = (Arc::clone(&environment.secrets), config.key().clone());
    let driver: Box<dyn Driver> = match config.cluster.distribution {
        DistributionKind::K3s => Box::new(LinuxDriver::new(K3s::new(secrets, key), config, environment)?),
        DistributionKind::Kubeadm => Box::new(LinuxDriver::new(Kubeadm::new(secrets, key), config, environment)?),
        DistributionKind::Talos => Box::new(TalosDriver::new(config, environment)?),
    };
    Ok(LiveBackend { driver })
}
