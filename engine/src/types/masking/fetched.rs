//! The secrets that this process has fetched, in each form that they may turn up in.
//!
//! They are kept for the whole process, so that no output can be built without them.

use std::collections::BTreeSet;
use std::sync::{OnceLock, PoisonError, RwLock};

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

use super::spans::Span;

/// A shorter secret would hide ordinary words, which would also give it away.
const SHORTEST: usize = 6;
/// A secret this long is hidden even inside a word.
const UNMISTAKABLE: usize = 10;
const SHORTEST_WORD_OF_A_FILE: usize = 16;

struct Fetched {
    forms: BTreeSet<String>,
    finder: OnceLock<Option<AhoCorasick>>,
}

static FETCHED: RwLock<Fetched> = RwLock::new(Fetched { forms: BTreeSet::new(), finder: OnceLock::new() });

pub fn remember(secret: &str) {
    let secret = secret.trim();
    // Of a whole file, the keys and the settings are no secret. Its long words with a digit may turn up alone.
    let words = secret.split(|c: char| c.is_whitespace() || "\"',".contains(c)).filter(|word| {
        word.len() >= SHORTEST_WORD_OF_A_FILE && word.contains(|c: char| c.is_ascii_digit()) && !word.contains('.')
    });
    let mut fetched = FETCHED.write().unwrap_or_else(PoisonError::into_inner);
    let known = fetched.forms.len();
    fetched.forms.extend(words.chain([secret]).filter(|part| part.len() >= SHORTEST).flat_map(forms));
    if fetched.forms.len() > known {
        fetched.finder = OnceLock::new();
    }
}

fn forms(secret: &str) -> Vec<String> {
    let quoted = serde_json::Value::from(secret).to_string();
    let in_query: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let mut forms = vec![
        secret.to_owned(),
        quoted[1..quoted.len() - 1].to_owned(),
        in_query.replace('+', "%20"),
        in_query,
        hex::encode(secret),
        hex::encode_upper(secret),
    ];
    // Inside a longer text, base64 can meet the secret at any of three offsets. Only whole groups are its own.
    for rest in (0..3).map(|offset| &secret.as_bytes()[offset..]) {
        let encoded = BASE64_STANDARD_NO_PAD.encode(&rest[..rest.len() / 3 * 3]);
        forms.extend([encoded.replace('+', "-").replace('/', "_"), encoded]);
    }
    forms.push(BASE64_STANDARD_NO_PAD.encode(secret));
    forms.retain(|form| form.len() >= SHORTEST);
    forms
}

/// Each span takes in the whole word, because the ends of an encoding hold bits of the secret too.
pub fn find(text: &str) -> Vec<Span> {
    let fetched = FETCHED.read().unwrap_or_else(PoisonError::into_inner);
    if fetched.forms.is_empty() {
        return Vec::new();
    }
    let Some(finder) = fetched.finder.get_or_init(|| AhoCorasick::new(&fetched.forms).ok()) else {
        return std::iter::once(0..text.len()).collect();
    };
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'+';
    let spans = finder.find_overlapping_iter(text).filter_map(|found| {
        let before = text[..found.start()].bytes().rev().take_while(is_in_word).count();
        let after = text[found.end()..].bytes().take_while(is_in_word).count();
        let word = found.start() - before..found.end() + after;
        let is_encoded = text[word.clone()].bytes().skip(1).any(|byte| byte.is_ascii_uppercase());
        (found.len() >= UNMISTAKABLE || word == found.range() || is_encoded).then_some(word)
    });
    spans.collect()
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::super::mask;
    use super::*;

    #[test]
    fn a_fetched_secret_is_hidden_in_each_encoding() {
        let secret = "plum & \"fig\" tree";
        remember(secret);
        remember("orchar");
        let mut forms = vec![secret.into(), "plum%20%26%20%22fig%22%20tree".into(), hex::encode(secret)];
        forms.extend(["", "a", "me:", "user:"].map(|start| BASE64_STANDARD.encode(format!("{start}{secret}"))));
        for form in forms {
            assert_eq!(mask(&format!("a {} b", form.trim_end_matches('='))), "a (hidden) b", "{form}");
        }
        assert_eq!(mask("orchar, in the orchard"), "(hidden), in the orchard");
    }
}
