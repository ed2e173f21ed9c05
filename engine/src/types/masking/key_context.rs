//! What the keys above a value say of it.

use serde_json::{Map, Value};

use super::shapes::{is_name, is_quantity, is_reference};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyContext {
    #[default]
    Ordinary,
    /// Such as under `caBundle` or `checksum`, where a value that looks random is no secret.
    Public,
    /// Such as under `tls`, where a `key` is a private one.
    Keyring,
    /// Such as under `webhook`, where a URL's path may be the credential.
    Hook,
    /// Under `headers`, where any may carry a credential.
    Header,
    /// Such as under `key` or `existingSecret`: a name, or else a credential.
    Ambiguous,
    /// Under a key of no meaning to us, in a table such as `secrets`.
    AmongCredentials,
    /// Such as under `password`.
    Credential,
    /// A Secret's metadata, whose annotations are sealed.
    OfSecret,
    /// A Secret's data.
    Sealed,
}

const CREDENTIALS: &str = "password passwd passphrase passcode pass pwd pw secret token credential cred apikey salt pepper \
    psk pin bearer authorization htpasswd dockerconfigjson dockercfg hmac requirepass masterauth";
const ENDINGS_OF_CREDENTIALS: [&str; 6] = ["password", "passwd", "secret", "token", "apikey", "pwd"];
/// Words that end a name and say only what form its value has.
const FORMS: &str =
    "value data b64 base64 pem hash hex string content raw plain plaintext json base old new current previous";
/// Last words that describe a credential, and so show that the value is none.
const DESCRIPTIONS: &str = "name namespace ref reference selector path file filename dir directory type kind mode method \
    enabled create generate ttl timeout duration expiry expiration lifetime lifespan stdin interval period second minute hour day length \
    size count limit policy provider class label annotation image tag version repository algorithm format pattern \
    description property required optional item env command sop from prefix suffix mount resource verb schedule strategy";
/// Last words after which a value is mostly an address or a name, even among credentials.
const ADDRESSES: &str = "url uri endpoint host address port region user username login email audience issuer scope";
const PUBLIC: &str = "public pub publickey pubkey authorized known checksum digest sha sha256 fingerprint commit revision \
    ca cabundle crt cert certificate recipient uid uuid nonce integrity encrypted";
/// Words before `secret` or `key` that make it the name of one.
const POINTERS: &str = "existing pull from tls cert certificate ca target source external default mount topology label \
    match annotation cache partition sort routing selector kubernetes";
const KEYRINGS: &str = "tls ssl mtls cert certificate ca ssh gpg pgp jwt signing encryption age api client license";
const DOUBTFUL: &str = "code auth key cookie dsn seed license signature sig sid session";

fn is_among(word: &str, list: &str) -> bool {
    let stems = [Some(word), word.strip_suffix('s'), word.strip_suffix("es")];
    list.split_ascii_whitespace()
        .any(|known| stems.contains(&Some(known)) || (word == "properties" && known == "property"))
}

