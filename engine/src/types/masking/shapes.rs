//! Tells a credential from a name, a path or a reference by its characters alone.

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

use super::spans::Span;
use super::{fetched, scanner};

/// For a pattern of our own. The tests use each.
pub fn pattern(source: &str) -> Regex {
    RegexBuilder::new(source).build().expect("the pattern is valid")
}

/// What the scanner's rules lack, each after a text that it must hold. The group is the secret.
static OWN: [(&str, LazyLock<Regex>); 12] = [
    // As people type it, the password in a URL may hold a space, a slash or an `@`.
    ("@", LazyLock::new(|| pattern(r"://[^ /:@]*:((?:[^ /@]+ )?[^ /]+|[0-9]*[^ /0-9][^ @]*)@[A-Za-z0-9\[$]"))),
    ("@", LazyLock::new(|| pattern(r"[A-Za-z0-9_]:([^ ]+)@(?:tcp|unix)\("))),
    ("@", LazyLock::new(|| pattern(r"(?:https?://([^ /:@]+)|://([A-Za-z0-9_-]{20,}))@"))),
    ("jdbc:oracle", LazyLock::new(|| pattern(r"jdbc:oracle:[a-z]+:[^ /@]+/([^ ]+)@"))),
    ("pass:", LazyLock::new(|| pattern(r"-pass(?:in|out|word)? +pass:([^ ]+)"))),
    ("GOCSPX-", LazyLock::new(|| pattern(r"(GOCSPX-[A-Za-z0-9_-]{20,})"))),
    ("\"md5", LazyLock::new(|| pattern(r"\x22(md5[0-9a-f]{32})\x22"))),
    ("K10", LazyLock::new(|| pattern(r"(K10[0-9a-f]{64}::[!-~]+)"))),
    ("tskey-", LazyLock::new(|| pattern(r"(tskey-[A-Za-z0-9-]{16,})"))),
    (
        "/webhook",
        LazyLock::new(|| pattern(r"(?:discord(?:app)?\.com/api/webhooks|\.office\.com/webhook[a-z0-9]*)/([^ \x22']+)")),
    ),
    ("hooks.slack.com", LazyLock::new(|| pattern(r"hooks\.slack\.com/[a-z]+/([^ \x22']+)"))),
    (
        "$",
        LazyLock::new(|| pattern(r"(\$(?:2[abxy]|apr1|argon2[a-z]+|pbkdf2[a-z0-9-]*|[156y])\$[A-Za-z0-9./$=,+]{12,})")),
    ),
];

/// What is a credential wherever it stands.
pub fn credentials(text: &str) -> Vec<Span> {
    let relevant = OWN.iter().filter(|(sign, _)| text.contains(sign));
    let own =
        relevant.flat_map(|(_, pattern)| pattern.captures_iter(text)).filter_map(|found| found.get(1).or(found.get(2)));
    let own = own.filter(|secret| !is_reference(secret.as_str()) && !text[secret.end()..].starts_with("@sha256:"));
    own.map(|secret| secret.range()).chain(fetched::find(text)).chain(scanner::find(text)).collect()
}

/// How often a word turns from small letters to capitals or digits, and back, for each of its characters.
fn turns(word: &str) -> f32 {
    let class = |byte: &u8| (byte.is_ascii_lowercase(), byte.is_ascii_uppercase());
    let is_turn = |pair: &&[u8]| class(&pair[0]) != class(&pair[1]);
    word.as_bytes().windows(2).filter(is_turn).count() as f32 / word.len().max(1) as f32
}

/// Whether a machine drew it, as opposed to a name in camel case or a digest in hex.
pub fn is_random(word: &str) -> bool {
    let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    let lowercase_runs = word.split(|c: char| !c.is_ascii_lowercase()).map(str::len);
    let in_words: usize = lowercase_runs.filter(|length| *length >= 4).sum();
    word.len() >= 20
        && has(u8::is_ascii_uppercase)
        && has(u8::is_ascii_lowercase)
        && turns(word) > 0.36
        && in_words * 5 < word.len() * 2
}

/// Whether it reads as a name, a label's key, a host or a path.
pub fn is_name(value: &str) -> bool {
    let is_word = |word: &str| match word.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        true => word.len() <= 8 || turns(word) < 0.36,
        false => word.bytes().all(|byte| byte.is_ascii_alphanumeric()) && (word.len() <= 4 || is_jargon(word)),
    };
    value.split(['.', '_', '-', '/', ' ']).all(is_word)
}

fn is_jargon(word: &str) -> bool {
    ["oauth2", "ed25519", "sha256", "sha512", "base64", "route53", "pkcs12", "amd64", "arm64", "v1beta1", "v1alpha1"]
        .contains(&word.to_lowercase().as_str())
}

/// Whether it is a switch, or says where a value is instead of being one.
pub fn is_reference(value: &str) -> bool {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^(?:\$\{[A-Za-z0-9_.]+\}|\$\([^)]*\)|\$[A-Z]+(?:_[A-Z0-9]+)*|\$[a-z]+_[a-z_]+|\$?\{\{.*\}\}|%\([a-z_]+\)s|<[A-Za-z_ -]+>",
            r"|\$\{?(?:__)?(?:env|file|ENV|FILE)[:{][^}]+\}|(?:vault:|op://|ref\+[a-z]+://|arn:aws:|os\.environ/)[!-~]+)$",
        ))
    });
    const SWITCHES: &str =
        "true false yes no on off null none nil ~ {} [] enabled disabled required optional auto (hidden)";
    let value = value.trim();
    let is_path = (value.starts_with("./") || (value.starts_with('/') && value[1..].contains('/'))) && is_name(value);
    value.is_empty()
        || is_path
        || SWITCHES.split(' ').any(|switch| switch.eq_ignore_ascii_case(value))
        || REFERENCE.is_match(value)
}

/// A small number, a duration or a size.
pub fn is_quantity(value: &str) -> bool {
    static QUANTITY: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:[0-9]{1,3}|(?:[0-9.]+(?:ms|s|m|h|d|w|[KMGT]i|%))+)$"));
    QUANTITY.is_match(value)
}
