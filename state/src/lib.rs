//! The local state: the last observation, the journal, and the lock that keeps two applies apart.
//!
//! This crate is internal: its interface changes without notice.

mod database;
mod lock;

pub use self::database::Database;
pub use self::lock::Lock;

/// Who is running this, as far as the environment tells.
fn operator() -> String {
    std::env::var("USER").or_else(|_| std::env::var("LOGNAME")).unwrap_or("an unnamed user".into())
}

fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}
