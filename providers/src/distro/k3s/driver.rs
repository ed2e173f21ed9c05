//! K3s on Linux hosts.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use clusterplan_engine::config::{Cluster, Node};
use clusterplan_engine::observed::{Record, Snapshot};
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::{DistributionKind, KubeName, Role};

use super::artifacts::{self, Architecture};
use super::distribution::K3s;
use super::probe::{self, Details, Tokens};
use super::settings::texts_of;
use super::snapshots::TOKEN_ENDINGS;
use super::{config, files, layout, token};
use crate::linux::files::{data_drop_in, listing};
use crate::linux::{Edition, Report, Script};
use crate::live::Import;
use crate::live::linux::artifacts::{Asset, Release};
use crate::live::linux::control_plane::Server;
use crate::live::linux::findings::Findings;
use crate::live::linux::{LinuxDistribution, LinuxDriver, NodeSession, RestartOptions};
use crate::live::snapshots::Verification;

#[async_trait]
impl LinuxDistribution for K3s {
    const KIND: DistributionKind = DistributionKind::K3s;
    const PROGRAM: &'static str = "K3s";
    const UNITS: &'static str = "k3s k3s-agent";
    const UPSTREAM: &'static str = artifacts::UPSTREAM;
    const CERTIFIES_LOOPBACK: bool = true;
    const PROBE: &'static str = include_str!("scripts/probe.sh");
    const RESTORE: &'static str = include_str!("scripts/restore.sh");
    const DOWNLOAD_NOTE: &'static str = "It holds all the cluster's secrets. Its tokens are beside it, if a server knew them. Keep the files together, and out of git.";
    const ALARM_CURE: &'static str = "for NOSPACE, run `systemctl restart k3s` on each server in turn, which defragments etcd and \
        clears it; for any other, `clusterplan snapshot restore`";
    /// K3s looks for its manifests every 15 s.
    const ADD_ON_DELAY: Duration = Duration::from_secs(20);

    type Details = Details;

    fn prelude(script: Script, node: Option<&Node>) -> Script {
        let given = |key| node.map(|node| texts_of(&node.settings, key)).unwrap_or_default();
        script
            .set("given_ips", given("node-ip").join(" ").replace(',', " "))
            .set("given_interface", given("flannel-iface").first().copied().unwrap_or_default())
            .set("snapshot_dir", given("etcd-snapshot-dir").concat())
            .then(include_str!("scripts/common.sh"))
            .then(include_str!("scripts/snapshots.sh"))
    }

    fn read(&self, report: &str, node: Option<&Node>, cluster: &Cluster) -> Result<Findings<Details>, Failure> {
        probe::read(report, &self.masker, node, cluster)
    }

    fn allows_cgroup_v1(node: &Node) -> bool {
        let passed = texts_of(&node.settings, "kubelet-arg");
        node.tuning.allows_cgroup_v1()
            || passed.iter().any(|flag| flag.trim_start_matches('-') == "fail-cgroupv1=false")
    }

    fn require_snapshots(server: &Findings<Self::Details>) -> Result<(), Failure> {
        match server.keys.as_ref().is_some_and(|keys| keys.etcd.is_none()) {
            true => Err(ErrorCode::Unsupported
                .because("a server on SQLite has no snapshots; copy /var/lib/rancher/k3s/server/db instead")),
            false => Ok(()),
        }
    }

    /// K3s names a member `NODE-` and eight hex digits.
    fn node_of(member: &str) -> Option<KubeName> {
        member.rsplit_once('-')?.0.parse().ok()
    }

