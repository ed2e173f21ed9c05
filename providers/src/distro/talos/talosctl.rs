//! Runs `talosctl`. Secrets reach it in files that have no name, so that a killed run leaves none behind.

use std::net::IpAddr;
use std::process::Stdio;
use std::time::Duration;

use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::version::Version;
use clusterplan_engine::types::words::printable;
use futures::StreamExt;
use serde_json::Value;
use tokio::process::Command;
use tokio::sync::Semaphore;

use crate::util::{Lines, lines, process};

const PROGRAM: &str = "talosctl";

/// Each process takes about 50 MB.
static TURNS: Semaphore = Semaphore::const_new(16);

pub struct Call {
    arguments: Vec<String>,
    files: Vec<String>,
    limit: Duration,
}

/// `cure` says which release is needed.
pub fn own_version(cure: &str) -> Result<Version, Failure> {
    let missing = |cause: String| ErrorCode::MissingProgram.because(format!("{cause}; {cure}"));
    let output = std::process::Command::new(PROGRAM).args(["version", "--client", "--short"]).output();
    let output = output.map_err(|error| missing(format!("cannot run talosctl ({error})")))?;
    Version::first_in(&String::from_utf8_lossy(&output.stdout))
        .ok_or_else(|| missing("talosctl does not tell its version".into()))
}

pub fn check_version(wanted: Version) -> Result<(), Failure> {
    let cure = format!("a cluster on Talos {wanted} needs talosctl v1.{} on PATH", wanted.minor());
    match own_version(&cure)? {
        found if found.minors_after(wanted) == 0 => Ok(()),
        found => Err(ErrorCode::MissingProgram.because(format!("talosctl is {found}; {cure}"))),
    }
}

impl Call {
    /// `words` are split at spaces.
    pub fn new(words: &str) -> Self {
        let arguments = words.split(' ').map(str::to_owned).collect();
        Call { arguments, files: Vec::new(), limit: Duration::from_secs(30) }
    }

    pub fn argument(mut self, argument: impl Into<String>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    /// Adds `prefix` and the path of a file with this content, as one argument.
    pub fn file(mut self, prefix: &str, content: impl Into<String>) -> Self {
        let path = process::path_of_file(self.files.len());
        self.files.push(content.into());
        self.argument(format!("{prefix}{path}"))
    }

    pub fn within(self, limit: Duration) -> Self {
        Call { limit, ..self }
    }

    /// Addresses `node`, by way of `endpoint`.
    pub fn to(self, node: IpAddr, endpoint: IpAddr, talosconfig: &str) -> Self {
        self.argument(format!("--nodes={node}"))
            .argument(format!("--endpoints={endpoint}"))
            .file("--talosconfig=", talosconfig)
    }

    /// What it prints, with no limit of time.
    pub fn lines(self) -> Result<Lines, Failure> {
        let mut command = Command::new(PROGRAM);
        process::hand_files(command.args(&self.arguments), &self.files)?;
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn();
        let mut child = child.map_err(|error| process::cannot_run(PROGRAM, &error))?;
        let printed = lines(child.stdout.take().ok_or("talosctl has no output")?);
        let failure = async move {
            let ended = child.wait_with_output().await.ok().filter(|ended| !ended.status.success())?;
            Some(Err(Failure::new(complaint(&String::from_utf8_lossy(&ended.stderr)))))
        };
        Ok(printed.chain(futures::stream::once(failure).filter_map(std::future::ready)).boxed())
    }

    /// What a `get` finds.
    pub async fn resources(self) -> Result<Vec<Value>, Failure> {
        Ok(objects(&self.argument("--output=json").run().await?))
    }

    /// The `spec` of the first resource that a `get` finds, or null.
    pub async fn spec(self) -> Result<Value, Failure> {
        Ok(self.resources().await?.first().map_or(Value::Null, |resource| resource["spec"].clone()))
    }

    /// The release that a `version` reports.
    pub async fn release(self) -> Result<Version, Failure> {
        let answers = objects(&self.argument("--json").run().await?);
        let release = answers.first().and_then(|answer| answer["version"]["tag"].as_str()?.parse().ok());
        release.ok_or_else(|| Failure::new("it runs no release of Talos, but a preview"))
    }

    pub async fn run(self) -> Result<String, Failure> {
        let _turn = TURNS.acquire().await;
        tracing::debug!(arguments = self.arguments.join(" "), "running talosctl");
        let mut command = Command::new(PROGRAM);
        process::hand_files(command.args(&self.arguments), &self.files)?;
        match process::run_command(command, "", self.limit).await {
            Ok(output) if output.status == 0 => Ok(output.stdout),
            Ok(output) => Err(Failure::new(complaint(&output.stderr))),
            Err(failure) => Err(failure.about(PROGRAM)),
        }
    }
}

fn objects(text: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(text).into_iter().map_while(Result::ok).collect()
}

/// On one line, and without the diffs and values that Talos quotes, which may be secret.
fn complaint(stderr: &str) -> String {
    let text = stderr.split("diff:").next().unwrap_or_default();
    // From Talos 1.13 an upgrade's progress comes first.
    let text = text.find("\nerror ").filter(|&at| text[..at].lines().count() > 3).map_or(text, |at| &text[at..]);
    let mut lists_keys = false;
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty()).take(12).filter_map(|line| {
        let shown = if lists_keys { line.split_once(':').map(|(key, _)| key) } else { Some(line) };
        lists_keys |= line.contains("unknown keys");
        shown
    });
    let line = lines.collect::<Vec<_>>().join(" ");
    let line = line.split('`').step_by(2).collect::<Vec<_>>().join("…");
    let spans =
        line.split('"').map(|span| span.split_once("://").map_or(span.to_owned(), |(start, _)| format!("{start}://…")));
    printable(&spans.collect::<Vec<_>>().join("\""))
}

#[cfg(test)]
mod tests {
    use super::complaint;

    #[test]
    fn quotes_no_value() {
        for (stderr, shown) in [
            ("can't be applied in immediate mode\ndiff:\n+ token: MARK\n", "can't be applied in immediate mode"),
            (
                "unknown keys found:\nmachine:\n    tokn: MARK\n    a:\n    - MARK\n",
                "unknown keys found: machine tokn a",
            ),
            ("parse \"tcp://u:MARK%@h:1\": invalid", "parse \"tcp://…\": invalid"),
            ("pulling\npulled\ninstalling\nlog\nerror during upgrade: code 1", "error during upgrade: code 1"),
            ("cannot unmarshal !!str `MARK...` into int", "cannot unmarshal !!str … into int"),
        ] {
            assert_eq!(complaint(stderr), shown);
        }
    }
}
