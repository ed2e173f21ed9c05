//! Results go to standard output; progress, questions and errors to standard error.

use std::io::{ErrorKind, IsTerminal, Write};

use clusterplan_engine::words::printable;
use clusterplan_providers::Prompter;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::Error;

/// Colours are dropped where they are not wanted.
pub fn print(text: &str) -> Result<(), Error> {
    let mut stdout = std::io::stdout().lock();
    // Through a buffer, or each stretch between two colours would be a write of its own.
    let mut shown = anstream::AutoStream::new(Vec::new(), anstream::AutoStream::choice(&stdout));
    let written = shown.write_all(text.as_bytes()).and_then(|()| stdout.write_all(&shown.into_inner()));
    written.and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Error::ClosedPipe,
        _ => Error::plain(format!("cannot write the output: {error}")),
    })
}

pub fn print_json(value: &impl serde::Serialize) -> Result<(), Error> {
    print(&(serde_json::to_string_pretty(value).map_err(Error::plain)? + "\n"))
}

/// A line that cannot be written is dropped: that must never stop an apply halfway.
pub fn tell(line: &str) {
    drop(anstream::stderr().write_all(format!("{line}\n").as_bytes()));
}

/// For a command that the user may paste.
pub fn quoted(path: &std::path::Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}

pub struct Terminal;

impl Terminal {
    pub fn is_attended() -> bool {
        std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
    }
}

impl Prompter for Terminal {
    fn confirm(&self, question: &str) -> Option<bool> {
        Self::is_attended().then_some(())?;
        write!(std::io::stderr(), "{} Type yes to go on: ", printable(question)).ok()?;
        Some(
            std::io::stdin()
                .lines()
                .next()
                .and_then(Result::ok)
                .is_some_and(|answer| answer.trim().eq_ignore_ascii_case("yes")),
        )
    }

    fn secret(&self, question: &str) -> Option<String> {
        Self::is_attended().then(|| rpassword::prompt_password(format!("{} ", printable(question))).ok())?
    }
}

/// Ctrl-C, and a supervisor's request to stop.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn listen() -> Result<Self, Error> {
        let listen = |kind| signal(kind).map_err(|error| Error::plain(format!("cannot listen for Ctrl-C: {error}")));
        Ok(Signals([listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [keyboard, supervisor] = &mut self.0;
        tokio::select! { _ = keyboard.recv() => (), _ = supervisor.recv() => () }
    }
}
