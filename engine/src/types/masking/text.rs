//! Masks text of any format, such as a configuration file or a script, line by line.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use regex::Regex;

use super::key_context::KeyContext;
use super::shapes::{self, is_name, is_random, pattern};
use super::spans::{Span, hide, span_of};

const QUOTES: [char; 3] = ['"', '\'', '`'];
/// Nobody reads a longer line, and each name in it would be followed to its end. It is hidden whole.
const MAX_LINE_BYTES: usize = 32 << 10;
/// Decoding ends here, however often a text was encoded.
const MAX_ENCODING_DEPTH: u8 = 3;

/// What the lines so far say of the next.
#[derive(Default)]
pub struct Lines {
    outermost: KeyContext,
    /// The keys that are open, each with its indentation and whether all below it is one value.
    open: Vec<(usize, KeyContext, bool)>,
    /// What the last `name:` says of a `value:` that follows it.
    named: Option<KeyContext>,
    is_in_secret: bool,
    /// What a flag or a tag that ended the last line says of this one.
    awaited: Option<KeyContext>,
    /// The quotes that will end a credential of several lines.
    closer: Option<&'static str>,
    /// Inside a PEM block, whether that is private.
    block: Option<bool>,
    encodings: u8,
}

impl KeyContext {
    /// A value of one line, masked by where it stands and by what it is.
    pub fn mask(self, value: &str) -> Cow<'_, str> {
        let whole = self.hides(value).then_some(0..value.len());
        hide(value, whole.into_iter().chain(Lines::at(self).spans(value)).collect())
    }
}

impl Lines {
    pub fn at(outermost: KeyContext) -> Self {
        Lines { outermost, ..Lines::default() }
    }

