//! Runs a script under `sh`, as root or as the login user, whatever the login shell is.
//!
//! The command line is fixed. The script, its secrets and the sudo password all travel on standard input.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use clusterplan_engine::types::failure::Failure;
use futures::future::BoxFuture;
use russh::ChannelMsg;
use russh::client::Msg;

use super::client::{Link, Stream};
use super::error::SshError;
use crate::util::process::Output;

const READY: &str = "clusterplan-shell-is-ready\n";
const PROMPT: &str = "clusterplan-sudo-asks:";
// These have no backslash, `!` or newline, so that fish and csh read them as sh does.
const AS_ROOT: &str =
    r#"sh -c 'if [ "$(id -u)" = 0 ]; then exec sh -c "$1"; fi; exec sudo -S -p clusterplan-sudo-asks: sh -c "$1"' sh"#;
const AS_USER: &str = "sh -c";
const READER: &str = r#"'echo clusterplan-shell-is-ready; IFS= read -r line; eval "$line"'"#;
const MAX_OUTPUT_BYTES: usize = 16 << 20;
const LOGIN_TIME: Duration = Duration::from_secs(60);

pub struct Input<'a> {
    pub script: &'a str,
    /// A local file for the script's standard input.
    pub upload: Option<&'a Path>,
    pub time_limit: Duration,
}

#[derive(Default)]
struct Received {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    status: Option<u32>,
}

impl Received {
    /// False once the channel has closed.
    fn take(&mut self, message: Option<ChannelMsg>) -> Result<bool, SshError> {
        match message {
            Some(ChannelMsg::Data { data }) => self.stdout.extend_from_slice(&data),
            Some(ChannelMsg::ExtendedData { data, .. }) => self.stderr.extend_from_slice(&data),
            Some(ChannelMsg::ExitStatus { exit_status }) => self.status = Some(exit_status),
            Some(ChannelMsg::ExitSignal { .. }) => self.status = Some(255),
            None | Some(ChannelMsg::Close | ChannelMsg::Failure) => return Ok(false),
            Some(_) => {}
        }
        match self.stdout.len() + self.stderr.len() > MAX_OUTPUT_BYTES {
            true => Err(SshError::unreachable(format!(
                "the host printed more than {} MiB; check its shell's start-up files",
                MAX_OUTPUT_BYTES >> 20
            ))),
            false => Ok(true),
        }
    }
}

/// Drops all up to and including `mark`, if it is there. Before it come banners and rc-file noise.
fn skip_past(buffer: &mut Vec<u8>, mark: &str, fresh_from: usize) -> bool {
    let from = fresh_from.saturating_sub(mark.len());
    let found = buffer[from..].windows(mark.len()).position(|window| window == mark.as_bytes());
    found.map(|offset| buffer.drain(..from + offset + mark.len())).is_some()
}

/// The braces make a script that was cut short a syntax error, instead of half a change.
fn whole(script: &str) -> String {
    format!("{{\n{script}\n}}\n")
}

/// The script as all of standard input.
fn all_input(script: &str) -> String {
    format!("eval \"$(cat)\"\n{}", whole(script))
}

/// The script as one line, which leaves the rest of standard input for it to read.
fn one_line(script: &str) -> String {
    format!("eval \"$(printf %s {} | base64 -d)\"\n", BASE64_STANDARD.encode(whole(script)))
}

fn lost(cause: impl std::fmt::Display) -> SshError {
    SshError::unreachable(format!("the SSH connection was lost ({cause}); run again once the host is back"))
}

impl Link {
    pub async fn run_as_root(&self, input: Input<'_>) -> Result<Output, SshError> {
        self.run(AS_ROOT, input).await
    }

    /// For a script that is talked to, or that prints more than fits in memory.
    pub async fn stream_as_root(&self, script: &str) -> Result<Stream, SshError> {
        let (channel, _) = self.open_shell(AS_ROOT).await?;
        channel.data(one_line(script).as_bytes()).await.map_err(lost)?;
        Ok(channel.into_stream())
    }

    async fn open_shell(&self, launcher: &str) -> Result<(russh::Channel<Msg>, Received), SshError> {
        if let Some(refusal) = crate::util::lock(&self.sudo_refusal).clone().filter(|_| launcher == AS_ROOT) {
            return Err(refusal);
        }
        let mut channel = self.session().await?.channel_open_session().await.map_err(lost)?;
        channel.exec(true, format!("{launcher} {READER}")).await.map_err(lost)?;
        let received = self.become_root(&mut channel).await?;
        Ok((channel, received))
    }

    pub async fn run_as_user(&self, input: Input<'_>) -> Result<Output, SshError> {
        self.run(AS_USER, input).await
    }

