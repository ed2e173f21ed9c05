//! What every driver works with.

use std::sync::Arc;
use std::time::Duration;

use clusterplan_engine::config::Config;
use clusterplan_engine::types::failure::{ErrorCode, Failure};

use super::environment::LocalEnvironment;
use crate::kubernetes::Kubernetes;
use crate::kubernetes::failover::{self, Servers};
use crate::kubernetes::gateway::Gateway;
use crate::kubernetes::management::Management;
use crate::kubernetes::pod_network::PodNetwork;
use crate::kubernetes::stacks::Deployer;
use crate::local::{Folder, Secrets};
use crate::machine::fleet::Fleet;
use crate::programs::Trust;
use crate::programs::helm::Helm;
use crate::transport::s3::S3;
use crate::transport::ssh::Ssh;
use crate::util::ClusterLock;
use crate::util::wait::API_PATIENCE;

pub struct Context {
    pub(crate) config: Arc<Config>,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) folder: Folder,
    pub(crate) fleet: Fleet,
    /// Waits for an API that is restarting.
    pub(crate) kubernetes: Kubernetes,
    /// Tries each server once.
    pub kubernetes_no_retry: Kubernetes,
    pub(crate) deployer: Deployer,
}

impl Context {
    pub(crate) fn new(
        config: Arc<Config>,
        environment: LocalEnvironment,
        servers: &Arc<impl Servers>,
        lock: Arc<dyn ClusterLock>,
        management: Option<Arc<Management>>,
    ) -> Result<Self, Failure> {
        let LocalEnvironment { secrets, providers, folder, cache, prompter, .. } = environment;
        let ssh = Ssh::new(folder.clone(), Arc::clone(&secrets), prompter);
        let missing = ssh.missing_files(
            config.nodes_and_templates().filter(|node| !node.skip).map(|node| &node.connection.credentials),
        );
        if !missing.is_empty() {
            let each =
                missing.iter().map(|(key, path)| format!("`{key}` names {}, which does not exist", path.display()));
            return Err(ErrorCode::InvalidInput.because(each.collect::<Vec<_>>().join("; ")));
        }
        let pod_network = PodNetwork::of(&config.cluster.network.cni);
        let kubernetes = |patience| {
            let client = failover::client(Arc::clone(servers), Arc::clone(&lock), patience);
            Kubernetes::new(client, &config, pod_network.clone())
        };
        Ok(Context {
            deployer: Deployer {
                kubernetes: kubernetes(Duration::from_secs(15)),
                folder: folder.clone(),
                cache,
                secrets: Arc::clone(&secrets),
                helm: Helm::new(Trust::Own, Arc::clone(&secrets)),
                gateway: Gateway { servers: servers.clone(), lock: Arc::clone(&lock) },
            },
            kubernetes: kubernetes(API_PATIENCE),
            kubernetes_no_retry: kubernetes(Duration::ZERO),
            fleet: Fleet::new(providers, Arc::clone(&config), ssh, Arc::clone(&secrets), management),
            config,
            secrets,
            folder,
        })
    }

    pub(crate) fn has_bucket(&self) -> bool {
        self.config.cluster.snapshots.s3.is_some()
    }

    pub fn s3(&self) -> Result<S3, Failure> {
        S3::new(self.config.cluster.snapshots.s3.as_ref().ok_or("the file has no `snapshots.s3`")?, &self.secrets)
    }
}
