//! Waits for the cluster to reach a state.

use std::time::Duration;

use clusterplan_engine::world::{Failure, Step};
use tokio::time::Instant;

pub const LIMIT: Duration = Duration::from_secs(600);

/// Asks until there is an answer. Errors count as "not yet", and the last one explains a timeout.
pub async fn until<T, Answer>(step: &Step<'_>, what: &str, ask: impl Fn() -> Answer) -> Result<T, Failure>
where
    Answer: Future<Output = Result<Option<T>, Failure>>,
{
    within(LIMIT, step, what, ask).await
}

pub async fn within<T, Answer>(
    limit: Duration,
    step: &Step<'_>,
    what: &str,
    ask: impl Fn() -> Answer,
) -> Result<T, Failure>
where
    Answer: Future<Output = Result<Option<T>, Failure>>,
{
    let began = Instant::now();
    loop {
        let why = match ask().await {
            Ok(Some(answer)) => return Ok(answer),
            Ok(None) => String::new(),
            Err(failure) => format!(" ({failure})"),
        };
        if step.interrupt.is_cancelled() {
            return Err(Failure::new(format!("interrupted while waiting for {what}")));
        }
        if began.elapsed() > limit {
            return Err(Failure::new(format!("timed out after {} s waiting for {what}{why}", limit.as_secs())));
        }
        if began.elapsed() > Duration::from_secs(1) {
            (step.note)(format!("waiting for {what}{why}"));
        }
        tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(200), Duration::from_secs(2))).await;
    }
}
