//! Uses a second core for work that grows with the cluster.

use std::{panic, thread};

/// Runs `other` on a thread of its own while this one runs `own`.
pub fn join<A, B: Send>(own: impl FnOnce() -> A, other: impl FnOnce() -> B + Send) -> (A, B) {
    thread::scope(|scope| {
        let other = scope.spawn(other);
        (own(), other.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    })
}
