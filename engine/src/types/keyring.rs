//! The keys with which an API server encrypts Secrets in etcd, by their numbers.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The setting that turns encryption on, among those that are fixed for the cluster.
pub const SECRETS_ENCRYPTION: &str = "secrets_encryption";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SecretsKey(pub u32);

impl SecretsKey {
    /// Stands for no encryption. A server holds it for as long as some Secret may be stored so.
    pub const PLAINTEXT: Self = SecretsKey(0);
    pub const FIRST: Self = SecretsKey(1);
}

impl fmt::Display for SecretsKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring {
    pub writes_with: SecretsKey,
    pub reads_with: BTreeSet<SecretsKey>,
}

/// What a server does to reach another key. All servers finish one step before any takes the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum KeyStep {
    /// It learns to read with the key.
    Add,
    /// It writes with the key.
    Use,
    /// It forgets all other keys.
    RetireOthers,
}

impl Keyring {
    pub fn only(key: SecretsKey) -> Self {
        Keyring { writes_with: key, reads_with: [key].into() }
    }

    pub fn after(&self, step: KeyStep, key: SecretsKey) -> Self {
        let reads_with = self.reads_with.iter().copied().chain([key]).collect();
        match step {
            KeyStep::Add => Keyring { writes_with: self.writes_with, reads_with },
            KeyStep::Use => Keyring { writes_with: key, reads_with },
            KeyStep::RetireOthers => Keyring::only(key),
        }
    }
}
