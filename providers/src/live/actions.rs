//! Which actions are the backend's, and which a driver's.

/// The actions that the backend carries out by itself, as a pattern. With it, a driver's match stays exhaustive.
macro_rules! cluster_actions {
    () => {
        Action::AwaitComponents { .. }
            | Action::Snapshot
            | Action::Drain { .. }
            | Action::Uncordon
            | Action::DeleteRecord
            | Action::DeleteRecords
            | Action::Stack { .. }
            | Action::Barrier
    };
}

pub(crate) use cluster_actions;
