//! A cluster's last observation. Each host has a row, so that no large cluster is ever one text.

use std::error::Error;

use clusterplan_engine::observed::{Observed, Record, StoredServers};
use clusterplan_engine::types::names::HostKey;
use rusqlite::{Connection, Transaction, TransactionBehavior};
use serde::de::DeserializeOwned;

use crate::now;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub fn read(connection: &Connection, cluster: &str) -> Result<Option<Observed>> {
    let transaction = connection.unchecked_transaction()?;
    let Some(mut observed) = read_main_row::<Observed>(&transaction, cluster)? else { return Ok(None) };
    // Format 1 kept the hosts in the main row, and a watcher of that release may still be writing it so.
    if observed.hosts.is_empty() {
        let mut statement = transaction.prepare("SELECT host, machine FROM observed_hosts WHERE cluster = ?")?;
        let mut rows = statement.query([cluster])?;
        while let Some(row) = rows.next()? {
            let (host, machine) = (row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str()?);
            observed.hosts.insert(HostKey::new(host), serde_json::from_str(machine)?);
        }
    }
    Ok(Some(observed))
}

pub fn read_servers(connection: &Connection, cluster: &str) -> Result<Vec<Record>> {
    Ok(read_main_row(connection, cluster)?.map(StoredServers::into_records).unwrap_or_default())
}

fn read_main_row<Part: DeserializeOwned>(connection: &Connection, cluster: &str) -> Result<Option<Part>> {
    let mut statement = connection.prepare("SELECT observation FROM observations WHERE cluster = ?")?;
    let mut rows = statement.query([cluster])?;
    rows.next()?.map(|row| Ok(serde_json::from_str(row.get_ref(0)?.as_str()?)?)).transpose()
}

/// Rows are updated, not replaced, so that only the pages that differ are written.
pub fn write(connection: &Connection, cluster: &str, observed: &Observed) -> Result<()> {
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    write_main_row(&transaction, cluster, observed)?;
    transaction.execute(
        "DELETE FROM observed_hosts WHERE cluster = ? AND host NOT IN (SELECT value FROM json_each(?))",
        (cluster, serde_json::to_string(&Vec::from_iter(observed.hosts.keys()))?),
    )?;
    let upsert = "INSERT INTO observed_hosts VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET machine = ?3";
    for (host, machine) in &observed.hosts {
        transaction.prepare_cached(upsert)?.execute((cluster, host.as_str(), serde_json::to_string(machine)?))?;
    }
    Ok(transaction.commit()?)
}

fn write_main_row(connection: &Connection, cluster: &str, observed: &Observed) -> Result<()> {
    let mut statement = connection.prepare(
        "INSERT INTO observations VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET observed_at = ?2, observation = ?3",
    )?;
    statement.raw_bind_parameter(1, cluster)?;
    statement.raw_bind_parameter(2, now())?;
    // SQLite makes two copies of the text, so ours is freed before the second.
    statement.raw_bind_parameter(3, serde_json::to_string(&observed.without_hosts())?)?;
    Ok(statement.raw_execute().map(drop)?)
}

#[cfg(test)]
mod tests {
    use clusterplan_engine::observed::{Machine, Seen};
    use clusterplan_engine::types::names::MachineId;
    use rusqlite::OpenFlags;

    use super::*;
    use crate::schema;

    fn with_hosts(hosts: &[(&str, &str)]) -> Observed {
        let seen = |id: &str| Seen::Known(Machine::empty(MachineId::new(id), None));
        let hosts = hosts.iter().map(|(host, id)| (HostKey::new(*host), seen(id))).collect();
        Observed { hosts, ..Observed::nothing() }
    }

    #[test]
    fn a_database_of_the_first_format_is_read_although_it_cannot_be_written() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.db");
        std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/formats/1/state.db"), &path).unwrap();
        let mut connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
        schema::update(&mut connection, &path, schema::MIGRATIONS).unwrap();
        assert_eq!(read(&connection, "sample").unwrap().unwrap().hosts.len(), 2);
    }

    #[test]
    fn an_observation_replaces_the_last_of_its_cluster_whichever_format_wrote_either() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.db");
        let mut connection = Connection::open(&path).unwrap();
        schema::update(&mut connection, &path, schema::MIGRATIONS).unwrap();
        let other = with_hosts(&[("a", "other"), ("z", "other")]);
        write(&connection, "other", &other).unwrap();
        assert_eq!(read(&connection, "ours").unwrap(), None);

        for observed in [with_hosts(&[("a", "1"), ("b", "2")]), with_hosts(&[]), with_hosts(&[("b", "3"), ("c", "4")])]
        {
            write(&connection, "ours", &observed).unwrap();
            assert_eq!(read(&connection, "ours").unwrap(), Some(observed));
        }
        let whole = with_hosts(&[("b", "5")]);
        let update = "UPDATE observations SET observation = ? WHERE cluster = 'ours'";
        connection.execute(update, [serde_json::to_string(&whole).unwrap()]).unwrap();
        assert_eq!(read(&connection, "ours").unwrap(), Some(whole));
        let moved = with_hosts(&[("b", "6")]);
        write(&connection, "ours", &moved).unwrap();
        assert_eq!(read(&connection, "ours").unwrap(), Some(moved));
        assert_eq!(read(&connection, "other").unwrap(), Some(other));
    }
}
