//! A lock that the operating system holds for us, so a process that is killed leaves none behind.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::Path;

use clusterplan_engine::types::failure::{ErrorCode, Failure};

#[must_use]
pub struct Lock {
    _file: File,
}

impl Lock {
    pub fn take(path: &Path, command: &str) -> Result<Self, Failure> {
        let failed = |error| ErrorCode::State.because(format!("cannot lock {}: {error}", path.display()));
        let mut file = File::options().create(true).append(true).open(path).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(failed(error)),
            Err(TryLockError::WouldBlock) => {
                let holder = fs::read_to_string(path)
                    .ok()
                    .filter(|text| !text.is_empty())
                    .unwrap_or("a run that is just starting".into());
                return Err(ErrorCode::Locked.because(format!("the state is locked by {holder}; wait for it to end")));
            }
        }
        let holder = crate::holder(command);
        file.set_len(0).and_then(|()| file.write_all(holder.as_bytes())).map_err(failed)?;
        Ok(Lock { _file: file })
    }
}
