//! Waits for the cluster to reach a state.

use std::time::Duration;

use clusterplan_engine::backend::Step;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::masking::mask;
use tokio::time::Instant;

pub const LIMIT: Duration = Duration::from_secs(600);
/// Long enough for a lone server to restart.
pub const API_PATIENCE: Duration = Duration::from_secs(120);
/// An API server that has just started refuses requests until it has loaded its rules.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(20);

/// Asks until there is an answer. Errors that may pass count as "not yet", and the last one explains a timeout.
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
    let mut wait = Wait { limit, step, what, began: Instant::now(), refused_since: None };
    loop {
        let failure = match ask().await {
            Ok(Some(answer)) => return Ok(answer),
            unanswered => unanswered.err(),
        };
        tokio::time::sleep(wait.pause_after(failure)?).await;
    }
}

struct Wait<'a> {
    limit: Duration,
    step: &'a Step<'a>,
    what: &'a str,
    began: Instant,
    refused_since: Option<Instant>,
}

impl Wait<'_> {
    /// How long to pause after an attempt without an answer, or why to give up.
    fn pause_after(&mut self, failure: Option<Failure>) -> Result<Duration, Failure> {
        let Wait { limit, step, what, began, .. } = *self;
        let is_refused = failure.as_ref().is_some_and(|failure| failure.code == ErrorCode::Refused);
        self.refused_since = is_refused.then(|| self.refused_since.unwrap_or_else(Instant::now));
        let is_final = self.refused_since.is_some_and(|since| since.elapsed() > REFUSAL_PATIENCE);
        let why = match failure {
            None => String::new(),
            Some(failure) if failure.is_permanent() || is_final => return Err(failure),
            Some(failure) => {
                tracing::debug!(waiting_for = what, code = %failure.code, cause = &*mask(&failure.cause), "attempt failed");
                format!(" ({failure})")
            }
        };
        if step.interrupt.is_cancelled() {
            return Err(ErrorCode::Interrupted.because(format!("interrupted while waiting for {what}")));
        }
        if began.elapsed() > limit {
            return Err(
                ErrorCode::TimedOut.because(format!("timed out after {} s waiting for {what}{why}", limit.as_secs()))
            );
        }
        if began.elapsed() > Duration::from_secs(1) {
            (step.note)(format!("waiting for {what}{why}"));
        }
        Ok((began.elapsed() / 10).clamp(Duration::from_millis(200), Duration::from_secs(2)))
    }
}

/// Waits a moment. False if, after this many waits, it is time to give up.
pub async fn for_recovery(waits: u32) -> bool {
    tokio::time::sleep(Duration::from_secs(1)).await;
    u64::from(waits) < API_PATIENCE.as_secs()
}
