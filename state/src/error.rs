//! What to say of a state file that cannot be used.

use std::path::Path;

use clusterplan_engine::backend::StoreError;

pub(crate) fn unusable(path: &Path, cause: impl std::fmt::Display) -> StoreError {
    StoreError(format!(
        "cannot use the state file {}: {cause}; if the disk has room and the file is damaged, move it away: only history is lost",
        path.display()
    ))
}
