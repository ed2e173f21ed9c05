//! Finds vendors' tokens by the rules of Gitleaks v8.30.1, which are in `gitleaks/` unchanged, with their licence.

use std::sync::{LazyLock, OnceLock};

use aho_corasick::AhoCorasick;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::spans::Span;

/// These go by a value's name, which `KeyContext` does better, or by a file's.
const LEFT_OUT: [&str; 3] = ["generic-api-key", "kubernetes-secret-yaml", "hashicorp-tf-password"];

#[derive(Default, Deserialize)]
struct File {
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    id: String,
    regex: Option<String>,
    /// The least that a secret has, in bits for each character.
    #[serde(default)]
    entropy: f64,
    #[serde(default)]
    keywords: Vec<String>,
    /// Compiling them all would take longer than most plans do.
    #[serde(skip)]
    compiled: OnceLock<Option<Regex>>,
}

struct Scanner {
    rules: Vec<Rule>,
    keywords: Option<AhoCorasick>,
    /// For each keyword, the position of its rule.
    owners: Vec<usize>,
}

static SCANNER: LazyLock<Scanner> = LazyLock::new(|| {
    let mut rules = toml::from_str::<File>(include_str!("gitleaks/gitleaks.toml")).unwrap_or_default().rules;
    rules.retain(|rule| rule.regex.is_some() && !LEFT_OUT.contains(&rule.id.as_str()));
    let each = rules.iter().enumerate().flat_map(|(owner, rule)| rule.keywords.iter().map(move |word| (owner, word)));
    let (owners, words): (Vec<_>, Vec<_>) = each.unzip();
    let keywords = AhoCorasick::builder().ascii_case_insensitive(true).build(words).ok();
    Scanner { rules, keywords, owners }
});

impl Rule {
    fn regex(&self) -> Option<&Regex> {
        // Go takes a brace that repeats nothing for itself.
        let source = || self.regex.as_deref().unwrap_or_default().replace("\\{\\{", "{{").replace("{{", "\\{\\{");
        self.compiled.get_or_init(|| RegexBuilder::new(&source()).unicode(false).build().ok()).as_ref()
    }
}

fn entropy(bytes: &[u8]) -> f64 {
    let mut counts = [0u32; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    let shares = counts.iter().filter(|count| **count > 0).map(|count| f64::from(*count) / bytes.len() as f64);
    -shares.map(|share| share * share.log2()).sum::<f64>()
}

pub fn find(text: &str) -> Vec<Span> {
    // Most texts hold nothing like a token, and then the rules are not even read.
    let is_candidate = |word: &str| word.len() >= 12 && word.bytes().skip(1).any(|byte| !byte.is_ascii_lowercase());
    if !text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_candidate) {
        return Vec::new();
    }
    let Scanner { rules, keywords, owners } = &*SCANNER;
    let hits = keywords.iter().flat_map(|keywords| keywords.find_overlapping_iter(text));
    let relevant: std::collections::BTreeSet<_> = hits.map(|hit| owners[hit.pattern()]).collect();
    let mut spans = Vec::new();
    for rule in relevant.into_iter().map(|position| &rules[position]) {
        for found in rule.regex().into_iter().flat_map(|regex| regex.captures_iter(text.as_bytes())) {
            let longest = found.iter().skip(1).flatten().max_by_key(regex::bytes::Match::len);
            // Where a group is only a small part of the token, the token is the whole match.
            let secret = longest.filter(|group| group.len() >= 12).or(found.get(0));
            spans
                .extend(secret.filter(|secret| entropy(secret.as_bytes()) > rule.entropy).map(|secret| secret.range()));
        }
    }
    spans
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rule_is_in_use() {
        let broken: Vec<_> = SCANNER.rules.iter().filter(|rule| rule.regex().is_none()).map(|rule| &rule.id).collect();
        assert!(SCANNER.rules.len() > 200 && SCANNER.keywords.is_some() && broken.is_empty(), "{broken:?}");
    }
}
