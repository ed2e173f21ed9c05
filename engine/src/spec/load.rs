//! Reads the cluster file and those that it includes into one tree.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::value::RawValue;
use toml::de::{DeTable, DeValue};

use super::shape;
use super::tree::{Item, Value};
use crate::problem::{Location, Problems, SourceFile};

/// In bytes.
pub const LARGEST_FILE: usize = 16 << 20;
const MOST_FILES: usize = 256;
const DEEPEST_INCLUDE: usize = 16;
/// TOML's parser bounds brackets and dotted keys one by one, and the two together would overflow the stack.
const DEEPEST_VALUE: usize = 64;
const TOO_DEEP: &str = "nest tables and lists at most 64 deep";

/// Where files come from: a folder, or a git revision.
pub trait Source {
    /// Reads a path that is relative to the cluster file's folder. It may stop one byte past
    /// [`LARGEST_FILE`]. The error says why it could not.
    fn read(&self, path: &Path) -> Result<Vec<u8>, String>;

    /// What a folder holds. Absent if the path is a file.
    fn list(&self, path: &Path) -> Result<Option<Vec<Entry>>, String>;
}

pub struct Entry {
    pub name: String,
    /// A link counts as what it leads to.
    pub is_file: bool,
}

/// The error is a cause and a hint.
pub fn decode(bytes: Vec<u8>) -> Result<String, (String, &'static str)> {
    if bytes.len() > LARGEST_FILE {
        return Err((format!("it is larger than {} MiB", LARGEST_FILE >> 20), "split it"));
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| ("it is not UTF-8 (UTF-16 or a Windows code page, perhaps)".to_owned(), "save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Where `path` leads, if a file in `folder` names it.
pub fn beside(folder: &Path, path: &str) -> PathBuf {
    if Path::new(path).starts_with("~") { path.into() } else { folder.join(path) }
}

/// A cluster file that includes no other.
pub struct Text<'a>(pub &'a str);

impl Source for Text<'_> {
    fn read(&self, _: &Path) -> Result<Vec<u8>, String> {
        Ok(self.0.into())
    }

    fn list(&self, _: &Path) -> Result<Option<Vec<Entry>>, String> {
        Ok(None)
    }
}

/// `None` if a file could not be read or parsed, when further checks would only add noise.
pub fn load(source: &dyn Source, file_name: &Path, problems: &mut Problems) -> Option<Item> {
    Loader { source, problems, open: Vec::new() }.file(file_name, None)
}

struct Loader<'a> {
    source: &'a dyn Source,
    problems: &'a mut Problems,
    /// The chain of includes that led here.
    open: Vec<PathBuf>,
}

impl Loader<'_> {
    fn file(&mut self, path: &Path, named_at: Option<Location>) -> Option<Item> {
        let file = self.problems.files.len();
        self.problems.files.push(SourceFile { path: path.to_owned(), text: String::new() });
        let text = match self.text(path) {
            Ok(text) => text,
            Err((cause, hint)) => {
                let at = named_at.unwrap_or(Location { file, start: 0, end: 0 });
                self.problems.error(at, format!("cannot read {}: {cause}", path.display()), hint);
                return None;
            }
        };
        let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let mut parser = Parser { file, text: &text, problems: self.problems };
        let parsed = if is_json { parser.json() } else { parser.toml() };
        self.problems.files[file].text = text;
        let mut own = parsed?;
        shape::check(&mut own, self.problems);

        self.open.push(path.to_owned());
        let folder = path.parent().unwrap_or(Path::new(""));
        let mut merged = Some(Item::table(own.at));
        for name in own.get("include").map_or(&[][..], Item::elements) {
            let included = self.file(&beside(folder, name.text().unwrap_or_default().trim()), Some(name.at));
            match (&mut merged, included) {
                (Some(merged), Some(included)) => merged.overlay(included),
                _ if self.problems.files.len() > MOST_FILES => {
                    merged = None;
                    break;
                }
                _ => merged = None,
            }
        }
        self.open.pop();
        let mut merged = merged?;
        merged.overlay(own);
        Some(merged)
    }

    fn text(&self, path: &Path) -> Result<String, (String, &'static str)> {
        if self.open.iter().any(|open| open == path) {
            return Err(("it includes itself".into(), "take it out of `include`"));
        }
        if self.open.len() > DEEPEST_INCLUDE {
            return Err((format!("files are included more than {DEEPEST_INCLUDE} deep"), "look for a circle"));
        }
        if self.problems.files.len() > MOST_FILES {
            return Err((format!("more than {MOST_FILES} files are included"), "merge some of them"));
        }
        let missing = match self.open.is_empty() {
            true => "name the cluster file with -f, or write one with `clusterplan init`",
            false => "a path is relative to the file that names it",
        };
        decode(self.source.read(path).map_err(|cause| (cause, missing))?)
    }
}

struct Parser<'a> {
    file: usize,
    text: &'a str,
    problems: &'a mut Problems,
}

