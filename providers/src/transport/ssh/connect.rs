//! Opens a connection: directly, through jump hosts, or through a ProxyCommand.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use clusterplan_engine::types::connection::Credentials;
use clusterplan_engine::types::failure::{Failure, SKIP_ADVICE};
use futures::future::BoxFuture;
use russh::client;
use russh::kex;
use russh::keys::{HashAlg, PublicKey};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::client::Link;
use super::error::SshError;
use super::host_keys::{self, KnownKeys, Verdict};
use super::known_hosts;
use super::route::{Guest, Hop, HostKeyRule, Route};
use super::session::{Attempt, Session, Verifier};
use super::settings::{Proxy, Settings, UnknownKeys};

/// The cheapest comes first. Hosts in FIPS mode take only the NIST curves, and some take only ML-KEM.
const KEY_EXCHANGES: &[kex::Name] = &[
    kex::CURVE25519,
    kex::CURVE25519_PRE_RFC_8731,
    kex::MLKEM768X25519_SHA256,
    kex::ECDH_SHA2_NISTP256,
    kex::ECDH_SHA2_NISTP384,
    kex::ECDH_SHA2_NISTP521,
    kex::MLKEM768NISTP256_SHA256,
    kex::MLKEM1024NISTP384_SHA384,
    kex::EXTENSION_SUPPORT_AS_CLIENT,
    kex::EXTENSION_OPENSSH_STRICT_KEX_AS_CLIENT,
];

const MAX_JUMPS: usize = 8;
/// Hosts behind a dead jump host would otherwise each wait for that host in turn.
const REMEMBER_FAILURE_FOR: Duration = Duration::from_secs(2);

trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

