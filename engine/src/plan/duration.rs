//! How long a plan should take, going by how long operations took before.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use super::operation::{Kind, Operation};
use crate::types::names::OperationId;

/// How many of the latest times count. Their median outvotes a slow one, and still follows a change of hardware.
const SAMPLES: usize = 9;

/// The times of past operations that succeeded, by id and by kind.
#[derive(Default)]
pub struct Timings {
    by_id: HashMap<OperationId, Vec<Duration>>,
    by_kind: HashMap<String, Vec<Duration>>,
}

impl Timings {
    /// `past` has the latest first.
    pub fn new(past: impl IntoIterator<Item = (OperationId, Duration)>) -> Self {
        let mut timings = Timings::default();
        for (id, time) in past {
            let kind = id.as_str().split('/').next().unwrap_or_default().to_owned();
            for times in [timings.by_kind.entry(kind).or_default(), timings.by_id.entry(id).or_default()] {
                times.extend((times.len() < SAMPLES).then_some(time));
            }
        }
        timings
    }

    /// Nodes differ, so the same operation on the same node says more than others of its kind.
    fn of(&self, operation: &Operation) -> Option<Duration> {
        if operation.kind() == Kind::Barrier {
            return Some(Duration::ZERO);
        }
        let mut times =
            self.by_id.get(&operation.id).or_else(|| self.by_kind.get(&operation.kind().to_string()))?.clone();
        times.sort_unstable();
        times.get(times.len() / 2).copied()
    }

    /// The longest path, or longer if `parallelism` holds the run back. Absent if any kind has never been timed.
    /// `sequence` has each operation after those that it waits for.
    pub(super) fn along(
        &self,
        operations: &[Operation],
        sequence: &[usize],
        parallelism: NonZeroUsize,
    ) -> Option<Duration> {
        let (mut ends, mut work) = (vec![Duration::ZERO; operations.len()], Duration::ZERO);
        for &index in sequence {
            let time = self.of(&operations[index])?;
            let start = operations[index].after.iter().map(|&earlier| ends[earlier]).max().unwrap_or_default();
            (ends[index], work) = (start.saturating_add(time), work.saturating_add(time));
        }
        Some(ends.into_iter().max()?.max(work / u32::try_from(parallelism.get()).unwrap_or(u32::MAX)))
    }
}
