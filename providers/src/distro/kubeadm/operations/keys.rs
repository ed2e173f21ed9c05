//! Changes a server's keys for Secrets, and has the Secrets stored under a new one.

use std::collections::BTreeSet;

use clusterplan_engine::backend::Step;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::keyring::{KeyStep, SecretsKey};
use clusterplan_engine::types::words;

use crate::distro::kubeadm::distribution::Kubeadm;
use crate::distro::kubeadm::encryption::{self, KeyFile};
use crate::live::linux::{LinuxDriver, NodeSession};
use crate::util::wait::{self, API_PATIENCE};

const SECRETS_IN_ETCD: &str = "/registry/secrets/";

impl NodeSession<'_, Kubeadm> {
    /// The keys for a server that has none while the cluster turns encryption on, and otherwise nothing.
    pub fn interim_keys(&self) -> Result<String, Failure> {
        let cluster = &self.step.desired.cluster;
        let mut servers = self.driver.installations_of(&cluster.name).into_iter();
        match cluster.api.secrets_encryption && servers.any(|server| server.has_etcd_data && !server.encrypts_secrets())
        {
            true => Ok(KeyFile::new(SecretsKey::PLAINTEXT)?.text()),
            false => Ok(String::new()),
        }
    }

    pub async fn change_keys(&self, step: KeyStep, key: SecretsKey) -> Result<(), Failure> {
        let files = self.driver.key_files(self.step).await?;
        let own = self.driver.visited(&self.target.host)?.findings.details.key_file.ok_or("the server has no keys")?;
        let secrets: BTreeSet<_> = files.iter().filter_map(|file| file.secret(key)).collect();
        let objection = match step {
            _ if secrets.len() > 1 => Some(format!("the servers hold different secrets as {key}")),
            KeyStep::Add => None,
            KeyStep::Use => (files.len() > 1 && files.iter().any(|file| file.secret(key).is_none()))
                .then(|| format!("not every server can read with {key}; plan again")),
            KeyStep::RetireOthers if files.iter().any(|file| file.keyring().writes_with != key) => {
                Some(format!("not every server writes with {key}; plan again"))
            }
            KeyStep::RetireOthers => unconverted(&self.driver.secrets_not_under(key, self.step).await?, key),
        };
        if let Some(cause) = objection {
            return Err(ErrorCode::Refused.because(format!("{cause}; no key was changed")));
        }
        let secret = secrets.first().map_or_else(encryption::new_secret, |secret| Ok((*secret).to_owned()))?;
        let script = self.script().set("key_file", own.after(step, key, secret).text());
        self.hand_over_vip().await;
        self.run_until_healthy(script.then("guard; replace_keys")).await
    }
}

fn unconverted(names: &[String], key: SecretsKey) -> Option<String> {
    (!names.is_empty()).then(|| format!("etcd does not hold the Secrets {} under {key}", words::list(names, 5)))
}

impl LinuxDriver<Kubeadm> {
    /// The key files of all of etcd's members, as they are now.
    async fn key_files(&self, step: &Step<'_>) -> Result<Vec<KeyFile>, Failure> {
        let (servers, mut files) = (self.control_plane.servers(), Vec::new());
        for member in self.control_plane.until_members(step, API_PATIENCE).await? {
            let unknown = || Failure::new(format!("the keys of {} are unknown; plan again", member.name()));
            let server =
                servers.iter().find(|server| member.node.as_ref() == Some(&server.name)).ok_or_else(unknown)?;
            let visited = self.visited(&server.host)?;
            let findings = self.inspect(&server.host, visited.link, visited.node.as_ref()).await?;
            files.push(findings.details.key_file.ok_or_else(unknown)?);
        }
        Ok(files)
    }

    /// As NAMESPACE/NAME. Only etcd can tell, since the API decrypts them.
    async fn secrets_not_under(&self, key: SecretsKey, step: &Step<'_>) -> Result<Vec<String>, Failure> {
        let prefix = encryption::prefix(key);
        let read = || async {
            let (_, server) = self.control_plane.members().await?;
            let stored =
                server.etcd()?.test_values(SECRETS_IN_ETCD, |value| value.starts_with(prefix.as_bytes())).await?;
            if stored.is_empty() && self.context.kubernetes.has_secrets().await? {
                return Err(ErrorCode::Refused.because(format!("the Secrets are not in etcd under {SECRETS_IN_ETCD}")));
            }
            Ok(Some(stored.into_iter().filter(|(_, is_under)| !is_under).map(|(name, _)| name).collect()))
        };
        wait::until(step, "etcd to show the Secrets", read).await
    }

    pub async fn rewrite_secrets(&self, key: SecretsKey, step: &Step<'_>) -> Result<(), Failure> {
        let names = self.secrets_not_under(key, step).await?;
        (step.note)(format!("storing {} again", words::count(names.len(), "Secret")));
        self.context.kubernetes.store_secrets_again(&names, step).await?;
        unconverted(&self.secrets_not_under(key, step).await?, key).map_or(Ok(()), |cause| Err(cause.into()))
    }
}
