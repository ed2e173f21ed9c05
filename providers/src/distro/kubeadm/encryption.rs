//! The API server's EncryptionConfiguration, which holds the keys for Secrets.
//!
//! Its `identity` provider stays for good, so it cannot tell whether a Secret may still be unencrypted. A key that
//! encrypts nothing, `key-0`, says that instead. So the fact travels with the file, into snapshots and to new servers.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::keyring::{KeyStep, Keyring, SecretsKey};
use serde_json::{Value, json};

/// It has no `Debug`, since it holds the keys themselves.
#[derive(Clone, PartialEq)]
pub struct KeyFile {
    writes_with: SecretsKey,
    secrets: BTreeMap<SecretsKey, String>,
}

fn name(key: SecretsKey) -> String {
    if key == SecretsKey::FIRST { "first".into() } else { format!("key-{}", key.0) }
}

/// What a Secret begins with in etcd.
pub fn prefix(key: SecretsKey) -> String {
    format!("k8s:enc:secretbox:v1:{}:", name(key))
}

pub fn new_secret() -> Result<String, Failure> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(Failure::new)?;
    Ok(STANDARD.encode(bytes))
}

impl KeyFile {
    pub fn new(key: SecretsKey) -> Result<Self, Failure> {
        Ok(KeyFile { writes_with: key, secrets: [(key, new_secret()?)].into() })
    }

    /// Absent unless the file is as we would write it, so that no edit of a person's is lost.
    pub fn parse(text: &str) -> Option<Self> {
        let document: Value = serde_json::from_str(text).ok()?;
        let providers = document["resources"][0]["providers"].as_array()?;
        let listed = providers.iter().find_map(|provider| provider["secretbox"]["keys"].as_array())?;
        let entry = |entry: &Value| {
            let key = match entry["name"].as_str()? {
                "first" => SecretsKey::FIRST,
                other => SecretsKey(other.strip_prefix("key-")?.parse().ok()?),
            };
            Some((key, entry["secret"].as_str()?.to_owned()))
        };
        let entries: Vec<_> = listed.iter().map(entry).collect::<Option<_>>()?;
        let writes_with = if providers[0]["identity"].is_object() { SecretsKey::PLAINTEXT } else { entries.first()?.0 };
        let file = KeyFile { writes_with, secrets: entries.into_iter().collect() };
        (file.document() == document).then_some(file)
    }

    /// The API server writes with the first key of the first provider.
    fn document(&self) -> Value {
        let mut keys: Vec<_> = self.secrets.iter().collect();
        keys.sort_by_key(|(key, _)| **key != self.writes_with);
        let keys: Vec<_> = keys.iter().map(|(key, secret)| json!({ "name": name(**key), "secret": secret })).collect();
        let mut providers = [json!({ "secretbox": { "keys": keys } }), json!({ "identity": {} })];
        if self.writes_with == SecretsKey::PLAINTEXT {
            providers.reverse();
        }
        json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{ "resources": ["secrets"], "providers": providers }],
        })
    }

    pub fn text(&self) -> String {
        format!("{}\n", self.document())
    }

    pub fn keyring(&self) -> Keyring {
        Keyring { writes_with: self.writes_with, reads_with: self.secrets.keys().copied().collect() }
    }

    pub fn secret(&self, key: SecretsKey) -> Option<&str> {
        self.secrets.get(&key).map(String::as_str)
    }

    pub fn after(&self, step: KeyStep, key: SecretsKey, secret: String) -> Self {
        let Keyring { writes_with, reads_with } = self.keyring().after(step, key);
        let mut secrets = self.secrets.clone();
        secrets.entry(key).or_insert(secret);
        secrets.retain(|key, _| reads_with.contains(key));
        KeyFile { writes_with, secrets }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(format: u8) -> String {
        std::fs::read_to_string(format!("../fixtures/formats/{format}/encryption.json")).unwrap()
    }

    #[test]
    fn a_file_of_each_format_is_read_and_one_that_was_edited_is_not() {
        let keyring = |text: &str| KeyFile::parse(text).map(|file| file.keyring());
        assert_eq!(keyring(&sample(2)), Some(Keyring::only(SecretsKey::FIRST)));
        let turning_on = Keyring::only(SecretsKey::PLAINTEXT).after(KeyStep::Add, SecretsKey(2));
        assert_eq!(keyring(&sample(5)), Some(turning_on));
        for (old, new) in [("\"secrets\"", "\"secrets\", \"configmaps\""), ("first", "key-1"), ("secretbox", "aescbc")]
        {
            assert_eq!(keyring(&sample(2).replace(old, new)), None, "{new}");
        }
    }

    #[test]
    fn each_step_keeps_the_secrets_of_the_keys_that_stay() {
        let (mut file, key) = (KeyFile::parse(&sample(2)).unwrap(), SecretsKey(2));
        let first = file.secret(SecretsKey::FIRST).unwrap().to_owned();
        for (step, secret) in [(KeyStep::Add, "new"), (KeyStep::Use, "other")] {
            file = KeyFile::parse(&file.after(step, key, secret.into()).text()).unwrap();
            assert_eq!((file.secret(SecretsKey::FIRST), file.secret(key)), (Some(first.as_str()), Some("new")));
        }
        assert_eq!(file.document()["resources"][0]["providers"][0]["secretbox"]["keys"][0]["name"], "key-2");
        assert!(!file.after(KeyStep::RetireOthers, key, String::new()).text().contains(&first));
    }
}
