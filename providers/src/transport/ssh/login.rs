//! Logs in with an agent's keys or with key files. A passphrase is asked for last, and once.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::words;
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{self, HashAlg, PrivateKey, PrivateKeyWithHashAlg};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::client::Link;
use super::error::SshError;
use super::route::{Guest, GuestKey};
use super::session::Session;
use super::settings::Settings;

/// Long enough to touch a hardware key.
const ATTEMPT: Duration = Duration::from_secs(60);

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Known without a passphrase. IdentityFile may also name just the public half of an agent's key.
fn public_half(file: &Path) -> Option<KeyData> {
    let private = || PrivateKey::from_openssh(std::fs::read(file).ok()?).ok().map(|key| key.public_key().clone());
    let public = keys::load_public_key(file.with_added_extension("pub"))
        .or_else(|_| keys::load_public_key(file))
        .ok()
        .or_else(private);
    public.map(|key| key.key_data().clone())
}

fn key_of(identity: &AgentIdentity) -> &KeyData {
    match identity {
        AgentIdentity::PublicKey { key, .. } => key.key_data(),
        AgentIdentity::Certificate { certificate, .. } => certificate.public_key(),
    }
}

struct Login<'a> {
    session: &'a mut Session,
    settings: &'a Settings,
    /// What was offered or could not be, for the error.
    tried: Vec<String>,
}

impl Link {
    pub(super) async fn log_in(&self, session: &mut Session, settings: &Settings) -> Result<(), SshError> {
        let files: Vec<(&PathBuf, Option<KeyData>)> = settings
            .identity_files
            .iter()
            .filter(|file| file.is_file())
            .map(|file| (file, public_half(file)))
            .collect();
        let is_named = |identity: &AgentIdentity| files.iter().any(|(_, key)| key.as_ref() == Some(key_of(identity)));
        let mut agent = connect_agent(settings).await;
        let identities = agent.as_ref().map(|(_, identities)| identities.clone()).unwrap_or_default();
        let (named, others): (Vec<_>, Vec<_>) = identities.iter().partition(|identity| is_named(identity));
        let mut login = Login { session, settings, tried: Vec::new() };

        if let Some(Guest { key: Some(GuestKey::Text(text)), .. }) = &self.route.guest
            && let Ok(key) = keys::decode_secret_key(text, None)
            && login.with_file(Path::new("its provider's key"), Arc::new(key)).await
        {
            return Ok(());
        }
        // Named keys go first: sshd hangs up after a few refusals.
        if login.with_agent(agent.as_mut(), &named).await {
            return Ok(());
        }
        let mut locked = Vec::new();
        for (file, public) in &files {
            let is_in_agent = named.iter().any(|identity| Some(key_of(identity)) == public.as_ref());
            match keys::load_secret_key(file, None) {
                Ok(key) => {
                    if login.with_file(file, Arc::new(key)).await {
                        return Ok(());
                    }
                }
                Err(_) if is_in_agent => {}
                Err(_) if is_encrypted(file) => locked.push(file),
                Err(error) => login.tried.push(format!("{} (unreadable: {error})", name_of(file))),
            }
        }
        if !settings.identities_only && login.with_agent(agent.as_mut(), &others).await {
            return Ok(());
        }
        for file in locked {
            match self.unlock(file).await {
                Ok(key) => {
                    if login.with_file(file, key).await {
                        return Ok(());
                    }
                }
                Err(why) => login.tried.push(format!("{} ({why})", name_of(file))),
            }
        }
        // Tailscale SSH and its like let a known peer in with no key at all.
        if timeout(ATTEMPT, login.session.authenticate_none(&settings.user))
            .await
            .is_ok_and(|answer| answer.is_ok_and(|result| result.success()))
        {
            return Ok(());
        }
        let tried = if login.tried.is_empty() {
            "there was no key to offer".into()
        } else {
            format!("tried {}", words::list(login.tried, 6))
        };
        let (user, host) = (&settings.user, &settings.hostname);
        Err(SshError::unreachable(format!(
            "{host} refused the login as {user}: {tried}; check `ssh.user` and `ssh.key`, or add the key to your agent"
        )))
    }

