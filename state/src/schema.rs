//! Brings a database to this release's format.

use std::fmt::Display;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use clusterplan_engine::backend::StoreError;
use rusqlite::{Connection, MAIN_DB};
use rusqlite_migration::{M, Migrations};

use crate::error::unusable;

/// Only ever appended to: a released step is in users' databases.
pub const MIGRATIONS: &[M<'_>] = &[M::up(include_str!("migrations/1.sql")), M::up(include_str!("migrations/2.sql"))];

pub fn update(connection: &mut Connection, path: &Path, steps: &[M<'_>]) -> Result<(), StoreError> {
    let found = version(connection, path, steps)?;
    // A file that cannot be written cannot be migrated either, and every format so far can be read as it is.
    if found == steps.len() || (found > 0 && connection.is_readonly(MAIN_DB) == Ok(true)) {
        return Ok(());
    }
    // Two runs would otherwise race. The second finds the work done.
    let lock = path.with_added_extension("migration");
    let turn = File::create(&lock).and_then(|file| file.lock().map(|()| file));
    let _turn = turn.map_err(|error| unusable(path, error))?;
    let version = version(connection, path, steps)?;
    if (1..steps.len()).contains(&version) {
        back_up(connection, path, &path.with_added_extension(format!("v{version}.backup")))?;
    }
    connection.pragma_update(None, "journal_mode", "WAL").map_err(|error| unusable(path, error))?;
    Migrations::from_slice(steps).to_latest(connection).map_err(|error| match error {
        rusqlite_migration::Error::RusqliteError { err, .. } => unusable(path, err),
        other => unusable(path, other),
    })?;
    drop(fs::remove_file(lock));
    Ok(())
}

/// How many of the steps the database has taken, if it is one that they apply to.
fn version(connection: &Connection, path: &Path, steps: &[M<'_>]) -> Result<usize, StoreError> {
    let query = "SELECT user_version, EXISTS (SELECT 1 FROM sqlite_schema) FROM pragma_user_version";
    let found = connection.query_one(query, [], |row| Ok((row.get::<_, u32>(0)? as usize, row.get::<_, bool>(1)?)));
    match found.map_err(|error| unusable(path, error))? {
        (0, true) => {
            Err(StoreError(format!("{} is another program's database; name another file with --state", path.display())))
        }
        (version, _) if version > steps.len() => {
            Err(StoreError(format!("a newer clusterplan wrote the state file {}; upgrade this one", path.display())))
        }
        (version, _) => Ok(version),
    }
}

/// A copy of the file would miss what is still in the write-ahead log.
fn back_up(connection: &Connection, path: &Path, backup: &Path) -> Result<(), StoreError> {
    // One that is there is from a migration that did not happen.
    drop(fs::remove_file(backup));
    let failed = |error: &dyn Display| {
        StoreError(format!("cannot back up the state to {}, so it is not migrated: {error}", backup.display()))
    };
    // SQLite fills an empty file, but would make a new one readable by all.
    let empty = File::options().write(true).create_new(true).mode(0o600).open(backup);
    empty.and_then(|file| file.set_permissions(path.metadata()?.permissions())).map_err(|error| failed(&error))?;
    connection.execute("VACUUM INTO ?", [backup.to_string_lossy()]).map(drop).map_err(|error| failed(&error))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn nothing_is_migrated_without_a_backup_that_the_former_release_opens() {
        let folder = tempfile::tempdir().unwrap();
        let (path, backup) = (folder.path().join("state.db"), folder.path().join("state.db.v1.backup"));
        let steps = [M::up("CREATE TABLE runs (id); INSERT INTO runs VALUES (7);"), M::up("DELETE FROM runs;")];
        let runs = |connection: &Connection| {
            connection.query_one("SELECT count(*) FROM runs", [], |row| row.get::<_, u32>(0)).unwrap()
        };
        let mut connection = Connection::open(&path).unwrap();
        update(&mut connection, &path, &steps[..1]).unwrap();

        fs::create_dir(&backup).unwrap();
        assert!(update(&mut connection, &path, &steps).unwrap_err().0.contains("cannot back up"));
        assert_eq!(runs(&connection), 1);

        fs::remove_dir(&backup).unwrap();
        fs::write(&backup, "cut short").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        update(&mut connection, &path, &steps).unwrap();
        assert_eq!(backup.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let former = Connection::open(&backup).unwrap();
        assert_eq!((runs(&connection), runs(&former)), (0, 1));
        assert_eq!(version(&former, &backup, &steps[..1]).unwrap(), 1);
    }
}
