//! A snapshot is etcd's database, followed by its SHA-256.

use std::fs::File;
use std::io::{Read, Seek, Write};

use clusterplan_engine::types::failure::Failure;
use ring::digest::SHA256_OUTPUT_LEN;

use crate::local::digest::sha256;

/// A database is a whole number of these.
const SECTOR: u64 = 512;

/// Makes a snapshot of a copy of etcd's database, which must be open for reading and writing.
pub fn append_hash(mut file: &File) -> std::io::Result<()> {
    let hash = hex::decode(sha256(file)?).map_err(std::io::Error::other)?;
    file.write_all(&hash).and_then(|()| file.sync_all())
}

pub fn check_hash(mut file: &File) -> Result<(), Failure> {
    let length = file.metadata().map_err(Failure::new)?.len();
    if length < SECTOR || length % SECTOR != SHA256_OUTPUT_LEN as u64 {
        return Err(Failure::new(format!(
            "its {length} bytes do not end in etcd's hash: it was cut short, or is no snapshot"
        )));
    }
    let mut stated = [0; SHA256_OUTPUT_LEN];
    file.rewind().map_err(Failure::new)?;
    let found = sha256(file.take(length - SHA256_OUTPUT_LEN as u64)).map_err(Failure::new)?;
    file.read_exact(&mut stated).map_err(Failure::new)?;
    match found == hex::encode(stated) {
        true => Ok(()),
        false => Err(Failure::new("etcd's hash does not match its data: it has been damaged")),
    }
}
