//! What must hold of a node before a rollout goes on.

use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::observed::PodState;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{KubeName, Role};
use k8s_openapi::api::core::v1::Pod;
use tokio::time::Instant;

use super::session::MachineSession;
use crate::distro::talos::cluster::TalosDriver;
use crate::distro::talos::machine_config::{CONTROL_PLANE, MachineConfig};
use crate::kubernetes::kubeconfig::Kubeconfig;
use crate::kubernetes::pods::{MirrorPod, manifest_hash, state_of};
use crate::util::wait;

/// A change of its settings that has not replaced a pod by then does not concern it.
const REPLACEMENT_TIME: Duration = Duration::from_secs(120);

pub async fn check(driver: &TalosDriver, node: &KubeName, step: &Step<'_>) -> Result<(), Failure> {
    driver.members().await?;
    let access = driver.admin.get().cloned().zip(driver.servers.apis().first().copied());
    let (identity, api) = access.ok_or_else(|| Failure::new("no server is known"))?;
    let (name, url) = (driver.context.config.cluster.name.clone(), format!("https://{api}"));
    let kubeconfig = Kubeconfig { name, user: None, identity, url, is_certified: false };
    crate::kubernetes::check::run(&kubeconfig, &driver.context.folder, node, step).await
}

impl MachineSession<'_> {
    /// How long a node that has been in the cluster gets to be healthy again.
    pub fn patience(&self) -> Duration {
        self.driver.talos.timeout.min(wait::LIMIT)
    }

    async fn mirror_pod(&self, name: &str) -> Result<Pod, Failure> {
        let mirror = MirrorPod::of_control_plane(name, &self.node.kube_name);
        Ok(self.driver.context.kubernetes_no_retry.mirror_pod(&mirror).await?.unwrap_or_default())
    }

    /// The pods that the new configuration replaces, as they are now. Without an API there are none to see.
    pub async fn control_plane_pods(&self, old: &MachineConfig, new: &MachineConfig) -> Vec<(&'static str, Pod)> {
        let mut pods = Vec::new();
        let differs = |path: String| old.at(&path) != new.at(&path);
        for (name, _) in CONTROL_PLANE.into_iter().filter(|(_, key)| differs(format!("/cluster/{key}"))) {
            pods.extend(self.mirror_pod(name).await.map(|pod| (name, pod)));
        }
        pods
    }

    /// Waits for each pod to show a new manifest, since the former pod stays Ready for a while after a bad change.
    pub async fn until_replaced(&self, pods: &[(&str, Pod)]) -> Result<(), Failure> {
        let began = Instant::now();
        for (name, former) in pods {
            let is_replaced = || async {
                Ok((began.elapsed() > REPLACEMENT_TIME
                    || manifest_hash(&self.mirror_pod(name).await?) != manifest_hash(former))
                .then_some(()))
            };
            wait::until(self.step, &format!("{name} to be replaced"), is_replaced).await?;
        }
        Ok(())
    }

    /// Waits for the new kubelet's heartbeats, since a Node stays Ready for a while after a bad change.
    pub async fn until_kubelet_reports(&self) -> Result<(), Failure> {
        let kubernetes = &self.driver.context.kubernetes_no_retry;
        // The first is from before the change, the second may be the former kubelet's last, and the third may
        // precede the new one's first report.
        let mut last = None;
        for _ in 0..4 {
            let is_new = || async {
                Ok(kubernetes.last_heartbeat(&self.node.kube_name).await?.filter(|heartbeat| Some(*heartbeat) != last))
            };
            last = Some(wait::within(self.patience(), self.step, "the kubelet's heartbeat", is_new).await?);
        }
        Ok(())
    }

    pub async fn until_healthy(&self, limit: Duration) -> Result<(), Failure> {
        let (driver, name) = (self.driver, &self.node.kube_name);
        let is_server = self.node.role == Role::Server;
        if is_server {
            let has_vote = || async {
                driver.enlist(&self.inspect().await?).await?;
                let (members, _) = driver.members().await?;
                Ok(members.iter().any(|member| member.is_healthy_voter_of(name)).then_some(()))
            };
            wait::within(limit, self.step, "etcd to count the server as a healthy voter", has_vote).await?;
        }
        let is_ready = || async {
            // From Talos 1.13 a machine answers while it installs itself, and then reboots. So its boot is read each time.
            let boot = self.boot_id().await?;
            // In this order, so that the readiness is this boot's.
            if driver.context.kubernetes_no_retry.boot_id(name).await? != Some(boot) {
                return Ok(None);
            }
            let Some(node) = driver.context.kubernetes_no_retry.node(name).await?.filter(|node| node.ready) else {
                return Ok(None);
            };
            Ok(Some(self.running().await?).filter(|running| node.version == running.config.kubernetes_version()))
        };
        let running = wait::within(limit, self.step, "the Node to be Ready", is_ready).await?;
        for pod in running.config.control_plane_pods() {
            let is_ready = || async {
                match state_of(&self.mirror_pod(pod).await?) {
                    PodState::Ready => Ok(Some(())),
                    state => Err(Failure::new(format!("it is {state}"))),
                }
            };
            wait::within(limit, self.step, pod, is_ready).await?;
        }
        Ok(())
    }
}
