//! The local state: the last observation, the journal, and the lock that keeps two applies apart.
//!
//! This crate is internal: its interface changes without notice.

mod database;
mod error;
mod history;
mod lock;
mod observation;
mod schema;

pub use self::database::Database;
pub use self::history::{Ending, PastOperation, PastRun};
pub use self::lock::Lock;

/// This run, for whoever finds a lock taken.
pub fn holder(command: &str) -> String {
    format!("`{command}` (pid {}), which {} started at {}", std::process::id(), operator(), now())
}

/// Who is running this, as far as the environment tells.
fn operator() -> String {
    let user =
        ["GITHUB_ACTOR", "GITLAB_USER_LOGIN", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    format!("{}@{}", user.unwrap_or("unknown".into()), gethostname::gethostname().to_string_lossy())
}

fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}
