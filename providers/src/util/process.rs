//! Runs a program on this machine, within limits of time and output.

use std::fs::Metadata;
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use clusterplan_engine::types::failure::{ErrorCode, Failure};
use command_fds::{CommandFdExt, FdMapping};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

const FIRST_FILE: i32 = 3;
const MAX_OUTPUT_BYTES: u64 = 16 << 20;

#[derive(Debug, Default)]
pub struct Output {
    pub status: u32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The end of its standard error.
    pub fn log(&self) -> Option<String> {
        let lines: Vec<&str> = self.stderr.trim_end().lines().collect();
        (!lines.is_empty()).then(|| lines[lines.len().saturating_sub(30)..].join("\n"))
    }
}

fn on_path(program: &str) -> impl Iterator<Item = PathBuf> {
    let is_program = |found: Metadata| found.is_file() && found.mode() & 0o111 != 0;
    let folders: Vec<_> = std::env::var_os("PATH").iter().flat_map(std::env::split_paths).collect();
    let paths = folders.into_iter().map(move |folder| folder.join(program));
    paths.filter(move |path| path.metadata().is_ok_and(is_program))
}

/// Looks on PATH, but not in its relative entries, which could lead into files that are being reviewed.
pub fn find(program: &str) -> Option<PathBuf> {
    on_path(program).find(|path| path.is_absolute())
}

/// Looks in all of PATH, as a shell does.
pub fn find_anywhere(program: &str) -> Option<PathBuf> {
    std::path::absolute(on_path(program).next()?).ok()
}

/// For a program that could not be started.
pub fn cannot_run(program: &str, error: &io::Error) -> Failure {
    let code = if error.kind() == ErrorKind::NotFound { ErrorCode::MissingProgram } else { ErrorCode::Local };
    code.because(format!("cannot run {program}: {error}"))
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut bytes).await?;
    }
    match bytes.len() as u64 > MAX_OUTPUT_BYTES {
        true => {
            Err(io::Error::new(ErrorKind::FileTooLarge, format!("printed more than {} MiB", MAX_OUTPUT_BYTES >> 20)))
        }
        false => Ok(bytes),
    }
}

/// Gives the program files that have no name, so that a killed run leaves no secret behind.
pub fn hand_files(command: &mut Command, contents: &[String]) -> Result<(), Failure> {
    let mapping = |(content, child_fd): (&String, i32)| {
        let mut file = tempfile::tempfile()?;
        file.write_all(content.as_bytes()).and_then(|()| file.rewind())?;
        Ok(FdMapping { parent_fd: file.into(), child_fd })
    };
    let mappings = contents.iter().zip(FIRST_FILE..).map(mapping).collect::<io::Result<_>>();
    let mappings = mappings.map_err(|error| format!("cannot write a temporary file: {error}"))?;
    command.fd_mappings(mappings).map(drop).map_err(Failure::new)
}

/// Where the program finds the file at this position of [`hand_files`].
pub fn path_of_file(position: usize) -> String {
    format!("/dev/fd/{}", FIRST_FILE as usize + position)
}

/// As `Command::output`, but a program that prints too much is killed, with an error of the kind `FileTooLarge`.
pub async fn output(command: &mut Command, input: &str) -> io::Result<std::process::Output> {
    communicate(command.stderr(Stdio::piped()), input).await
}

async fn communicate(command: &mut Command, input: &str) -> io::Result<std::process::Output> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let stdin = child.stdin.take();
    // A program that does not read its input will fail in a way that says more.
    let write =
        async { Ok(if let Some(mut stdin) = stdin { stdin.write_all(input.as_bytes()).await.ok() } else { None }) };
    let (stdout, stderr, _) = futures::try_join!(read(child.stdout.take()), read(child.stderr.take()), write)?;
    let status = child.wait().await?;
    tracing::trace!(program = ?command.as_std().get_program(), status = status.code(), "program ended");
    Ok(std::process::Output { status, stdout, stderr })
}

/// The error completes a sentence about the program.
pub async fn run(program: &str, input: &str, limit: Duration) -> Result<Output, Failure> {
    run_command(Command::new(program), input, limit).await
}

/// As [`run`], for a program that takes something down. It logs to a file, so that no SIGPIPE ends it if we are killed.
pub async fn run_unattended(program: &str, input: &str, limit: Duration) -> Result<Output, Failure> {
    let no_log = |error| format!("has no file to log to: {error}");
    let (log, mut command) = (tempfile::tempfile().map_err(no_log)?, Command::new(program));
    command.stderr(log.try_clone().map_err(no_log)?);
    let output = supervise(command, input, limit).await?;
    let mut log = tokio::fs::File::from_std(log);
    tokio::io::AsyncSeekExt::rewind(&mut log).await.map_err(no_log)?;
    Ok(Output { stderr: String::from_utf8_lossy(&read(Some(log)).await.unwrap_or_default()).into_owned(), ..output })
}

pub async fn run_command(mut command: Command, input: &str, limit: Duration) -> Result<Output, Failure> {
    command.stderr(Stdio::piped());
    supervise(command, input, limit).await
}

async fn supervise(mut command: Command, input: &str, limit: Duration) -> Result<Output, Failure> {
    // Its own group, so that Ctrl-C lets it finish.
    let ended = tokio::time::timeout(limit, communicate(command.process_group(0), input)).await;
    let ended =
        ended.map_err(|_| ErrorCode::TimedOut.because(format!("did not answer within {} s", limit.as_secs())))?;
    let ended = ended.map_err(|error| match error.kind() {
        ErrorKind::NotFound => ErrorCode::MissingProgram.because("is not on PATH; install it"),
        ErrorKind::FileTooLarge => Failure::new(error),
        _ => Failure::local(format!("cannot be run: {error}")),
    })?;
    let [stdout, stderr] = [ended.stdout, ended.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(Output { status: ended.status.code().map_or(255, i32::unsigned_abs), stdout, stderr })
}
