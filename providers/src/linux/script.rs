//! Builds a shell script from fixed text and quoted variables. Nothing is ever spliced into code.

use std::path::Path;
use std::time::Duration;

use clusterplan_engine::types::failure::{ErrorCode, Failure};

use crate::transport::ssh::{Input, Link};
use crate::util::process::Output;

const COMMON: &str = include_str!("scripts/common.sh");
/// Starts the line on which a script says, in words of our own, why it failed.
const CAUSE: &str = "\nclusterplan: ";

pub struct Script {
    variables: String,
    code: String,
    pub time_limit: Duration,
    is_unattended: bool,
}

impl Script {
    pub fn new(time_limit: Duration) -> Self {
        Self::with_prelude(COMMON, time_limit)
    }

    /// For a script that does not run as root on a node.
    pub fn with_prelude(prelude: &'static str, time_limit: Duration) -> Self {
        Script { variables: String::new(), code: prelude.to_owned(), time_limit, is_unattended: false }
    }

    pub fn set(mut self, name: &'static str, value: impl AsRef<str>) -> Self {
        // No shell variable can hold a NUL, and no file that we write has one.
        let value = value.as_ref().replace('\0', "");
        self.variables += &format!("{name}={}\n", shlex::try_quote(&value).unwrap_or_default());
        self
    }

    pub fn then(mut self, code: &'static str) -> Self {
        self.code += code;
        self.code.push('\n');
        self
    }

    /// Has it run to its end even if nobody reads its output any more.
    pub fn unattended(self) -> Self {
        Script { is_unattended: true, ..self }
    }

    pub fn text(&self) -> String {
        match self.is_unattended {
            true => format!("{}body() (\n{})\n{}", self.variables, self.code, include_str!("scripts/unattended.sh")),
            false => format!("{}{}", self.variables, self.code),
        }
    }

    pub async fn run(self, link: &Link) -> Result<String, Failure> {
        self.run_with(link, None).await
    }

    /// Returns what the script printed.
    pub async fn run_with(self, link: &Link, upload: Option<&Path>) -> Result<String, Failure> {
        Self::conclude(link.run_as_root(Input { script: &self.text(), upload, time_limit: self.time_limit }).await?)
    }

    pub fn conclude(mut output: Output) -> Result<String, Failure> {
        let cause = match output.stderr.trim_end().rsplit_once(CAUSE).filter(|(_, cause)| !cause.contains('\n')) {
            _ if output.status == 0 => return Ok(output.stdout),
            Some((log, cause)) => {
                let (length, cause) = (log.len(), cause.to_owned());
                output.stderr.truncate(length);
                cause
            }
            None if output.stderr.contains("No space left on device") => {
                "the host's disk is full; free some space, and apply again".into()
            }
            None => format!("a command on the host failed with status {}", output.status),
        };
        Err(Failure { remote_log: output.log(), ..ErrorCode::ScriptFailed.because(cause) })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::linux::Report;

    const HOSTILE: &str = r#"([ -~\n\r\t\x1bé]|\$\(id\)|`id`|'|"|\\|\$1|%s|\nend:yes){0,40}"#;

    fn run(script: &Script) -> Result<String, Failure> {
        let mut shell = Command::new("sh");
        let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        shell.stdin.take().unwrap().write_all(script.text().as_bytes()).unwrap();
        let ended = shell.wait_with_output().unwrap();
        let [stdout, stderr] = [ended.stdout, ended.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Script::conclude(Output { status: u32::from(!ended.status.success()), stdout, stderr })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_value_arrives_in_a_real_shell_as_text(value in HOSTILE) {
            let script = Script::new(Duration::ZERO).set("value", &value).then(r#"printf %s "$value""#);
            prop_assert_eq!(run(&script).unwrap(), value);
        }

        #[test]
        fn any_text_is_written_to_a_file_and_reported_as_that_files_alone(text in HOSTILE) {
            let folder = tempfile::tempdir().unwrap();
            let (path, text) = (format!("{}/it's $(a) file", folder.path().display()), text + "\n");
            let script = Script::new(Duration::ZERO).set("file", &path).set("text", &text);
            let printed = run(&script.then(r#"sync() { [ "$1" = -d ]; }; put "$file" 600 "$text"; show "$file""#)).unwrap();
            let report = Report::parse(&printed);
            prop_assert_eq!(&std::fs::read_to_string(&path).unwrap(), &text);
            prop_assert_eq!((report.file(&path), report.one("end")), (Some(text), None));
        }
    }

    #[test]
    fn an_unattended_script_keeps_its_output_and_status_and_outlives_its_reader() {
        let unattended = |code| Script::new(Duration::ZERO).unattended().then(code);
        assert_eq!(run(&unattended("echo out; echo log >&2")).unwrap(), "out\n");
        let failure = run(&unattended("echo log >&2; false; echo unreached >&2")).unwrap_err();
        assert_eq!(failure.remote_log.as_deref(), Some("log"));

        let folder = tempfile::tempdir().unwrap();
        let script = unattended("seq 100000; seq 100000 >&2; touch finished").text();
        let closed = || std::io::pipe().unwrap().1;
        Command::new("sh")
            .args(["-c", &script])
            .current_dir(&folder)
            .stdout(closed())
            .stderr(closed())
            .status()
            .unwrap();
        assert!(folder.path().join("finished").exists());
    }

    #[test]
    fn a_failed_start_quotes_the_kubelets_cause_from_among_its_other_errors() {
        let cause = r#"E0102 03:04:05.000000 7 run.go:72] "command failed" err="unknown flag: --typo""#;
        let noise = "E0102 03:04:06.000000 7 reflector.go:1] \"Unhandled Error\"\nI0102 03:04:06.000000 7 a.go:1] b\n";
        let script = Script::new(Duration::ZERO).set("journal", format!("{cause}\n{}", noise.repeat(50)));
        let script =
            script.then(crate::linux::SERVICE).then(r#"service=a; journalctl() { echo "$journal"; }; quote_journal b"#);
        let quoted = run(&script).unwrap();
        assert_eq!((quoted.lines().last(), quoted.lines().count()), (Some(cause), 6));
    }

    #[test]
    fn a_full_disk_is_named_and_leaves_the_former_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.yaml");
        std::fs::write(&path, "former").unwrap();
        let script = Script::new(Duration::ZERO).set("file", path.to_string_lossy()).set("text", "new\n".repeat(1000));
        let failure = run(&script.then(r#"trap '' XFSZ; ulimit -f 1; put "$file" 600 "$text""#)).unwrap_err();
        assert!(failure.cause.ends_with("is the host's disk full?"), "{failure}");
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "former");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
