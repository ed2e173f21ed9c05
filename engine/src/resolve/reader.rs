//! Reads single values, reporting a bad one where it was written.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::problem::Problems;
use crate::secret::{SecretRef, may_embed_credentials};
use crate::spec;
use crate::spec::tree::Item;

pub struct Reader<'a> {
    pub problems: &'a mut Problems,
}

impl Reader<'_> {
    /// Parses `text`, less stray spaces. The parser's error is the hint.
    pub fn parse<T, E: Display>(
        &mut self,
        item: &Item,
        what: &str,
        text: &str,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        parser(text.trim())
            .map_err(|hint| {
                let message = match may_embed_credentials(text) {
                    true => format!("this is not a valid {what}"),
                    false => format!("{:?} is not a valid {what}", text.chars().take(80).collect::<String>()),
                };
                self.problems.error(item.at, message, hint.to_string());
            })
            .ok()
    }

    /// Parses the value of an optional key of `table`.
    pub fn optional<T, E: Display>(
        &mut self,
        table: &Item,
        key: &str,
        text: Option<String>,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.parse(table.near(key), &format!("`{key}`"), &text?, parser)
    }

    /// One of a few words, in any letter case.
    pub fn choice<const N: usize>(
        &mut self,
        table: &Item,
        key: &str,
        text: Option<String>,
        words: [&'static str; N],
    ) -> Option<&'static str> {
        self.optional(table, key, text, |text| {
            words
                .into_iter()
                .find(|word| word.eq_ignore_ascii_case(text))
                .ok_or_else(|| format!("write one of {words:?}"))
        })
    }

    /// Parses each element of the list at `key`.
    pub fn each<T, E: Display, C: FromIterator<T>>(
        &mut self,
        table: &Item,
        key: &str,
        texts: Option<Vec<String>>,
        parser: impl Fn(&str) -> Result<T, E>,
    ) -> C {
        let what = format!("entry of `{key}`");
        let written = table.near(key).elements().iter().zip(texts.into_iter().flatten());
        written.filter_map(|(item, text)| self.parse(item, &what, &text, &parser)).collect()
    }

    pub fn require(&mut self, table: &Item, owner: &str, key: &str, example: &str) {
        if table.get(key).is_none() && !matches!(table.value, spec::tree::Value::Rejected) {
            self.problems.error(table.at, format!("{owner} has no `{key}`"), format!("add `{key} = \"{example}\"`"));
        }
    }

    /// The folder of the file in which `item` was written.
    fn folder(&self, item: &Item) -> &Path {
        self.problems.files[item.at.file].path.parent().unwrap_or(Path::new(""))
    }

    /// The path at `key`, made relative to the cluster file's folder.
    pub fn path(&mut self, table: &Item, key: &str, text: Option<String>) -> Option<PathBuf> {
        let folder = self.folder(table.near(key)).to_owned();
        self.optional(table, key, text, |text| match text {
            "" => Err("name a path, or remove the key"),
            text if Path::new(text).starts_with("~") => Ok(text.into()),
            text => Ok(folder.join(text)),
        })
    }

    pub fn secret(&mut self, item: &Item, secret: spec::Secret) -> Option<SecretRef> {
        match (secret.env, secret.file, secret.command) {
            (Some(name), None, None) if !name.trim().is_empty() => Some(SecretRef::Env(name.trim().to_owned())),
            (None, file @ Some(_), None) => self.path(item, "file", file).map(SecretRef::File),
            (None, None, Some(words)) if !words.is_empty() => {
                Some(SecretRef::Command { words, folder: self.folder(item).to_owned() })
            }
            _ => {
                let hint = "write { env = \"NAME\" }, { file = \"PATH\" } or { command = [\"PROGRAM\", ...] }";
                self.problems.error(item.at, "a secret needs exactly one source", hint);
                None
            }
        }
    }
}
