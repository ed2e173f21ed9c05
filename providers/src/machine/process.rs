//! Runs a program on this machine, within limits of time and output.

use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::ssh::Output;

const LARGEST_OUTPUT: u64 = 16 << 20;

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> Result<String, String> {
    let mut bytes = Vec::new();
    pipe.ok_or("has no output")?
        .take(LARGEST_OUTPUT + 1)
        .read_to_end(&mut bytes)
        .await
        .map_err(|error| error.to_string())?;
    match bytes.len() as u64 > LARGEST_OUTPUT {
        true => Err(format!("printed more than {} MiB", LARGEST_OUTPUT >> 20)),
        false => Ok(String::from_utf8_lossy(&bytes).into_owned()),
    }
}

/// The error completes a sentence about the program.
pub async fn run(program: &str, input: &str, limit: Duration) -> Result<Output, String> {
    run_command(Command::new(program), input, limit).await
}

pub async fn run_command(mut command: Command, input: &str, limit: Duration) -> Result<Output, String> {
    // Its own group, so that Ctrl-C lets it finish.
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => "is not on PATH; install it, or correct `provider`".to_owned(),
        _ => format!("cannot be run: {error}"),
    })?;
    let stdin = child.stdin.take();
    // A program that does not read its input will fail in a way that says more.
    let write =
        async { Ok(if let Some(mut stdin) = stdin { stdin.write_all(input.as_bytes()).await.ok() } else { None }) };
    let exchange = async {
        let (stdout, stderr, _) = futures::try_join!(read(child.stdout.take()), read(child.stderr.take()), write)?;
        let status = child.wait().await.map_err(|error| error.to_string())?;
        Ok(Output { status: status.code().map_or(255, i32::unsigned_abs), stdout, stderr })
    };
    tokio::time::timeout(limit, exchange)
        .await
        .unwrap_or_else(|_| Err(format!("did not answer within {} s", limit.as_secs())))
}