    async fn unlock(&self, file: &Path) -> Result<Arc<PrivateKey>, Failure> {
        let mut keyring = self.ssh.unlocked_keys.lock().await;
        if let Some(known) = keyring.get(file) {
            return known.clone();
        }
        let question = format!("Passphrase for {}:", file.display());
        let passphrase = match &self.route.credentials.passphrase {
            Some(secret) => self.ssh.secrets.reveal(secret),
            None => self
                .ssh
                .ask(move |prompter| prompter.secret(&question))
                .await
                .ok_or("it has a passphrase: set `ssh.passphrase`".into()),
        };
        let key = passphrase
            .and_then(|passphrase| {
                keys::load_secret_key(file, Some(&passphrase)).map_err(|_| "wrong passphrase".into())
            })
            .map(Arc::new);
        keyring.insert(file.to_owned(), key.clone());
        key
    }

    /// The public halves of the key files that a login would offer or, if there are none, of the agent's keys.
    pub async fn public_keys(&self) -> Result<Vec<String>, SshError> {
        let settings = self.settings().await?;
        let in_any_format = |file: &PathBuf| {
            public_half(file).or_else(|| Some(keys::load_secret_key(file, None).ok()?.public_key().key_data().clone()))
        };
        let mut found: Vec<KeyData> =
            settings.identity_files.iter().filter(|file| file.is_file()).filter_map(in_any_format).collect();
        if found.is_empty() && !settings.identities_only {
            found.extend(connect_agent(settings).await.iter().flat_map(|(_, all)| all).map(key_of).cloned());
        }
        Ok(found.into_iter().filter_map(|key| keys::PublicKey::from(key).to_openssh().ok()).collect())
    }
}

fn is_encrypted(file: &Path) -> bool {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    text.contains("ENCRYPTED") || PrivateKey::from_openssh(&text).is_ok_and(|key| key.is_encrypted())
}

/// Without its folder, because a cause can end up in a plan.
fn name_of(file: &Path) -> String {
    file.file_name().unwrap_or_default().display().to_string()
}

type Agent = (AgentClient<UnixStream>, Vec<AgentIdentity>);

async fn connect_agent(settings: &Settings) -> Option<Agent> {
    let mut client = AgentClient::connect_uds(settings.agent.as_ref()?).await.ok()?;
    let identities = timeout(ATTEMPT, client.request_identities()).await.ok()?.ok()?;
    Some((client, identities))
}

impl Login<'_> {
    async fn hash_for(&self, key: &KeyData) -> Option<HashAlg> {
        key.rsa()?;
        // No hash would mean SHA-1, which a server that names none most likely refuses.
        self.session.best_supported_rsa_hash().await.ok().flatten().unwrap_or(Some(HashAlg::Sha512))
    }

    async fn with_agent(&mut self, agent: Option<&mut Agent>, identities: &[&AgentIdentity]) -> bool {
        let Some((agent, _)) = agent else { return false };
        for identity in identities {
            let (user, hash) = (&self.settings.user, self.hash_for(key_of(identity)).await);
            let attempt = async {
                match identity {
                    AgentIdentity::PublicKey { key, .. } => {
                        self.session.authenticate_publickey_with(user, key.clone(), hash, agent).await
                    }
                    AgentIdentity::Certificate { certificate, .. } => {
                        self.session.authenticate_certificate_with(user, certificate.clone(), hash, agent).await
                    }
                }
            };
            if timeout(ATTEMPT, attempt).await.is_ok_and(|answer| answer.is_ok_and(|result| result.success())) {
                return true;
            }
        }
        self.tried.extend((!identities.is_empty()).then(|| words::count(identities.len(), "agent key")));
        false
    }

    async fn with_file(&mut self, file: &Path, key: Arc<PrivateKey>) -> bool {
        self.tried.push(name_of(file));
        let user = &self.settings.user;
        let hash = self.hash_for(key.public_key().key_data()).await;
        let certificates = self.settings.certificate_files.iter().cloned().chain([with_suffix(file, "-cert.pub")]);
        let certificate = certificates
            .filter_map(|path| keys::load_openssh_certificate(path).ok())
            .find(|certificate| certificate.public_key() == key.public_key().key_data());
        let attempt = async {
            if let Some(certificate) = certificate
                && self
                    .session
                    .authenticate_openssh_cert(user, PrivateKeyWithHashAlg::new(Arc::clone(&key), hash), certificate)
                    .await?
                    .success()
            {
                return Ok(true);
            }
            self.session
                .authenticate_publickey(user, PrivateKeyWithHashAlg::new(key, hash))
                .await
                .map(|result| result.success())
        };
        matches!(timeout(ATTEMPT, attempt).await, Ok(Ok(true)))
    }
}
