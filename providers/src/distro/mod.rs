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

/// The half of each distribution that needs no machine. `key` keys its fingerprints.
pub fn distributions(secrets: Arc<Secrets>, key: FingerprintKey) -> impl Fn(DistributionKind) -> Arc<dyn Distribution> {
    move |kind| match kind {
        DistributionKind::K3s => Arc::new(K3s::new(Arc::clone(&secrets), key.clone())),
        DistributionKind::Kubeadm => Arc::new(Kubeadm::new(Arc::clone(&secrets), key.clone())),
        DistributionKind::Talos => Arc::new(Talos(key.clone())),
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