    /// By the names that `disable` takes.
    fn component(deployment: &str) -> Option<&'static str> {
        let same = ["coredns", "traefik", "metrics-server"].into_iter().find(|name| *name == deployment);
        same.or((deployment == "local-path-provisioner").then_some("local-storage"))
    }

    async fn assets(release: &Release<'_>, architecture: &str) -> Result<Vec<Asset>, Failure> {
        artifacts::assets(release, Architecture::of(architecture).ok_or("K3s has no build for this host")?).await
    }

    fn node_prelude(session: &NodeSession<'_, Self>, script: Script) -> Script {
        script
            .set("own_join", session.own_url().map(|url| config::join_file_for(&url)).unwrap_or_default())
            .set("service", layout::service(session.node.role))
            .then(include_str!("scripts/service.sh"))
    }

    fn script_with_files(session: &NodeSession<'_, Self>) -> Result<Script, Failure> {
        let (cluster, node, secrets) =
            (&session.step.desired.cluster, session.attached()?, &session.driver.context.secrets);
        let of_server =
            session.step.desired.with_role(Role::Server).next().map_or(&node.settings, |server| &server.settings);
        let rendered = config::render(cluster, &node, secrets, Edition::Present)
            .and_then(|text| Ok((text, files::render(cluster, &node, of_server, secrets, Edition::Present)?)));
        let (config, extras) = rendered.map_err(|error| Failure::new(error.message))?;
        let script =
            session.script_with_uninstaller().set("config", config).set("unit", layout::unit(session.node.role));
        let drop_in = data_drop_in(&node, layout::service(session.node.role));
        let (path, text) = drop_in.map(|file| (file.path, file.text)).unwrap_or_default();
        Ok(script.set("extras", listing(&extras)).set("data_drop_in_path", path).set("data_drop_in", text))
    }

    async fn bootstrap(session: &NodeSession<'_, Self>, record: &Record) -> Result<(), Failure> {
        session.bootstrap(record).await
    }

    async fn join(session: &NodeSession<'_, Self>, record: &Record) -> Result<(), Failure> {
        session.join(record).await
    }

    async fn register(session: &NodeSession<'_, Self>, record: &Record) -> Result<(), Failure> {
        session.register(record).await
    }

    async fn start_script(session: &NodeSession<'_, Self>) -> Result<Script, Failure> {
        Ok(session.start_script().await)
    }

    async fn restart_script(session: &NodeSession<'_, Self>, options: RestartOptions) -> Result<Script, Failure> {
        session.restart_script(options).await
    }

    fn uninstall_script(session: &NodeSession<'_, Self>) -> Script {
        session.script_with_uninstaller()
    }

    /// K3s clears the node's password too, but only some time after the Node is gone; until then the name cannot join.
    async fn forget_node(driver: &LinuxDriver<Self>, name: &KubeName) -> Result<(), Failure> {
        driver.repoint_api_servers().await;
        driver.context.kubernetes.delete_system_secret(&format!("{name}.node-password.k3s")).await
    }

    async fn rotate_token(session: &NodeSession<'_, Self>) -> Result<(), Failure> {
        session.rotate_token().await
    }

    async fn stage_snapshot(session: &NodeSession<'_, Self>) -> Result<(), Failure> {
        session.stage_snapshot().await
    }

    async fn reset(session: &NodeSession<'_, Self>, record: &Record) -> Result<(), Failure> {
        session.reset(record).await
    }

    async fn rejoin(session: &NodeSession<'_, Self>, record: &Record) -> Result<(), Failure> {
        session.rejoin(record).await
    }

    fn companions(report: &Report<'_>) -> Vec<(&'static str, String)> {
        let tokens = TOKEN_ENDINGS.into_iter().zip(report.all("token")).filter(|(_, text)| !text.is_empty());
        tokens.map(|(ending, text)| (ending, format!("{}\n", token::password(text)))).collect()
    }

    async fn companions_of_stored(driver: &LinuxDriver<Self>, path: &Path) -> Vec<(&'static str, String)> {
        let tokens = driver.tokens_that_open(path).await.into_iter().flatten();
        TOKEN_ENDINGS.into_iter().zip(tokens.map(|token| token + "\n")).collect()
    }

    async fn bucket_through_server(driver: &LinuxDriver<Self>) -> Option<Result<Vec<Snapshot>, Failure>> {
        Some(driver.ask_k3s_for_bucket().await)
    }

    fn verify_snapshot(driver: &LinuxDriver<Self>, path: &Path, named: &Path) -> Verification {
        driver.verify(path, named)
    }

    async fn import(driver: &LinuxDriver<Self>) -> Result<Option<Import>, Failure> {
        driver.discover().await?.map(|members| Import::of_k3s(&members)).transpose()
    }

    async fn adoption_script(session: &NodeSession<'_, Self>) -> Result<Script, Failure> {
        session.adoption_script().await
    }
}

impl LinuxDriver<K3s> {
    pub(super) fn tokens_of(&self, server: &Server) -> Result<Tokens, Failure> {
        self.visited(&server.host)?
            .findings
            .details
            .tokens
            .ok_or_else(|| Failure::new(format!("{} has no token", server.name)))
    }
}