impl Parser<'_> {
    fn at(&self, span: Range<usize>) -> Location {
        Location { file: self.file, start: span.start, end: span.end }
    }

    fn toml(&mut self) -> Option<Item> {
        let (table, errors) = DeTable::parse_recoverable(self.text);
        let mut reported_up_to = 0;
        let mut errors: Vec<_> = errors.iter().map(|error| (error.span().unwrap_or(0..0), error.message())).collect();
        errors.sort_by_key(|(span, _)| span.start);
        // One slip often gives several errors on its line.
        for (span, message) in &errors {
            if span.start >= reported_up_to {
                reported_up_to = self.syntax_error(span.clone(), "TOML", message) + 1;
            }
        }
        errors.is_empty().then(|| self.toml_item(0..0, DeValue::Table(table.into_inner()), 0))
    }

    /// Returns where the line ends.
    fn syntax_error(&mut self, span: Range<usize>, language: &str, message: &str) -> usize {
        let (before, rest) = self.text.split_at(self.text.floor_char_boundary(span.start));
        let end = before.len() + rest.find('\n').unwrap_or(rest.len());
        let line = &self.text[before.rfind('\n').map_or(0, |newline| newline + 1)..end];
        let hint = if message.contains("recursion") {
            TOO_DEEP
        } else if line.starts_with("```") {
            "remove the Markdown fence that was pasted with the text"
        } else if line.contains(['“', '”', '‘', '’']) {
            "replace the curly quotes with straight ones"
        } else if line.contains('\u{a0}') {
            "replace the no-break space with a plain one"
        } else if line.trim_end().contains('\r') {
            "end the lines with LF or CRLF, not with CR alone"
        } else if line.contains('\0') {
            "the file looks like UTF-16; save it as UTF-8"
        } else {
            "strings need quotes, and a key or table may appear only once"
        };
        self.problems.error(self.at(span), format!("not valid {language}: {message}"), hint);
        end
    }

    fn too_deep(&mut self, span: Range<usize>) -> Value {
        self.problems.error(self.at(span), "this value is nested too deeply", TOO_DEEP);
        Value::Rejected
    }

    fn toml_item(&mut self, span: Range<usize>, value: DeValue<'_>, depth: usize) -> Item {
        let value = match value {
            _ if depth > DEEPEST_VALUE => self.too_deep(span.clone()),
            DeValue::String(text) => Value::Text(text.into_owned()),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map_or(Value::Other("a number that is too large"), Value::Integer),
            DeValue::Boolean(flag) => Value::Boolean(flag),
            DeValue::Float(number) => number
                .as_str()
                .parse()
                .ok()
                .filter(|it: &f64| it.is_finite())
                .map_or(Value::Other("not a number"), Value::Decimal),
            DeValue::Datetime(_) => Value::Other("a date"),
            DeValue::Array(list) => Value::List(
                list.into_iter()
                    .map(|element| self.toml_item(element.span(), element.into_inner(), depth + 1))
                    .collect(),
            ),
            DeValue::Table(table) => Value::Table(
                table
                    .into_iter()
                    .map(|(key, value)| {
                        (key.get_ref().to_string(), self.toml_item(key.span(), value.into_inner(), depth + 1))
                    })
                    .collect(),
            ),
        };
        Item { at: self.at(span), value }
    }

    fn json(&mut self) -> Option<Item> {
        if self.text.trim().is_empty() {
            return Some(Item::table(self.at(0..0)));
        }
        // Reading it whole first bounds the nesting, which raw values would not.
        let whole = serde_json::from_str::<serde_json::Value>(self.text);
        match whole.and_then(|_| self.json_item(self.text.trim(), 0)) {
            Ok(item) => Some(item),
            Err(error) => {
                let start = self.text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
                self.syntax_error(start..start, "JSON", &error.to_string());
                None
            }
        }
    }

    /// `raw` is a slice of the file's text, which is how its place is known.
    fn json_item(&mut self, raw: &str, depth: usize) -> serde_json::Result<Item> {
        let start = raw.as_ptr().addr() - self.text.as_ptr().addr();
        let value = match raw.as_bytes().first() {
            _ if depth > DEEPEST_VALUE => self.too_deep(start..start + 1),
            Some(b'{') => {
                let entries: BTreeMap<String, &RawValue> = serde_json::from_str(raw)?;
                let set = entries.into_iter().filter(|(_, value)| value.get() != "null");
                Value::Table(
                    set.map(|(key, value)| Ok((key, self.json_item(value.get(), depth + 1)?)))
                        .collect::<Result<_, _>>()?,
                )
            }
            Some(b'[') => {
                let elements: Vec<&RawValue> = serde_json::from_str(raw)?;
                Value::List(
                    elements
                        .iter()
                        .map(|element| self.json_item(element.get(), depth + 1))
                        .collect::<Result<_, _>>()?,
                )
            }
            _ => match serde_json::from_str(raw)? {
                serde_json::Value::String(text) => Value::Text(text),
                serde_json::Value::Bool(flag) => Value::Boolean(flag),
                serde_json::Value::Number(number) => {
                    number.as_i64().map_or(Value::Decimal(number.as_f64().unwrap_or_default()), Value::Integer)
                }
                _ => Value::Other("null"),
            },
        };
        Ok(Item { at: self.at(start..start + 1), value })
    }
}
