//! Reads the files that K3s keeps in etcd, sealed with the servers' token. The agents' password is among them.
//!
//! A server that is restored with another password for agents refuses to start.

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::encoding::{WireType, decode_key, decode_varint};
use ring::{aead, pbkdf2};
use serde_json::Value;

use super::token::{password, storage_key};
use crate::live::snapshots::Contents;
use crate::util::decoded;

const ROUNDS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// In etcd's message `KeyValue`.
const MOD_REVISION: u32 = 3;
const VALUE: u32 = 5;

/// Each of `excerpts` is a piece of the snapshot that begins with the token's key. etcd may keep several revisions.
pub fn agent_password(excerpts: &[Vec<u8>], token: &str) -> Option<String> {
    let key = storage_key(token);
    let entries = excerpts.iter().filter_map(|excerpt| entry(excerpt.strip_prefix(key.as_bytes())?));
    let opened = entries.filter_map(|(revision, sealed)| Some((revision, unseal(sealed, password(token))?)));
    agent_password_in(&opened.max_by_key(|(revision, _)| *revision)?.1)
}

/// The sealed files in a snapshot. Absent unless the token opens them.
pub fn files_in(snapshot: &Contents, token: &str) -> Option<Value> {
    unseal(snapshot.get(&storage_key(token))?, password(token))
}

pub fn encryption_in(files: &Value) -> Option<Value> {
    serde_json::from_str(&decoded(files["EncryptionConfig"]["Content"].as_str()?)?).ok()
}

pub fn agent_password_in(files: &Value) -> Option<String> {
    let passwd = decoded(files["PasswdFile"]["Content"].as_str()?)?;
    let field = passwd.lines().find_map(|line| line.strip_suffix(",node,node,k3s:agent"))?;
    // It is CSV.
    let quoted = field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    Some(quoted.map_or(field.to_owned(), |text| text.replace("\"\"", "\"")))
}

/// The revision and the value, from the fields that follow the key.
fn entry(mut fields: &[u8]) -> Option<(u64, &[u8])> {
    let mut revision = 0;
    loop {
        match (decode_key(&mut fields).ok()?, decode_varint(&mut fields).ok()?) {
            ((VALUE, WireType::LengthDelimited), length) => {
                return Some((revision, fields.get(..length.try_into().ok()?)?));
            }
            ((MOD_REVISION, WireType::Varint), number) => revision = number,
            ((_, WireType::Varint), _) => {}
            _ => return None,
        }
    }
}

/// `sealed` is `SALT:BASE64`, of a nonce and then AES-GCM's output.
fn unseal(sealed: &[u8], password: &str) -> Option<Value> {
    let (salt, encoded) = std::str::from_utf8(sealed).ok()?.split_once(':')?;
    let mut key = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA1, ROUNDS, salt.as_bytes(), password.as_bytes(), &mut key);
    let key = aead::LessSafeKey::new(aead::UnboundKey::new(&aead::AES_256_GCM, &key).ok()?);
    let mut bytes = BASE64_STANDARD.decode(encoded).ok()?;
    let (nonce, data) = bytes.split_at_mut_checked(aead::NONCE_LEN)?;
    let nonce = aead::Nonce::try_assume_unique_for_key(nonce).ok()?;
    serde_json::from_slice(key.open_in_place(nonce, aead::Aad::empty(), data).ok()?).ok()
}
