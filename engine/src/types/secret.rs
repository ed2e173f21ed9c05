//! References to secrets, and fingerprints that tell whether one changed.

use std::path::PathBuf;

use ring::hmac;
use serde::{Deserialize, Serialize};

/// Where a secret is kept. The engine never holds the secret itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum SecretRef {
    Env(String),
    File(PathBuf),
    /// Runs in `folder`, that of the file which names it.
    Command {
        words: Vec<String>,
        folder: PathBuf,
    },
    /// A value in a file that SOPS has encrypted. With no `key`, the whole file.
    Sops {
        file: PathBuf,
        key: Vec<String>,
        /// Of the value as it stands in the file, so that a review sees a rotation.
        ciphertext: Option<Fingerprint>,
    },
}

/// A keyed hash. Without the key it cannot be used to test guesses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint(String);

#[derive(Clone, Debug)]
pub struct FingerprintKey(hmac::Key);

impl FingerprintKey {
    pub fn new(key: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key))
    }

    pub fn fingerprint(&self, content: impl AsRef<[u8]>) -> Fingerprint {
        Fingerprint(hex::encode(&hmac::sign(&self.0, content.as_ref()).as_ref()[..16]))
    }
}

/// Whether a key, a flag or a line of text looks as if it held a credential.
pub fn looks_sensitive(text: &str) -> bool {
    const SIGNS: [&str; 13] = [
        "secret",
        "pass",
        "token",
        "credential",
        "access-key",
        "api-key",
        "apikey",
        "joinkey",
        "vpn-auth",
        "header",
        "pwd",
        "bearer",
        "hook",
    ];
    let text = text.to_lowercase().replace('_', "-");
    SIGNS.iter().any(|sign| text.contains(sign)) || may_embed_credentials(&text)
}

/// Whether `text` holds a URL or a connection string with a user part or a query.
pub fn may_embed_credentials(text: &str) -> bool {
    text.split_once(':').is_some_and(|(_, rest)| rest.contains('@') || (rest.contains("//") && rest.contains('?')))
}

impl std::fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
