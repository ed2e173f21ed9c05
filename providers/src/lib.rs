//! All that touches machines: SSH, hosts, K3s, Talos, Kubernetes, and the simulator that stands in for them.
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
pub mod talos;
mod tunnel;
mod wait;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use clusterplan_engine::observed::Seen;
use clusterplan_engine::world::Failure;

/// What a real cluster needs of the operator's machine.
pub struct Workshop {
    pub secrets: Arc<local::Secrets>,
    pub providers: machine::Registry,
    pub folder: local::Folder,
    /// A folder for downloads.
    pub cache: PathBuf,
    /// A folder for the snapshots that no server can keep.
    pub snapshots: PathBuf,
    pub prompter: Arc<dyn Prompter>,
}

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

fn seen<T>(result: Result<T, Failure>) -> Seen<T> {
    result.map_or_else(
        |failure| {
            tracing::debug!("{}: {}", failure.cause, failure.remote_log.as_deref().unwrap_or_default());
            Seen::Unknown { cause: failure.cause }
        },
        Seen::Known,
    )
}
