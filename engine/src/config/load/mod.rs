//! Reads the cluster file and those that it includes into one tree.

mod merge;
mod parse;
pub(crate) mod shape;
pub(crate) mod tree;

use std::path::{Path, PathBuf};

use self::parse::Parser;
use self::tree::Item;
use crate::types::failure::Failure;
use crate::types::problem::{Location, Problems, SourceFile};

/// In bytes.
pub const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_FILES: usize = 256;
/// The parser takes about 100 bytes of memory for each.
const MAX_TOKENS: usize = 3_000_000;
const MAX_INCLUDE_DEPTH: usize = 16;

/// Where files come from: a folder, or a git revision.
pub trait Source {
    /// Reads a path that is relative to the cluster file's folder. It may stop one byte past
    /// [`MAX_FILE_BYTES`]. The error says why it could not.
    fn read(&self, path: &Path) -> Result<Vec<u8>, Failure>;

    /// What a folder holds. Absent if the path is a file.
    fn list(&self, path: &Path) -> Result<Option<Vec<Entry>>, Failure>;
}

pub struct Entry {
    pub name: String,
    /// A link counts as what it leads to.
    pub is_file: bool,
}

/// The error is a cause and a hint.
pub fn decode(bytes: Vec<u8>) -> Result<String, (String, &'static str)> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err((format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20), "split it"));
    }
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or(("it is not UTF-8 text (UTF-16 or a Windows code page, perhaps)".to_owned(), "save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Where `path` leads, if a file in `folder` names it.
pub fn beside(folder: &Path, path: &str) -> PathBuf {
    if Path::new(path).starts_with("~") { path.into() } else { folder.join(path) }
}

/// A cluster file that includes no other.
pub struct Text<'a>(pub &'a str);

impl Source for Text<'_> {
    fn read(&self, _: &Path) -> Result<Vec<u8>, Failure> {
        Ok(self.0.into())
    }

    fn list(&self, _: &Path) -> Result<Option<Vec<Entry>>, Failure> {
        Ok(None)
    }
}

/// `None` if a file could not be read or parsed, when further checks would only add noise.
pub fn load(source: &dyn Source, file_name: &Path, problems: &mut Problems) -> Option<Item> {
    Loader { source, problems, open: Vec::new() }.file(file_name, None)
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

fn has_too_many_tokens(path: &Path, text: &str) -> bool {
    match is_json(path) {
        _ if text.len() <= MAX_TOKENS => false,
        // A key or a value follows each of these.
        true => 2 * text.matches([',', ':', '[', '{']).count() > MAX_TOKENS,
        false => toml_parser::Source::new(text).lex().nth(MAX_TOKENS).is_some(),
    }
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
        let mut parser = Parser { file, text: &text, problems: self.problems };
        let parsed = if is_json(path) { parser.json() } else { parser.toml() };
        self.problems.files[file].text = text;
        let mut own = parsed?;
        shape::check(&mut own, self.problems);

        self.open.push(path.to_owned());
        let folder = path.parent().unwrap_or(Path::new(""));
        let mut merged = Some(Item::table(own.at));
        for name in own.get("include").map_or(&[][..], Item::elements) {
            let included = self.file(&beside(folder, name.text().unwrap_or_default().trim()), Some(name.at));
            match (&mut merged, included) {
                (Some(merged), Some(included)) => merged.overlay_file(included),
                _ if self.problems.files.len() > MAX_FILES => {
                    merged = None;
                    break;
                }
                _ => merged = None,
            }
        }
        self.open.pop();
        let mut merged = merged?;
        merged.overlay_file(own);
        Some(merged)
    }

    fn text(&self, path: &Path) -> Result<String, (String, &'static str)> {
        if self.open.iter().any(|open| open == path) {
            return Err(("it includes itself".into(), "take it out of `include`"));
        }
        if self.open.len() > MAX_INCLUDE_DEPTH {
            return Err((format!("files are included more than {MAX_INCLUDE_DEPTH} deep"), "look for a circle"));
        }
        if self.problems.files.len() > MAX_FILES {
            return Err((format!("more than {MAX_FILES} files are included"), "merge some of them"));
        }
        let missing = match self.open.is_empty() {
            true => "name the cluster file with -f, or write one with `clusterplan init`",
            false => "a path is relative to the file that names it",
        };
        let text = decode(self.source.read(path).map_err(|failure| (failure.cause, missing))?)?;
        if has_too_many_tokens(path, &text) {
            let cause = format!("it has more than {} million keys, values and separators", MAX_TOKENS / 1_000_000);
            return Err((cause, "split it, or give nodes that are alike a pool"));
        }
        Ok(text)
    }
}
