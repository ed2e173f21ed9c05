//! The key of the fingerprints. It is kept apart from the state database, so that the database
//! alone cannot be used to test guesses at a secret.

use std::path::Path;
use std::{fs, io};

use clusterplan_engine::types::secret::FingerprintKey;

pub struct KeyFile<'a> {
    path: &'a Path,
    bytes: Vec<u8>,
}

impl<'a> KeyFile<'a> {
    /// The key in this file or, if there is no such file, a new one that is not stored yet.
    pub fn read(path: &'a Path) -> io::Result<Self> {
        let bytes = if path.exists() { fs::read(path)? } else { super::random_hex(32)?.into_bytes() };
        match bytes.is_empty() {
            true => Err(io::Error::other("it is empty; delete it, and a new one is made")),
            false => Ok(KeyFile { path, bytes }),
        }
    }

    pub fn key(&self) -> FingerprintKey {
        FingerprintKey::new(&self.bytes)
    }

    /// False if another process stored its own first.
    pub fn store(&self) -> io::Result<bool> {
        if !self.path.exists() {
            drop(super::temporary_beside(self.path, &self.bytes)?.persist_noclobber(self.path));
        }
        Ok(fs::read(self.path)? == self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_new_keys_the_first_to_be_stored_stays() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        let [first, second] = [(); 2].map(|()| KeyFile::read(&path).unwrap());
        assert!(!path.exists());
        assert_eq!((first.store().unwrap(), second.store().unwrap()), (true, false));
        assert_eq!(KeyFile::read(&path).unwrap().bytes, first.bytes);
    }
}
