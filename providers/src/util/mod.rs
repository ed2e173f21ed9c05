//! Waiting, processes and errors.

mod cluster_lock;
mod once_per_key;
pub mod process;
pub mod wait;

use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use clusterplan_engine::observed::Seen;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::masking::mask;
use futures::stream::BoxStream;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader, Split};

pub use self::cluster_lock::ClusterLock;
pub use self::once_per_key::OncePerKey;

/// No lock here guards an invariant that a panic could leave half kept.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An error with all its causes, on one line.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut causes: Vec<String> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    causes.dedup_by(|cause, outer| outer.contains(cause.as_str()));
    causes.join(": ")
}

pub fn decoded(base64: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(base64).ok()?).ok()
}

pub type Lines = BoxStream<'static, Result<String, Failure>>;

/// Each line as it arrives.
pub fn lines(source: impl AsyncRead + Send + Unpin + 'static) -> Lines {
    let next = async |mut lines: Split<_>| {
        let line = lines.next_segment().await.map_err(Failure::new)?;
        Ok(line.map(|line| (String::from_utf8_lossy(&line).into_owned(), lines)))
    };
    Box::pin(futures::stream::try_unfold(BufReader::new(source).split(b'\n'), next))
}

pub fn seen<T>(result: Result<T, Failure>) -> Seen<T> {
    result.map_or_else(
        |failure| {
            // Masked here, since a field is quoted, and a secret may then look otherwise.
            let log = failure.remote_log.as_deref().map(mask);
            tracing::debug!(code = %failure.code, cause = &*mask(&failure.cause), log = log.as_deref(), "not seen");
            Seen::Unknown { cause: failure.cause }
        },
        Seen::Known,
    )
}