    /// Boxed, or each operation's future would hold all of it, once for every script that it runs.
    fn run<'a>(&'a self, launcher: &'a str, input: Input<'a>) -> BoxFuture<'a, Result<Output, SshError>> {
        Box::pin(self.exchange(launcher, input))
    }

    async fn exchange(&self, launcher: &str, input: Input<'_>) -> Result<Output, SshError> {
        let _slot = self.commands.acquire().await;
        let (channel, mut received) = self.open_shell(launcher).await?;
        let first_line = if input.upload.is_some() { one_line(input.script) } else { all_input(input.script) };
        let file = input.upload.map(|path| {
            crate::local::open(path)
                .map_err(|error| SshError::unreachable(format!("cannot read {}: {error}", path.display())))
        });
        let file = file.transpose()?.map(tokio::fs::File::from_std);
        let (mut reader, writer) = channel.split();
        let send = async {
            writer.data(first_line.as_bytes()).await?;
            if let Some(file) = file {
                writer.data(tokio::io::BufReader::with_capacity(1 << 20, file)).await?;
            }
            writer.eof().await
        };
        let receive = async {
            while received.take(reader.wait().await)? {}
            Ok(())
        };
        // Sending fails when the script ends early, and the script's own words then say more.
        let exchange = async {
            tokio::select! {
                ended = receive => ended,
                never = async { (send.await, std::future::pending().await).1 } => never,
            }
        };
        let (limit, began) = (input.time_limit, tokio::time::Instant::now());
        let ended = tokio::time::timeout(limit, exchange).await;
        drop(writer.close().await);
        ended.map_err(|_| {
            SshError::unreachable(format!(
                "the host did not finish within {} s; check its load and disk",
                limit.as_secs()
            ))
        })??;
        let host = self.route.destination.key();
        tracing::trace!(%host, status = received.status, took = ?began.elapsed(), "script ended");
        Ok(Output {
            status: received.status.ok_or_else(|| lost("the command did not end"))?,
            stdout: String::from_utf8_lossy(&received.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&received.stderr).into_owned(),
        })
    }

    /// Answers sudo, if it asks, and waits for root's shell.
    async fn become_root(&self, channel: &mut russh::Channel<Msg>) -> Result<Received, SshError> {
        let user = &self.settings().await?.user;
        let mut received = Received::default();
        let mut has_answered = false;
        let refusal = loop {
            let (stdout, stderr) = (received.stdout.len(), received.stderr.len());
            let message = tokio::time::timeout(LOGIN_TIME, channel.wait()).await;
            let message = message.map_err(|_| {
                SshError::unreachable(format!("the shell of {user} does not start; check its start-up files"))
            })?;
            let is_open = received.take(message)?;
            if skip_past(&mut received.stdout, READY, stdout) {
                received.stderr.clear();
                return Ok(received);
            }
            if skip_past(&mut received.stderr, PROMPT, stderr) {
                match self.sudo_password().await {
                    _ if has_answered => {
                        break format!("sudo refused the password of {user}; correct `ssh.sudo_password`");
                    }
                    Ok(password) => channel.data(format!("{password}\n").as_bytes()).await.map_err(lost)?,
                    Err(why) => break format!("sudo wants the password of {user}, and {why}"),
                }
                has_answered = true;
            } else if !is_open {
                received.status.ok_or_else(|| lost("during the login"))?;
                let said = String::from_utf8_lossy(&received.stderr);
                let why = ["not in the sudoers", "not allowed", "must have a tty", "not found"]
                    .into_iter()
                    .find(|sign| said.contains(sign));
                let why = why.map(|sign| format!(" (sudo: {sign})")).unwrap_or_default();
                break format!(
                    "{user} cannot become root{why}; allow it to run `sudo sh` without a terminal, or log in as root"
                );
            }
        };
        drop(channel.close().await);
        Err(crate::util::lock(&self.sudo_refusal).insert(SshError::refused(refusal)).clone())
    }

    async fn sudo_password(&self) -> Result<String, Failure> {
        match &self.route.credentials.sudo_password {
            Some(secret) => {
                self.ssh.secrets.reveal(secret).map(|text| text.lines().next().unwrap_or_default().to_owned())
            }
            None => {
                let question =
                    format!("sudo password for {} (and any other host that asks):", self.route.destination.key());
                let typed = self
                    .ssh
                    .typed_sudo_password
                    .get_or_init(|| self.ssh.ask(move |prompter| prompter.secret(&question)))
                    .await;
                typed.clone().ok_or(
                    "none was given; set `ssh.sudo_password = { env = \"NAME\" }`, or allow sudo without one".into(),
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::linux::Script;

    /// What sshd does with our command line, and what is printed after the greeting.
    fn log_in(input: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{AS_USER} {READER}")]);
        let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        shell.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap().strip_prefix(READY).unwrap().to_owned()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 50, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_value_and_any_upload_survive_the_way_to_the_host(value in r#"([ -~\n\r\x1bé]|\$\(id\)|`id`|'|"|\\|\n\}\n){0,40}"#) {
            let script = Script::with_prelude("", Duration::ZERO).set("value", &value).then(r#"printf %s "$value"; cat"#).text();
            prop_assert_eq!(&log_in(&all_input(&script)), &value);
            prop_assert_eq!(log_in(&(one_line(&script) + &value)), value.repeat(2));
        }
    }

    #[test]
    fn a_script_that_is_cut_short_does_nothing() {
        let input = all_input("echo first\necho second");
        assert_eq!(log_in(&input), "first\nsecond\n");
        (0..input.len() - 1).for_each(|length| assert_eq!(log_in(&input[..length]), "", "{:?}", &input[..length]));
    }

    #[test]
    fn a_host_may_print_16_mib_on_both_streams_together() {
        let mut received = Received::default();
        assert!(received.take(Some(ChannelMsg::Data { data: vec![0; 16 << 20].into() })).unwrap());
        let refusal = received.take(Some(ChannelMsg::ExtendedData { data: vec![0].into(), ext: 1 })).unwrap_err();
        assert!(refusal.to_string().contains("more than 16 MiB"));
    }
}
