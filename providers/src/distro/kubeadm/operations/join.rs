//! Founding the cluster, joining it, and founding it again from a snapshot.

use std::time::Duration;

use clusterplan_engine::config::Cni;
use clusterplan_engine::observed::{Phase, Record};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::keyring::SecretsKey;
use clusterplan_engine::types::names::ClusterId;
use serde_json::json;

use crate::distro::kubeadm::distribution::Kubeadm;
use crate::distro::kubeadm::encryption::KeyFile;
use crate::distro::kubeadm::{configuration, flannel, layout};
use crate::linux::Script;
use crate::live::linux::{LinuxDistribution, NodeSession};
use crate::util::wait;

const READ_KEYS_TIME: Duration = Duration::from_secs(60);

/// A kubeconfig that trusts the cluster's authority. With a token, it is the one by which a kubelet asks for its certificate.
pub fn kubeconfig(endpoint: &str, token: Option<&str>) -> String {
    let mut cluster =
        json!({ "server": format!("https://{endpoint}"), "certificate-authority": format!("{}/ca.crt", layout::PKI) });
    let mut file = json!({ "apiVersion": "v1", "kind": "Config" });
    if let Some(token) = token {
        cluster["tls-server-name"] = "kubernetes".into();
        file["users"] = json!([{ "name": "bootstrap", "user": { "token": token } }]);
        file["contexts"] = json!([{ "name": "bootstrap", "context": { "cluster": "cluster", "user": "bootstrap" } }]);
        file["current-context"] = "bootstrap".into();
    }
    // kubeadm's discovery wants its one cluster to have no name.
    file["clusters"] = json!([{ "name": token.map_or("", |_| "cluster"), "cluster": cluster }]);
    file.to_string()
}

impl NodeSession<'_, Kubeadm> {
    pub async fn bootstrap(&self, record: &Record) -> Result<(), Failure> {
        let cluster_id = self.founding_id()?;
        let key = self.step.desired.cluster.api.secrets_key.unwrap_or(SecretsKey::FIRST);
        self.note("running kubeadm init");
        self.run(self.founding_script(&cluster_id, Phase::Founding, key)?.then("bootstrap")).await?;
        self.reconnect().await?;
        let network = &self.step.desired.cluster.network;
        if network.cni == Cni::Flannel {
            flannel::apply(&self.driver.context.kubernetes, network).await?;
        }
        self.finish(&cluster_id, record).await
    }

    pub async fn reset(&self, record: &Record) -> Result<(), Failure> {
        let cluster_id = self.restored_id()?;
        self.note("restoring etcd");
        // A snapshot without keys holds its Secrets unencrypted.
        let script = self.founding_script(&cluster_id, Phase::Joining, SecretsKey::PLAINTEXT)?;
        self.run(self.restoring(script)?.then("reset_server")).await?;
        self.reconnect().await?;
        self.finish(&cluster_id, record).await
    }

    fn founding_script(&self, cluster_id: &ClusterId, phase: Phase, key: SecretsKey) -> Result<Script, Failure> {
        let encrypts = self.step.desired.cluster.api.secrets_encryption;
        Ok(Kubeadm::script_with_files(self)?
            .set("key_file", if encrypts { KeyFile::new(key)?.text() } else { String::new() })
            .set("entering_marker", self.marker(cluster_id, phase))
            .set("proxy", self.lone_proxy_configuration()?))
    }

    pub async fn join(&self, record: &Record) -> Result<(), Failure> {
        let (driver, name, cluster) = (self.driver, &self.node.kube_name, &self.step.desired.cluster);
        let kubernetes = &driver.context.kubernetes;
        let (peer, _) = wait::until(self.step, "a healthy server to join through", || self.healthy_peer()).await?;
        // The keys go from host to host over SSH, so they are never stored in the cluster. An agent gets no private one.
        let read = driver.script(None, READ_KEYS_TIME).set("role", self.node.role.as_str());
        let keys = read
            .then(r#"[ "$role" = server ] || shared_keys=ca.crt; tar -C $pki -c $shared_keys | base64"#)
            .run(&peer.link)
            .await?;

        // First, so that a join that is cut short can be found and undone from any clone.
        kubernetes.write_record(record).await?;
        // kubeadm refuses a name that is Ready, as it still is after a restore or an unfinished join.
        if kubernetes.node(name).await?.is_some() {
            self.run(self.script().then("claim; stop_components")).await?;
            kubernetes.mark_not_ready(name).await?;
        }
        let members = driver.control_plane.until_members(self.step, wait::LIMIT).await?;
        let is_member = members.iter().any(|member| member.node.as_ref() == Some(name));
        let token = kubernetes.create_bootstrap_token().await?;
        let script = Kubeadm::script_with_files(self)?
            .set("entering_marker", self.marker(&peer.keys.cluster_id, Phase::Joining))
            .set("keys", keys)
            .set("key_file", self.interim_keys()?)
            .set("is_member", is_member.to_string())
            .set("proxy", self.proxy_configuration().await?)
            .set("discovery_kubeconfig", kubeconfig(&configuration::endpoint(cluster), None))
            .set(
                "join_config",
                configuration::join(cluster, &self.attached()?, self.address()?, &token.text()).to_string(),
            );
        self.note("running kubeadm join");
        let joined = self.run(script.then("join")).await;
        joined.and(kubernetes.delete_bootstrap_token(&token).await)?;
        self.finish(&peer.keys.cluster_id, record).await
    }

    async fn finish(&self, cluster_id: &ClusterId, record: &Record) -> Result<(), Failure> {
        self.until_healthy(None).await?;
        self.finish_join(Kubeadm::script_with_files(self)?.then("guard"), cluster_id, record).await
    }
}