    pub fn mask<'a>(&mut self, line: &'a str) -> Cow<'a, str> {
        hide(line, self.spans(line))
    }

    /// As [`mask`](Self::mask) on each, and it also sees a `name:` that follows its `value:`, and a `kind:` that follows its `data:`.
    pub fn mask_all<'a>(mut self, lines: &[&'a str]) -> Vec<Cow<'a, str>> {
        let each = lines.iter().enumerate().map(|(position, line)| {
            let later = &lines[position + 1..];
            if let Some(name) = value_of("value", line).and(later.first()).and_then(|next| value_of("name", next)) {
                self.named = Some(KeyContext::Ordinary.under(name));
            }
            if value_of("data", line).or(value_of("stringData", line)).is_some() {
                let mut siblings = later.iter().filter(|next| indentation(next) <= indentation(line)).take(4);
                self.is_in_secret |= siblings.any(|next| value_of("kind", next) == Some("Secret"));
            }
            self.mask(line)
        });
        each.collect()
    }

    fn spans(&mut self, line: &str) -> Vec<Span> {
        let content = line.trim_start_matches([' ', '\t', '-']).trim_end();
        let depth = indentation(line);
        if content.is_empty() {
            self.is_in_secret &= line.trim() != "---";
            return Vec::new();
        }
        self.open.retain(|(outer, ..)| *outer < depth);
        let (context, is_value) = self.open.last().map_or((self.outermost, false), |open| (open.1, open.2));

        self.block = line.split_once("-----BEGIN").map(|(_, rest)| rest.contains("PRIVATE")).or(self.block);
        let block = self.block;
        self.block = block.filter(|_| !line.contains("-----END"));
        if block == Some(true) || (is_value && context.hides(content)) {
            return vec![span_of(line.trim(), line)];
        }
        if line.len() > MAX_LINE_BYTES || self.closer.is_some() {
            self.closer = self.closer.filter(|closer| !line.contains(closer));
            return vec![span_of(line.trim(), line)];
        }
        let mut spans = shapes::credentials(line);
        let element = line.trim().trim_start_matches("- ");
        let bare = element.trim_end_matches([',', '\\', ' ']).trim_matches(QUOTES);
        let awaited = std::mem::replace(&mut self.awaited, context_after(bare));
        spans.extend(
            awaited.filter(|context| !bare.starts_with(['<', '-']) && context.hides(bare)).map(|_| span_of(bare, line)),
        );
        let innermost = self.assignments(line, depth, context, &mut spans);
        spans.extend(after_spaces(line));
        if block.is_none() {
            spans.extend(self.random_words(line, innermost));
        }
        spans
    }

    /// Finds each `name: value`, `name=value` and `<name>value`. Returns the context of the last.
    fn assignments(&mut self, line: &str, depth: usize, context: KeyContext, spans: &mut Vec<Span>) -> KeyContext {
        static NAME: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"([A-Za-z_][A-Za-z0-9_.-]*)\\?["']?\]?(?:[ \t]*(?::=|=>|=|:)|>|["'],)[ \t]*"#));
        let mut innermost: Option<KeyContext> = None;
        for found in NAME.captures_iter(line) {
            let (name, whole) = (&found[1], found.get_match());
            let rest = line[whole.end()..].trim_end();
            let begins_line = line[..whole.start()].trim_matches([' ', '\t', '-', '"', '\'']).is_empty();
            // The parts of a URL, and of `registry:port/image:tag`.
            let is_in_word = whole.as_str().ends_with(':') && !whole.as_str().contains(QUOTES) && !is_quoted(rest);
            if is_in_word && (rest.starts_with("//") || !begins_line) {
                continue;
            }
            // A closing tag, and the padding of base64.
            if line[..whole.start()].ends_with("</")
                || (!begins_line && rest.trim_matches(['=', '"']).is_empty() && innermost.is_some())
            {
                continue;
            }
            let value = value_in(rest, begins_line && !line[..whole.end()].ends_with('>'));
            let own = match name.to_lowercase().as_str() {
                "value" if let Some(name) = name_after_value(rest) => KeyContext::Ordinary.under(name),
                "value" if let Some(named) = self.named.take() => named,
                "data" | "stringdata" if self.is_in_secret => KeyContext::Sealed,
                _ if begins_line => context.under(name),
                _ => innermost.filter(|outer| *outer == KeyContext::Keyring).unwrap_or_default().under(name),
            };
            self.is_in_secret |= name == "kind" && value == "Secret";
            if ["name", "key"].contains(&name.to_lowercase().as_str()) {
                self.named = Some(KeyContext::Ordinary.under(value));
            }
            let is_block = value.starts_with(['|', '>']) && value.len() <= 3;
            if let Some(quotes) =
                ["\"\"\"", "'''"].into_iter().find(|quotes| own == KeyContext::Credential && rest.starts_with(quotes))
            {
                self.closer = Some(quotes).filter(|quotes| !rest[quotes.len()..].contains(quotes));
                spans.push(span_of(rest, line));
            } else if begins_line && (value.is_empty() || is_block || value == "{") {
                self.open.push((depth, own, is_block));
            } else if value == "[" && own == KeyContext::Credential {
                spans.push(span_of(rest.split_inclusive(']').next().unwrap_or(rest), line));
            } else if own.hides(value) && !["{", "["].contains(&value) {
                // Without quotes, a password may hold spaces and `#`.
                let end = rest.find(';').filter(|end| !rest[..*end].contains('='));
                let widest = if is_quoted(rest) {
                    value
                } else if begins_line {
                    rest
                } else {
                    end.map_or(value, |end| &rest[..end])
                };
                spans.extend([span_of(value, line), span_of(widest, line)]);
            }
            innermost = Some(own);
        }
        if innermost.is_none() && !self.open.is_empty() && context.hides(line[depth..].trim_end()) {
            spans.push(depth..line.len());
        }
        innermost.unwrap_or(context)
    }

    /// Words that a machine drew, and base64 of what would be hidden.
    fn random_words(&self, line: &str, context: KeyContext) -> Vec<Span> {
        static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Za-z0-9+/_-]{12,}"));
        let is_public =
            context.expects_random_values() || ["ssh-", "ecdsa-", "sha256"].iter().any(|sign| line.contains(sign));
        let mut spans = Vec::new();
        for word in WORD.find_iter(line) {
            let decoded =
                BASE64_STANDARD_NO_PAD.decode(word.as_str()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            match decoded.filter(|text| text.chars().all(|c| !c.is_control() || c.is_whitespace())) {
                Some(text) => spans.extend(self.hides_any_of(&text).then_some(word.range())),
                None if is_public => {}
                None if is_random(word.as_str()) && !line[..word.start()].contains("://") => spans.push(word.range()),
                None => {
                    let is_token = |part: &&str| {
                        is_random(part) || (context == KeyContext::Hook && part.len() >= 8 && !is_name(part))
                    };
                    spans.extend(word.as_str().split('/').filter(is_token).map(|part| span_of(part, line)));
                }
            }
        }
        spans
    }

    fn hides_any_of(&self, decoded: &str) -> bool {
        let is_login = decoded.split_once(':').is_some_and(|(user, password)| {
            !user.contains(['{', ' '])
                && !password.trim_end().contains(char::is_whitespace)
                && !password.starts_with("//")
        });
        let mut lines = Lines { encodings: self.encodings + 1, ..Lines::default() };
        is_login || self.encodings >= MAX_ENCODING_DEPTH || decoded.lines().any(|line| !lines.spans(line).is_empty())
    }
}

/// With the dash of a list's element.
fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t', '-']).len()
}

/// What a line of YAML or JSON gives this key.
fn value_of<'a>(key: &str, line: &'a str) -> Option<&'a str> {
    let (name, value) = line.split_once(':')?;
    (name.trim_matches([' ', '\t', '-', '{', '"']) == key).then(|| value.trim_matches([' ', ',', '"', '\'', '\r']))
}