impl Link {
    /// Boxed, because a jump host's session is opened by this same function.
    pub(super) fn session(&self) -> BoxFuture<'_, Result<Arc<Session>, SshError>> {
        Box::pin(async move {
            let mut attempt = self.session.lock().await;
            match &*attempt {
                Attempt::Open(session) if !session.is_closed() => return Ok(Arc::clone(session)),
                Attempt::Failed(error, at) if at.elapsed() < REMEMBER_FAILURE_FOR => return Err(error.clone()),
                _ => {}
            }
            let opened = self.open().await.map(Arc::new);
            *attempt = opened.clone().map_or_else(|error| Attempt::Failed(error, Instant::now()), Attempt::Open);
            opened
        })
    }

    async fn open(&self) -> Result<Session, SshError> {
        let settings = self.settings().await?;
        let mut known = known_hosts::look_up(settings).await?;
        if let Some(Guest { host_key: HostKeyRule::Pinned(text), .. }) = &self.route.guest {
            known.trust(
                PublicKey::from_openssh(text.trim())
                    .map_err(|_| SshError::unreachable("its provider gives a malformed host key".into()))?,
            );
        }
        tracing::debug!(user = settings.user, address = settings.hostname, port = settings.port, "connecting");
        let mut session = loop {
            match self.handshake(settings, &known).await? {
                (_, Some(Verdict::Refused(error))) => return Err(error),
                (Ok(session), Some(Verdict::Unknown(key))) => {
                    break host_keys::record(&key, settings).map(|()| session)?;
                }
                (Ok(session), _) => break session,
                // The question is put between two handshakes, so that no timeout runs while a person reads.
                (Err(_), Some(Verdict::Unknown(key))) if settings.unknown_keys != UnknownKeys::Accept => {
                    self.ask_about(&key, settings).await?;
                    host_keys::record(&key, settings)?;
                    known.trust(*key);
                }
                (Err(cause), _) => {
                    let (host, port) = (&settings.hostname, settings.port);
                    return Err(SshError::unreachable(format!(
                        "no SSH session with {host} port {port}: {cause}; check that `ssh` reaches it"
                    )));
                }
            }
        };
        self.log_in(&mut session, settings).await?;
        Ok(session)
    }

    async fn handshake(
        &self,
        settings: &Settings,
        known: &KnownKeys,
    ) -> Result<(Result<Session, Failure>, Option<Verdict>), SshError> {
        let transport = self.transport(settings).await?;
        let config = client::Config {
            preferred: russh::Preferred { kex: KEY_EXCHANGES.into(), ..known.preferences() },
            keepalive_interval: Some(Duration::from_secs(5)),
            keepalive_max: 4,
            ..client::Config::default()
        };
        let verdict = Arc::default();
        let verifier = Verifier {
            known: known.clone(),
            name: settings.known_as.clone(),
            accepts_unknown: settings.unknown_keys == UnknownKeys::Accept,
            verdict: Arc::clone(&verdict),
        };
        let _slot = self.ssh.handshakes.acquire().await;
        let session =
            match timeout(settings.connect_timeout * 2, client::connect_stream(Arc::new(config), transport, verifier))
                .await
            {
                Ok(session) => session.map_err(Failure::new),
                Err(_) => Err("the handshake timed out".into()),
            };
        let verdict = crate::util::lock(&verdict).take();
        Ok((session, verdict))
    }

    async fn ask_about(&self, key: &PublicKey, settings: &Settings) -> Result<(), SshError> {
        let unknown = format!(
            "the host key of {} is unknown ({} {})",
            settings.known_as,
            key.algorithm(),
            key.fingerprint(HashAlg::Sha256)
        );
        let question = format!("{unknown}. Trust it?");
        match settings.unknown_keys == UnknownKeys::Ask
            && self.ssh.ask(move |prompter| prompter.confirm(&question)).await == Some(true)
        {
            true => Ok(()),
            false => Err(SshError::refused(format!(
                "{unknown}; add it to known_hosts, or set `ssh.accept_new_host_keys = true`"
            ))),
        }
    }

    async fn transport(&self, settings: &Settings) -> Result<Box<dyn Transport>, SshError> {
        let (host, port) = (settings.hostname.as_str(), settings.port);
        match &settings.proxy {
            None => {
                let unreachable = |cause| {
                    SshError::unreachable(format!(
                        "{host} port {port} is unreachable: {cause}; check that it is up{SKIP_ADVICE}"
                    ))
                };
                let connecting = timeout(settings.connect_timeout, TcpStream::connect((host, port))).await;
                let stream = connecting
                    .map_err(|_| unreachable("no answer".to_owned()))?
                    .map_err(|error| unreachable(error.to_string()))?;
                drop(stream.set_nodelay(true));
                Ok(Box::new(stream))
            }
            Some(Proxy::Through(site)) => {
                Ok(Box::new(self.ssh.link(site, &self.route.credentials, None).forward(host, port).await?))
            }
            Some(Proxy::Jump(hops)) => {
                let stream = self.ssh.link_by(self.last_hop(hops)?).forward(host, port).await;
                Ok(Box::new(stream.map_err(|error| {
                    SshError::unreachable(format!("{host} is unreachable through its jump host: {error}"))
                })?))
            }
            Some(Proxy::Command(line)) => {
                let mut command = tokio::process::Command::new("sh");
                command.arg("-c").arg(format!("exec {line}")).stdin(Stdio::piped()).stdout(Stdio::piped());
                // Its own group, or Ctrl-C would cut the link under operations that are finishing.
                let child = command
                    .process_group(0)
                    .spawn()
                    .map_err(|error| SshError::unreachable(format!("cannot run ProxyCommand: {error}")))?;
                let pipes =
                    child.stdout.zip(child.stdin).ok_or(SshError::unreachable("ProxyCommand has no pipes".into()))?;
                Ok(Box::new(tokio::io::join(pipes.0, pipes.1)))
            }
        }
    }

    fn last_hop(&self, hops: &str) -> Result<Route, SshError> {
        let (through, last) =
            hops.rsplit_once(',').map_or((None, hops), |(earlier, last)| (Some(earlier.to_owned()), last));
        let depth = match self.route.hop {
            Hop::Target => 1,
            Hop::Jump { depth, .. } if depth < MAX_JUMPS => depth + 1,
            Hop::Jump { .. } => {
                return Err(SshError::unreachable(
                    "ProxyJump leads in a circle; exempt the jump host from it in ssh_config".into(),
                ));
            }
        };
        let destination = last
            .trim_start_matches("ssh://")
            .parse()
            .map_err(|hint| SshError::unreachable(format!("ProxyJump {last}: {hint}")))?;
        // Hosts that differ only in their sudo password share one connection to the jump host.
        let credentials = Credentials { sudo_password: None, ..self.route.credentials.clone() };
        Ok(Route { guest: None, destination, credentials, hop: Hop::Jump { through, depth } })
    }
}
