//! A node's files as lines that hold no value under a credential's name, so that they can be stored and compared.
//!
//! Saved plans hold a digest of these lines, so the rules here cannot change. New ones go in `masking`.

use serde_json::{Map, Value};

use super::document::{HIDDEN, Line};
use super::secret::{FingerprintKey, looks_sensitive, may_embed_credentials};

pub fn outline(value: &Value, key: &FingerprintKey) -> Vec<Line> {
    outline_hiding(value, key, &[])
}

/// Also hides all that is under a key with one of these names.
pub fn outline_hiding(value: &Value, key: &FingerprintKey, names: &[&str]) -> Vec<Line> {
    let mut writer = Writer { key, names, lines: Vec::new() };
    match value {
        Value::Object(table) => writer.table(table, "", "", false),
        other => writer.entry("", "", other, false),
    }
    writer.lines
}

/// Lines of text, less whatever follows a word that looks like a credential's name.
pub fn text_lines<'a>(text: &'a str, key: &'a FingerprintKey) -> impl Iterator<Item = Line> {
    let mut is_in_key = false;
    // The indentation of a credential's name, while its value goes on below it.
    let mut block: Option<usize> = None;
    text.split_terminator('\n').map(move |line| {
        let depth = line.len() - line.trim_start().len();
        is_in_key |= line.contains("PRIVATE KEY-----");
        block = block.filter(|outer| depth > *outer || line.trim().is_empty());
        let mut separators = line.match_indices([':', '=']).map(|(position, _)| position);
        let named =
            separators.find(|&end| line[..end].trim_end().rsplit([' ', ',', '{']).next().is_some_and(names_a_secret));
        let shown = match named {
            _ if is_in_key || block.is_some() => Some(&line[..depth]),
            Some(end) => {
                block = Some(depth).filter(|_| line[end + 1..].trim().trim_matches(['|', '>', '-', '+']).is_empty());
                block
                    .is_none()
                    .then(|| &line[..=end])
                    .map(|start| if has_credentials(&line[..end]) { "" } else { start })
            }
            None => (has_credentials(line) || is_spaced_credential(line)).then_some(""),
        };
        is_in_key &= !line.contains("-----END");
        shown.map_or(Line::plain(line), |start| Line {
            shown: format!("{start}{HIDDEN}"),
            hidden: Some(key.fingerprint(line)),
        })
    })
}

fn names_a_secret(name: &str) -> bool {
    let name = name.trim().trim_matches(['"', '\'']).to_lowercase();
    let is_reference = ["name", "ref", "path", "file", "hooks"].iter().any(|ending| name.ends_with(ending));
    (looks_sensitive(&name) || (name.ends_with("key") && !["key", "topologykey"].contains(&name.as_str())))
        && !is_reference
}

/// An image's digest follows an `@` too.
fn has_credentials(text: &str) -> bool {
    let is_assigned = |word: &str| {
        word.split([';', '&', ',']).any(|pair| pair.split_once('=').is_some_and(|(name, _)| names_a_secret(name)))
            || word.split([',', '{']).any(|entry| entry.split_once("\":").is_some_and(|(name, _)| names_a_secret(name)))
    };
    // As people type it, the password in a URL may hold a space.
    let has_user = |rest: &str| rest.split('/').next().is_some_and(may_embed_credentials);
    text.split("://").skip(1).any(has_user)
        || text.split_whitespace().any(|word| is_assigned(word) || may_embed_credentials(&word.replace("@sha256:", "")))
}

/// As in `.netrc` and `redis.conf`, where a space is all that follows a name.
fn is_spaced_credential(line: &str) -> bool {
    let words: Vec<&str> = line.split_whitespace().collect();
    match words[..] {
        [name, _] => name.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c)) && names_a_secret(name),
        ["machine" | "default" | "login", ..] => words.contains(&"password"),
        _ => false,
    }
}

struct Writer<'a> {
    key: &'a FingerprintKey,
    names: &'a [&'a str],
    lines: Vec<Line>,
}