/// As in `{"value": "…", "name": "DB_PASSWORD"}`. `rest` begins with the value.
fn name_after_value(rest: &str) -> Option<&str> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"^(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^,{}]*), *"?name"?: *["']?([A-Za-z0-9_.-]+)"#));
    Some(NAME.captures(rest)?.get(1)?.as_str())
}

/// The context of the next line, if this word is a long flag or an opening tag.
fn context_after(word: &str) -> Option<KeyContext> {
    let name = word.strip_prefix("--").or(word.strip_prefix('<').and_then(|tag| tag.strip_suffix('>')))?;
    name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)).then(|| KeyContext::Ordinary.under(name))
}

fn is_quoted(text: &str) -> bool {
    text.trim_start_matches('\\').starts_with(QUOTES)
}

/// The value at the start of `rest`. One that has its line to itself may hold any character.
fn value_in(rest: &str, takes_line: bool) -> &str {
    if is_quoted(rest) {
        let (quote, inside) = rest.split_at(rest.find(QUOTES).unwrap_or(0) + 1);
        let is_end = |(end, _): &(usize, &str)| quote.len() > 1 || !inside[..*end].ends_with('\\');
        return &inside[..inside.match_indices(quote).find(is_end).map_or(inside.len(), |(end, _)| end)];
    }
    let closer = [("{{", "}}"), ("${", "}"), ("$(", ")")].into_iter().find(|(opener, _)| rest.starts_with(opener));
    let end = match closer.and_then(|(_, closer)| Some(rest.find(closer)? + closer.len())) {
        _ if takes_line => rest.find(" #"),
        Some(end) => Some(end),
        None if rest.starts_with(['{', '[']) => Some(1),
        None => rest.find([' ', ';', '&', '"', '\'']).into_iter().chain(rest.find("</")).min(),
    };
    rest[..end.unwrap_or(rest.len())].trim_end_matches([',', ' '])
}

/// Values that only a space parts from their names, as in commands, headers, SQL, `.netrc` and `redis.conf`.
fn after_spaces(line: &str) -> Vec<Span> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let bare = || words.iter().map(|word| word.trim_end_matches([',', '"', '\'']));
    let has = |programs: &[&str]| bare().any(|word| programs.iter().any(|program| word.ends_with(program)));
    let programs: [&[&str]; 5] = [
        &["mysql", "mariadb", "mysqldump", "mysqladmin"],
        &["curl"],
        &["login", "sshpass", "mongosh", "mongo"],
        &["redis-cli"],
        &["machine", "login"],
    ];
    let [is_mysql, is_curl, takes_p, is_redis, is_netrc] = programs.map(has);
    let is_sql = words.iter().any(|word| word.eq_ignore_ascii_case("identified"));
    let mut spans = Vec::new();
    for (position, word) in words.iter().enumerate() {
        if let Some(password) = word.trim_start_matches(QUOTES).strip_prefix("-p").filter(|_| is_mysql) {
            spans.extend(KeyContext::Credential.hides(password.trim_matches(QUOTES)).then(|| span_of(password, line)));
        }
        let Some(next) = words.get(position + 1) else { break };
        let rest = &line[span_of(next, line).start..];
        let value = if is_quoted(rest) || rest.starts_with(['$', '{']) { value_in(rest, false) } else { next };
        let value = value.trim_end_matches([';', ',', '"', '\'']);
        let name = word.trim_matches(QUOTES);
        let is_directive = position + 2 == words.len() && position <= 1;
        let context = match name.to_lowercase().as_str() {
            "bearer" | "basic" if position > 0 || words.len() == 2 => KeyContext::Ambiguous,
            "-u" | "--user" if value.contains(':') && is_curl => {
                let password = value.split_once(':').map_or(value, |(_, password)| password);
                spans.extend(KeyContext::Credential.hides(password).then(|| span_of(password, line)));
                continue;
            }
            "-p" if takes_p => KeyContext::Credential,
            "-a" if is_redis => KeyContext::Credential,
            "by" if is_quoted(rest) && is_sql => KeyContext::Credential,
            _ if value.starts_with(['-', '=', ':']) || !is_name(name) => continue,
            _ if name.starts_with('-') || is_directive || is_quoted(rest) || is_netrc => {
                KeyContext::Ordinary.under(name)
            }
            // In a sentence, the word after "password" is seldom one.
            _ if KeyContext::Ordinary.under(name) == KeyContext::Credential
                && value.contains(|c: char| c.is_ascii_digit()) =>
            {
                KeyContext::Ambiguous
            }
            _ => continue,
        };
        spans.extend(context.hides(value).then(|| span_of(value, line)));
    }
    spans
}
