//! All that touches machines: SSH, hosts, K3s, Kubernetes, and the simulator that stands in for them.
//!
//! This crate is internal: its interface changes without notice.

mod download;
mod etcd;
mod host;
pub mod k3s;
pub mod kubernetes;
pub mod local;
pub mod machine;
pub mod sim;
pub mod ssh;
mod stacks;
mod tunnel;
mod wait;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Asks the person at the terminal. `None` means that nobody is there.
pub trait Prompter: Send + Sync {
    fn confirm(&self, question: &str) -> Option<bool>;
    fn secret(&self, question: &str) -> Option<String>;
}

/// No lock here guards an invariant that a panic could leave half kept.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An error with all its causes, on one line.
fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut causes: Vec<String> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    causes.dedup_by(|cause, outer| outer.contains(cause.as_str()));
    causes.join(": ")
}
