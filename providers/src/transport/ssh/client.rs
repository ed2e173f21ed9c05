//! The connections to all hosts, and what they share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use clusterplan_engine::types::connection::Credentials;
use clusterplan_engine::types::destination::Destination;
use clusterplan_engine::types::failure::Failure;
use russh::ChannelStream;
use russh::client::Msg;
use russh::keys::PrivateKey;
use tokio::sync::Semaphore;

use super::error::SshError;
use super::route::{Guest, Hop, Route};
use super::session::{Attempt, Session};
use super::settings::Settings;
use crate::local::{Folder, Prompter, Secrets};

/// The standard input and output of a script, or a forwarded connection.
pub type Stream = ChannelStream<Msg>;

/// What all connections share.
pub struct Ssh {
    pub(super) folder: Folder,
    pub(super) secrets: Arc<Secrets>,
    pub(super) prompter: Arc<dyn Prompter>,
    pub(super) links: Mutex<HashMap<Route, Arc<Link>>>,
    /// Key files that needed a passphrase, or why they stay locked.
    pub(super) unlocked_keys: tokio::sync::Mutex<HashMap<PathBuf, Result<Arc<PrivateKey>, Failure>>>,
    /// A sudo password that was typed at the prompt. It is asked for once, and offered to each host that wants one.
    pub(super) typed_sudo_password: tokio::sync::OnceCell<Option<String>>,
    /// Keeps helper processes within a small limit on open files.
    pub(super) processes: Semaphore,
    pub(super) handshakes: Semaphore,
    /// Held while a question is on the terminal.
    pub(super) terminal: tokio::sync::Mutex<()>,
}

impl Ssh {
    pub fn new(folder: Folder, secrets: Arc<Secrets>, prompter: Arc<dyn Prompter>) -> Arc<Self> {
        Arc::new(Ssh {
            folder,
            secrets,
            prompter,
            links: Mutex::default(),
            unlocked_keys: tokio::sync::Mutex::default(),
            typed_sudo_password: tokio::sync::OnceCell::new(),
            processes: Semaphore::new(8),
            handshakes: Semaphore::new(64),
            terminal: tokio::sync::Mutex::new(()),
        })
    }

    /// The key and config files that are named and do not exist, each once.
    pub fn missing_files<'a>(&self, all: impl Iterator<Item = &'a Credentials>) -> Vec<(&'static str, PathBuf)> {
        let named = all.flat_map(|credentials| [("ssh.key", &credentials.key), ("ssh.config", &credentials.config)]);
        let named: std::collections::BTreeSet<_> =
            named.filter_map(|(key, path)| Some((key, path.as_ref()?))).collect();
        named
            .into_iter()
            .map(|(key, path)| (key, self.folder.locate(path)))
            .filter(|(_, path)| !path.exists())
            .collect()
    }

    /// Links refer back to this, so their connections would otherwise outlive every user.
    pub fn close(&self) {
        crate::util::lock(&self.links).clear();
    }

    /// The link to a host. It connects when it is first used.
    pub fn link(
        self: &Arc<Self>,
        destination: &Destination,
        credentials: &Credentials,
        guest: Option<Guest>,
    ) -> Arc<Link> {
        self.link_by(Route {
            destination: destination.clone(),
            credentials: credentials.clone(),
            hop: Hop::Target,
            guest,
        })
    }

    pub(super) fn link_by(self: &Arc<Self>, route: Route) -> Arc<Link> {
        let mut links = crate::util::lock(&self.links);
        let new = |route: &Route| Link {
            ssh: Arc::clone(self),
            route: route.clone(),
            settings: tokio::sync::OnceCell::new(),
            session: tokio::sync::Mutex::default(),
            commands: Semaphore::new(4),
            sudo_refusal: Mutex::default(),
        };
        Arc::clone(links.entry(route).or_insert_with_key(|route| Arc::new(new(route))))
    }

    pub(super) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&dyn Prompter) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let _turn = self.terminal.lock().await;
        let prompter = Arc::clone(&self.prompter);
        tokio::task::spawn_blocking(move || question(prompter.as_ref())).await.ok().flatten()
    }
}

/// The way to one host. It connects again if the connection has died.
pub struct Link {
    pub(super) ssh: Arc<Ssh>,
    pub(super) route: Route,
    pub(super) settings: tokio::sync::OnceCell<Settings>,
    pub(super) session: tokio::sync::Mutex<Attempt>,
    /// Stays below sshd's MaxSessions.
    pub(super) commands: Semaphore,
    /// Kept so that a wrong password is tried once, and locks no account.
    pub(super) sudo_refusal: Mutex<Option<SshError>>,
}

impl Link {
    pub async fn settings(&self) -> Result<&Settings, SshError> {
        self.settings.get_or_try_init(|| Settings::resolve(&self.ssh, &self.route)).await
    }

    /// The name or address that the host's alias stands for.
    pub async fn hostname(&self) -> Result<&str, SshError> {
        Ok(&self.settings().await?.hostname)
    }

    /// Whether it leads to a port on some machine's loopback, which says nothing of the host's own address.
    pub fn is_tunnelled(&self) -> bool {
        self.route.destination.host.as_str() == "127.0.0.1"
    }

    /// Connects, if need be.
    pub async fn is_open(&self) -> bool {
        self.session().await.is_ok()
    }

    /// Lets go of a connection that a reboot has left dead, without waiting to be told.
    pub async fn disconnect(&self) {
        *self.session.lock().await = Attempt::None;
    }

    /// A TCP connection that the host makes on our behalf.
    pub async fn forward(&self, host: &str, port: u16) -> Result<Stream, SshError> {
        let session: Arc<Session> = self.session().await?;
        let name = self.route.destination.host.as_str();
        let opening = session.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0);
        match tokio::time::timeout(self.settings().await?.connect_timeout, opening).await {
            Ok(Ok(channel)) => Ok(channel.into_stream()),
            Ok(Err(russh::Error::ChannelOpenFailure(russh::ChannelOpenFailure::AdministrativelyProhibited))) => {
                Err(SshError::refused(format!(
                    "sshd on {name} forbids forwarding; set `AllowTcpForwarding local` in its sshd_config"
                )))
            }
            Ok(Err(russh::Error::ChannelOpenFailure(_))) | Err(_) => {
                Err(SshError::unreachable(format!("from {name}, nothing answers at {host} port {port}")))
            }
            Ok(Err(error)) => Err(SshError::unreachable(format!("the connection to {name} was lost: {error}"))),
        }
    }
}
