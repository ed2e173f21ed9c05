//! Progress, questions and errors, which go to standard error.

use std::io::{IsTerminal, Write};

use clusterplan_engine::types::masking::mask;
use clusterplan_engine::types::words::printable;
use clusterplan_providers::local::Prompter;

/// A line that cannot be written is dropped: that must never stop an apply halfway.
pub fn tell(line: &str) {
    drop(anstream::stderr().write_all(format!("{}\n", mask(line)).as_bytes()));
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
