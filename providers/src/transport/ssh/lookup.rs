//! Asks OpenSSH for a host's settings.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use super::client::Ssh;
use super::error::SshError;
use super::route::{Guest, GuestKey, Hop, HostKeyRule, Route};
use super::settings::{Proxy, Settings, UnknownKeys};
use crate::local::{self, expand_home};

async fn run_ssh(ssh: &Ssh, arguments: Vec<OsString>) -> Result<std::process::Output, SshError> {
    let _slot = ssh.processes.acquire().await;
    let output = Command::new("ssh").args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
    match tokio::time::timeout(Duration::from_secs(30), output).await {
        Ok(Ok(output)) => Ok(output),
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => {
            Err(SshError::missing_program(format!("cannot run `ssh`: {error}; install the OpenSSH client")))
        }
        Ok(Err(error)) => Err(SshError::unreachable(format!("cannot run `ssh`: {error}"))),
        Err(_) => Err(SshError::unreachable("`ssh` hangs; look for a slow `Match exec` in your ssh_config".into())),
    }
}

impl Settings {
    pub async fn resolve(ssh: &Ssh, route: &Route) -> Result<Self, SshError> {
        let Route { destination, credentials, hop, guest } = route;
        if let Some(Guest { through, host_key: HostKeyRule::Any, .. }) = guest {
            // The user's ssh_config has nothing to say about a port on loopback.
            let user = destination.user.as_ref().map_or("root", |user| user.as_str());
            let facts = format!(
                "user {user}\nport {}\nidentityagent none\nstricthostkeychecking no",
                destination.port.unwrap_or(22)
            );
            return Ok(Settings {
                proxy: through.clone().map(Proxy::Through),
                ..Settings::parse(&facts, destination.host.as_str())
            });
        }
        for path in [&credentials.config, &credentials.known_hosts, &credentials.key].into_iter().flatten() {
            local::require_ordinary(&ssh.folder.locate(path))
                .map_err(|error| SshError::refused(format!("cannot use {}: {error}", path.display())))?;
        }
        let mut arguments: Vec<OsString> = vec!["-G".into(), "-T".into()];
        arguments.extend(credentials.config.iter().flat_map(|path| ["-F".into(), ssh.folder.locate(path).into()]));
        arguments.extend(destination.user.iter().flat_map(|user| ["-l".into(), user.as_str().into()]));
        arguments.extend(destination.port.iter().flat_map(|port| ["-p".into(), port.to_string().into()]));
        arguments.extend(["--".into(), destination.host.as_str().into()]);
        let output = run_ssh(ssh, arguments).await?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            return Err(SshError::unreachable(format!(
                "ssh rejects its configuration: {}",
                complaint.lines().next().unwrap_or_default()
            )));
        }

        let mut settings = Settings::parse(&String::from_utf8_lossy(&output.stdout), destination.host.as_str());
        if let Hop::Jump { through: Some(earlier), .. } = hop {
            settings.proxy = Some(Proxy::Jump(earlier.clone()));
        }
        if let Some(Guest { through: Some(host), .. }) = guest {
            settings.proxy = Some(Proxy::Through(host.clone()));
        }
        let provided = guest
            .as_ref()
            .and_then(|guest| if let Some(GuestKey::File(path)) = &guest.key { Some(path) } else { None });
        if let Some(key) = provided.or(credentials.key.as_ref()) {
            if *hop == Hop::Target {
                settings.identity_files.clear();
                settings.identities_only = true;
            }
            settings.identity_files.insert(0, ssh.folder.locate(key));
        }
        if let Some(path) = &credentials.known_hosts {
            settings.known_hosts = vec![ssh.folder.locate(path)];
        }
        if let Some(Guest { host_key: HostKeyRule::Pinned(_), .. }) = guest {
            (settings.known_hosts, settings.unknown_keys) = (Vec::new(), UnknownKeys::Refuse);
        } else if credentials.accept_new_host_keys {
            settings.unknown_keys = UnknownKeys::Accept;
        }
        Ok(settings)
    }

    fn parse(text: &str, alias: &str) -> Self {
        let all = |key: &'static str| text.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '));
        let one = |key| all(key).next().filter(|value| *value != "none");
        let hostname = one("hostname").unwrap_or(alias);
        let port = one("port").and_then(|port| port.parse().ok()).unwrap_or(22);
        let user = one("user").unwrap_or("root");
        let expand = |text: &str| expand_tokens(text, alias, hostname, port, user);
        let path = |text: &str| expand_home(Path::new(&expand(text)));
        let agent = match all("identityagent").next().unwrap_or("SSH_AUTH_SOCK") {
            "none" => None,
            name if name == "SSH_AUTH_SOCK" || name.starts_with('$') => {
                std::env::var_os(name.trim_start_matches('$')).map(PathBuf::from)
            }
            socket => Some(path(socket)),
        };
        let known_hosts =
            ["userknownhostsfile", "globalknownhostsfile"].into_iter().filter_map(one).flat_map(split_paths);
        Settings {
            hostname: hostname.to_owned(),
            port,
            user: user.to_owned(),
            proxy: one("proxyjump")
                .map(|hops| Proxy::Jump(expand(hops)))
                .or(one("proxycommand").map(|line| Proxy::Command(expand(line)))),
            connect_timeout: Duration::from_secs(
                one("connecttimeout").and_then(|text| text.parse().ok()).filter(|seconds| *seconds > 0).unwrap_or(10),
            ),
            identity_files: all("identityfile").map(path).collect(),
            certificate_files: all("certificatefile").map(path).collect(),
            identities_only: one("identitiesonly") == Some("yes"),
            agent,
            known_as: match (one("hostkeyalias"), port) {
                (Some(name), _) => name.to_owned(),
                (None, 22) => hostname.to_owned(),
                (None, port) => format!("[{hostname}]:{port}"),
            },
            known_hosts: known_hosts.map(|text| path(&text)).collect(),
            hash_known_hosts: one("hashknownhosts") == Some("yes"),
            unknown_keys: match one("stricthostkeychecking") {
                Some("accept-new" | "false" | "no") => UnknownKeys::Accept,
                Some("true" | "yes") => UnknownKeys::Refuse,
                _ => UnknownKeys::Ask,
            },
        }
    }
}

/// `ssh -G` joins paths with spaces and quotes none, so a word starts a path only if it looks like a start.
fn split_paths(line: &str) -> Vec<String> {
    let words: Vec<&str> = line.split(' ').collect();
    words.chunk_by(|_, next| !next.starts_with(['/', '~'])).map(|path| path.join(" ")).collect()
}

/// The `%` tokens that `ssh -G` leaves in place.
fn expand_tokens(text: &str, alias: &str, hostname: &str, port: u16, user: &str) -> String {
    let home = std::env::home_dir().unwrap_or_default().display().to_string();
    let local_user = std::env::var("USER").unwrap_or_default();
    let tokens =
        [("%h", hostname), ("%n", alias), ("%p", &port.to_string()), ("%r", user), ("%d", &home), ("%u", &local_user)];
    let pieces = text
        .split("%%")
        .map(|piece| tokens.iter().fold(piece.to_owned(), |piece, (token, value)| piece.replace(token, value)));
    pieces.collect::<Vec<_>>().join("%")
}