/// In small letters, parted at signs, digits and capitals.
fn words(name: &str) -> Vec<String> {
    let characters: Vec<char> = name.chars().take(200).collect();
    let mut words = vec![String::new()];
    for (position, &c) in characters.iter().enumerate() {
        let former = characters[..position].last().copied().unwrap_or(' ');
        let is_before_small = characters[position + 1..].iter().take(2).filter(|c| c.is_lowercase()).count() == 2;
        if !c.is_alphanumeric() || (c.is_uppercase() && (!former.is_uppercase() || is_before_small)) {
            words.push(String::new());
        }
        words.last_mut().into_iter().filter(|_| c.is_alphanumeric()).for_each(|word| word.extend(c.to_lowercase()));
    }
    for word in words.iter_mut().filter(|word| !is_among(word, FORMS) && !is_among(word, PUBLIC)) {
        word.truncate(word.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    }
    words.retain(|word| !word.is_empty());
    words
}

fn is_credential(word: &str) -> bool {
    let is_misspelt = |meant: &str| word.len() >= 6 && strsim::damerau_levenshtein(word, meant) <= meant.len() / 4;
    is_among(word, CREDENTIALS)
        || ENDINGS_OF_CREDENTIALS.iter().any(|ending| word.ends_with(ending))
        || (word.ends_with("pass") && !["bypass", "compass"].contains(&word))
        || (word.starts_with('p') && is_misspelt("password"))
        || is_misspelt("secret")
}

impl KeyContext {
    /// The context of what is under `key`.
    pub fn under(self, key: &str) -> KeyContext {
        let mut words = words(key);
        while words.len() > 1 && words.last().is_some_and(|word| is_among(word, FORMS)) {
            words.pop();
        }
        let Some((last, earlier)) = words.split_last().filter(|_| self != KeyContext::Sealed) else { return self };
        let follows = |list: &str| earlier.iter().any(|word| is_among(word, list));
        let is_key = is_among(last, "key") || (last.ends_with("key") && last.len() > 5 && !is_among(last, PUBLIC));
        let follows_credential = earlier.iter().any(|word| is_credential(word));
        let is_among_credentials = matches!(self, KeyContext::Credential | KeyContext::AmongCredentials);
        match last.as_str() {
            "annotations" if self == KeyContext::OfSecret => KeyContext::Sealed,
            _ if follows("checksum") => KeyContext::Public,
            "tokens" if follows("max min num") => KeyContext::Ordinary,
            "pass" if follows("proxy fastcgi uwsgi grpc scgi") => KeyContext::Ordinary,
            _ if is_key && follows("public pub authorized site") && !follows("private") => KeyContext::Public,
            // As in `passwordKey`, which names an entry of a Secret.
            _ if is_key && (follows(POINTERS) || follows("password token user username")) && !follows("tls auth") => {
                KeyContext::Ambiguous
            }
            _ if is_key && earlier.is_empty() && last.len() <= 4 && self != KeyContext::Keyring => {
                KeyContext::Ambiguous
            }
            _ if is_key => KeyContext::Credential,
            "secret" | "secrets" if follows(POINTERS) => KeyContext::Ambiguous,
            _ if is_credential(last) => KeyContext::Credential,
            _ if words.iter().any(|word| word.contains("hook") || word == "ping") => KeyContext::Hook,
            _ if is_among(last, KEYRINGS) && is_among_credentials && !is_among(last, PUBLIC) => {
                KeyContext::AmongCredentials
            }
            _ if is_among(last, KEYRINGS) && (earlier.is_empty() || !is_among(last, PUBLIC)) => KeyContext::Keyring,
            _ if is_among(last, PUBLIC) || follows("public known encrypted") => KeyContext::Public,
            _ if self == KeyContext::Hook && (is_among(last, DESCRIPTIONS) || is_among(last, ADDRESSES)) => {
                KeyContext::Hook
            }
            _ if is_among(last, DESCRIPTIONS) => KeyContext::Ordinary,
            _ if is_among(last, DOUBTFUL) => KeyContext::Ambiguous,
            _ if is_among(last, "header") => KeyContext::Header,
            _ if is_among(last, ADDRESSES) && (is_among_credentials || follows_credential) => KeyContext::Ambiguous,
            // As in `PASSWORD_PROD`.
            _ if follows("password passwd") => KeyContext::AmongCredentials,
            _ if is_among_credentials => KeyContext::AmongCredentials,
            // As in `secret_id` and `token-prod`.
            _ if follows_credential => KeyContext::Ambiguous,
            _ if matches!(self, KeyContext::Public | KeyContext::Header) => self,
            _ => KeyContext::Ordinary,
        }
    }

    /// As [`under`](Self::under), but a `value` goes by the `name` beside it.
    pub fn of_entry(self, key: &str, table: &Map<String, Value>) -> KeyContext {
        let name = table.get("name").or(table.get("key")).and_then(Value::as_str);
        self.under(name.filter(|_| key == "value").unwrap_or(key))
    }

    /// Whether a value here is hidden for standing here, whatever it is.
    pub fn hides(self, value: &str) -> bool {
        match self {
            KeyContext::Sealed => true,
            KeyContext::Header => {
                let is_code = |word: &str| word.len() >= 6 && !is_name(word) && word.contains(char::is_alphabetic);
                !is_reference(value) && value.split(|c: char| !c.is_alphanumeric()).any(is_code)
            }
            KeyContext::Ordinary
            | KeyContext::Public
            | KeyContext::Keyring
            | KeyContext::Hook
            | KeyContext::OfSecret => false,
            KeyContext::Credential => !is_reference(value) && !is_file_name(value),
            KeyContext::AmongCredentials => KeyContext::Credential.hides(value) && !is_quantity(value),
            KeyContext::Ambiguous => {
                KeyContext::AmongCredentials.hides(value) && !is_name(value) && !value.contains("://")
            }
        }
    }

    pub(super) fn expects_random_values(self) -> bool {
        matches!(self, KeyContext::Public | KeyContext::Keyring)
    }
}

fn is_file_name(value: &str) -> bool {
    is_name(value) && [".key", ".pem", ".crt", ".json", ".yaml", ".txt"].iter().any(|ending| value.ends_with(ending))
}