impl Writer<'_> {
    /// `first` begins the first line, and `indent` the others.
    fn table(&mut self, table: &Map<String, Value>, first: &str, indent: &str, hides: bool) {
        let is_secret = table.get("kind").is_some_and(|kind| kind == "Secret");
        let is_secret_variable = table.get("name").and_then(Value::as_str).is_some_and(names_a_secret);
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| *name != "name");
        for (position, (name, value)) in entries.into_iter().enumerate() {
            let hides = match name.as_str() {
                "data" | "stringData" => hides || is_secret,
                // Tools keep copies of the whole object there.
                "metadata" if is_secret => true,
                "value" => hides || is_secret_variable,
                "binaryData" => true,
                name => hides || names_a_secret(name) || self.names.contains(&name),
            };
            let values =
                value.as_str().filter(|_| name == "valuesContent").and_then(|text| serde_saphyr::from_str(text).ok());
            let (margin, at) = (if position == 0 { first } else { indent }, self.lines.len());
            self.entry(&format!("{margin}{name}:"), &format!("{indent}  "), values.as_ref().unwrap_or(value), hides);
            if has_credentials(name) {
                self.lines[at] = self.lines[at].concealed(margin, self.key);
            }
        }
    }

    fn entry(&mut self, start: &str, indent: &str, value: &Value, hides: bool) {
        match value {
            Value::Object(table) if !table.is_empty() => {
                self.lines.push(Line::plain(start));
                self.table(table, indent, indent, hides);
            }
            Value::Array(list) if !list.is_empty() => {
                self.lines.push(Line::plain(start));
                let deeper = format!("{indent}  ");
                for (position, element) in list.iter().enumerate() {
                    let flag = list[..position]
                        .last()
                        .and_then(Value::as_str)
                        .filter(|flag| flag.starts_with('-') && !flag.contains('='));
                    let hides = hides || flag.is_some_and(names_a_secret);
                    match element.as_object().filter(|table| !table.is_empty()) {
                        Some(table) => self.table(table, &format!("{indent}- "), &deeper, hides),
                        None => self.entry(&format!("{indent}-"), &deeper, element, hides),
                    }
                }
            }
            Value::String(text) if text.contains('\n') && !hides => {
                self.lines.push(Line::plain(format!("{start} |")));
                let lines =
                    text_lines(text, self.key).map(|line| Line { shown: format!("{indent}{}", line.shown), ..line });
                self.lines.extend(lines);
            }
            Value::String(_) | Value::Number(_) if hides || value.as_str().is_some_and(has_credentials) => {
                self.lines.push(Line {
                    shown: format!("{start} {HIDDEN}"),
                    hidden: Some(self.key.fingerprint(value.to_string())),
                });
            }
            // Quotes tell "1" from 1.
            Value::String(text) if !text.is_empty() && serde_json::from_str::<Value>(text).is_err() => {
                self.lines.push(Line::plain(format!("{start} {text}")));
            }
            other => self.lines.push(Line::plain(format!("{start} {other}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(value: Value) -> String {
        outline(&value, &FingerprintKey::new(b"key")).iter().map(|line| format!("{}\n", line.shown)).collect()
    }

    #[test]
    fn hides_credentials_wherever_they_sit() {
        for value in [
            json!({ "kind": "Secret", "data": { "a": "MARK" } }),
            json!({ "kind": "Secret", "metadata": { "annotations": { "copy": "MARK" } } }),
            json!({ "a": "password: |\n  MARK\n\n  MARK\n", "b": "{\"user\":\"a\",\"password\":\"MARK\"}", "c": ["--requirepass", "MARK"] }),
            json!({ "env": [{ "name": "DB_PASSWORD", "value": "MARK" }] }),
            json!({ "valuesContent": "db:\n  url: postgres://me:MARK@db/x" }),
            json!({ "auth": { "apiKey": "MARK", "tokens": ["MARK"], "secrets": { "a": "MARK\nMARK" } } }),
            json!({ "a": "Server=db;Password=MARK;", "b": "Server=db;Uid=a;Pwd=MARK", "c": "postgres://me:MARK 1@db" }),
            json!({ "https://me:MARK@one": 1, "https://me:MARK@two": { "a": 1 } }),
            json!({ "a": "machine a login b password MARK\n", "b": "machine a\n password MARK\nrequirepass MARK\n" }),
            json!({ "args": ["--db-password=MARK"], "file": "a\npassword = MARK\n-----BEGIN PRIVATE KEY-----\nMARK\n" }),
        ] {
            let as_object = crate::types::stacks::outline::outline(&value, &FingerprintKey::new(b"key"));
            assert!(as_object.iter().all(|line| !line.shown.contains("MARK")), "{as_object:?}");
            assert!(!shown(value.clone()).contains("MARK"), "{}", shown(value));
        }
    }

    #[test]
    fn shows_the_rest() {
        let pod =
            json!({ "containers": [{ "image": "a:1@sha256:00", "name": "web" }], "secretName": "tls", "port": "80" });
        assert_eq!(shown(pod), "containers:\n  - name: web\n    image: a:1@sha256:00\nport: \"80\"\nsecretName: tls\n");
    }
}
