//! kubeadm on Linux hosts.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use clusterplan_engine::backend::Step;
use clusterplan_engine::config::{Cluster, Distribution, Node};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::Record;
use clusterplan_engine::plan::{Blocked, Plan};
use clusterplan_engine::types::destination::Hostname;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::keyring::{KeyStep, SecretsKey};
use clusterplan_engine::types::names::{DistributionKind, KubeName};

use super::distribution::Kubeadm;
use super::probe::{self, Details};
use super::{artifacts, import, registries, schedule, snapshots};
use crate::linux::Script;
use crate::live::Import;
use crate::live::linux::artifacts::{Asset, Release};
use crate::live::linux::findings::Findings;
use crate::live::linux::{LinuxDistribution, LinuxDriver, NodeSession, RestartOptions};
use crate::live::snapshots::Verification;

#[async_trait]
impl LinuxDistribution for Kubeadm {
    const KIND: DistributionKind = DistributionKind::Kubeadm;
    const PROGRAM: &'static str = "the kubelet";
    const UNITS: &'static str = "kubelet";
    const CONTROL_PLANE_PODS: &'static [&'static str] =
        &["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
    const UPSTREAM: &'static str = artifacts::UPSTREAM;
    /// Those of an adopted cluster do not, until their first restart.
    const CERTIFIES_LOOPBACK: bool = false;
    const PROBE: &'static str = include_str!("scripts/probe.sh");
    const RESTORE: &'static str = include_str!("scripts/restore.sh");
    const DOWNLOAD_NOTE: &'static str =
        "It holds all the cluster's secrets, and the keys of its authorities. Keep it private, and out of git.";
    const ALARM_CURE: &'static str = "for NOSPACE, `kubectl exec` into an etcd pod in kube-system, and run its `etcdctl defrag --cluster` \
        and `etcdctl alarm disarm` with the keys in /etc/kubernetes/pki/etcd; for any other, `clusterplan snapshot restore`";
    const ADD_ON_DELAY: Duration = Duration::ZERO;

    type Details = Details;

    fn prelude(script: Script, _: Option<&Node>) -> Script {
        schedule::with_functions(script)
    }

    fn read(&self, report: &str, node: Option<&Node>, cluster: &Cluster) -> Result<Findings<Details>, Failure> {
        probe::read(report, self.key(), node, cluster)
    }

    fn node_of(member: &str) -> Option<KubeName> {
        member.parse().ok()
    }

    fn component(deployment: &str) -> Option<&'static str> {
        (deployment == "coredns").then_some("coredns")
    }

    async fn assets(release: &Release<'_>, architecture: &str) -> Result<Vec<Asset>, Failure> {
        artifacts::assets(
            release,
            artifacts::architecture(architecture).ok_or("Kubernetes has no build for this host")?,
        )
        .await
    }

    fn node_prelude(session: &NodeSession<'_, Self>, script: Script) -> Script {
        let address = session.address().ok();
        script
            .set("role", session.node.role.as_str())
            .set("kube_name", session.node.kube_name.as_str())
            .set("address", address.map(|address| Hostname::from(address).bracketed()).unwrap_or_default())
            .set(
                "peer_url",
                address.map(|address| format!("https://{}", SocketAddr::new(address, 2380))).unwrap_or_default(),
            )
            .set("encrypts", session.step.desired.cluster.api.secrets_encryption.to_string())
            .set("containerd_header", registries::HEADER)
            .then(include_str!("scripts/runtime.sh"))
            .then(include_str!("scripts/addons.sh"))
            .then(include_str!("scripts/service.sh"))
            .then(include_str!("scripts/join.sh"))
    }

    fn script_with_files(session: &NodeSession<'_, Self>) -> Result<Script, Failure> {
        session.script_for(&session.step.desired.cluster, &session.attached()?)
    }

    async fn finish_staging(session: &NodeSession<'_, Self>) -> Result<(), Failure> {
        session.prepare_upgrade().await
    }

    async fn bootstrap(session: &NodeSession<'_, Self>, record: &Record) -> Result<(), Failure> {
        session.bootstrap(record).await
    }

    async fn join(session: &NodeSession<'_, Self>, record: &Record) -> Result<(), Failure> {
        session.join(record).await
    }

    async fn start_script(session: &NodeSession<'_, Self>) -> Result<Script, Failure> {
        Ok(session.script().then("guard; start_service"))
    }

    async fn restart_script(session: &NodeSession<'_, Self>, options: RestartOptions) -> Result<Script, Failure> {
        session.restart_script(options).await
    }

    async fn update_proxy(session: &NodeSession<'_, Self>) -> Result<(), Failure> {
        session.update_proxy().await
    }

    async fn change_keys(session: &NodeSession<'_, Self>, step: KeyStep, key: SecretsKey) -> Result<(), Failure> {
        session.change_keys(step, key).await
    }

    async fn rewrite_secrets(driver: &LinuxDriver<Self>, key: SecretsKey, step: &Step<'_>) -> Result<(), Failure> {
        driver.rewrite_secrets(key, step).await
    }

    fn uninstall_script(session: &NodeSession<'_, Self>) -> Script {
        session.script().then(include_str!("scripts/uninstall.sh"))
    }

    async fn stage_snapshot(session: &NodeSession<'_, Self>) -> Result<(), Failure> {
        let folder = tempfile::tempdir().map_err(Failure::local)?;
        let fetched = folder.path().join("snapshot");
        let upload = match session.name_in_s3()? {
            Some(name) => {
                let outcome = session.driver.context.s3()?.fetch(name, &fetched).await;
                outcome.map_err(|failure| failure.advise("nothing was stopped"))?;
                Some(fetched.as_path())
            }
            None => session.upload()?,
        };
        session.run_with(session.restoring(session.script())?.then("claim; stage_snapshot"), upload).await.map(drop)
    }

    fn verify_snapshot(driver: &LinuxDriver<Self>, path: &Path, _: &Path) -> Verification {
        snapshots::verify(path, driver.authority())
    }

    async fn reset(session: &NodeSession<'_, Self>, record: &Record) -> Result<(), Failure> {
        session.reset(record).await
    }

    async fn rejoin(session: &NodeSession<'_, Self>, record: &Record) -> Result<(), Failure> {
        session.clear_server().await?;
        session.join(record).await
    }

    fn preflight(driver: &LinuxDriver<Self>, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        driver.obstacles(plan, desired)
    }

    async fn import(driver: &LinuxDriver<Self>) -> Result<Option<Import>, Failure> {
        import::cluster_file(driver).await
    }

    async fn adoption_script(session: &NodeSession<'_, Self>) -> Result<Script, Failure> {
        let (cluster, node) = import::as_found(session).await?;
        let stamp = session.findings.details.stamp.as_deref().unwrap_or_default();
        Ok(session.script_for(&cluster, &node)?.set("seen_stamp", stamp))
    }
}
