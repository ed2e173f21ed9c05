//! Reads single values, reporting a bad one where it was written.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use crate::config::load::tree::Item;
use crate::config::load::{Source, beside, decode};
use crate::config::schema;
use crate::types::failure::{ErrorCode, Failure};
use crate::types::masking::KeyContext;
use crate::types::problem::Problems;
use crate::types::secret::{SecretRef, may_embed_credentials};
use crate::types::sops;
use crate::types::stacks::manifest;

pub struct Reader<'a> {
    pub problems: &'a mut Problems,
    pub source: &'a dyn Source,
    /// A file that `[defaults]` names is wanted once for each node.
    texts: HashMap<PathBuf, Result<Arc<str>, Failure>>,
}

impl<'a> Reader<'a> {
    pub fn new(problems: &'a mut Problems, source: &'a dyn Source) -> Self {
        Reader { problems, source, texts: HashMap::new() }
    }

    /// The typed form of a table. The shape check should have left nothing that does not fit.
    pub fn typed<T: serde::de::DeserializeOwned + Default>(&mut self, item: &Item) -> T {
        // serde's own message may quote a value, and a value may be a secret.
        item.typed().unwrap_or_else(|_| {
            let hint = "compare the types of its keys with `clusterplan schema`";
            self.problems.error(item.at, "this table cannot be read once its includes and defaults are merged", hint);
            T::default()
        })
    }

    pub fn text(&mut self, path: &Path) -> Result<Arc<str>, Failure> {
        let read = || {
            let text = decode(self.source.read(path)?).map_err(|(cause, hint)| format!("{cause}; {hint}"))?;
            Ok(text.replace("\r\n", "\n").into())
        };
        let explained = || {
            read().map_err(|cause: Failure| {
                ErrorCode::InvalidInput.because(format!("cannot read {}: {cause}", path.display()))
            })
        };
        self.texts.entry(path.to_owned()).or_insert_with(explained).clone()
    }

    /// The text of the file that `key` names.
    pub fn file(&mut self, table: &Item, key: &str, path: Option<String>) -> Option<Arc<str>> {
        let path = self.path(table, key, path)?;
        let hint = "a path is relative to the file that names it";
        self.text(&path).map_err(|cause| self.problems.error(table.near(key).at, cause, hint)).ok()
    }

    /// A table, or a YAML file that holds one. If it says what kind it is, that must be `kind`.
    pub fn document(&mut self, item: &Item, written: schema::Document, kind: &str) -> Option<Value> {
        let documents = match written {
            schema::Document::Table(table) => Ok(vec![table.into()]),
            schema::Document::File(path) => manifest::documents(&self.file(item, "", Some(path))?),
        };
        let document = documents.and_then(|documents| match <[Value; 1]>::try_from(documents) {
            Ok([only]) if only.is_object() && only["kind"].as_str().is_none_or(|found| found == kind) => Ok(only),
            _ => Err("it holds something else".into()),
        });
        document
            .map_err(|cause| {
                self.problems.error(item.at, format!("this is no {kind}: {cause}"), format!("give one {kind}"))
            })
            .ok()
    }
    /// Parses `text`, less stray spaces. The parser's error is the hint.
    pub fn parse<T, E: Display>(
        &mut self,
        item: &Item,
        what: impl Display,
        text: &str,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        parser(text.trim())
            .map_err(|hint| {
                let message = match may_embed_credentials(text) || KeyContext::Ordinary.mask(text) != text {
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
        self.parse(table.near(key), format_args!("`{key}`"), &text?, parser)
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
        let written = table.near(key).elements().iter().zip(texts.into_iter().flatten());
        written.filter_map(|(item, text)| self.parse(item, format_args!("entry of `{key}`"), &text, &parser)).collect()
    }

    pub fn require(&mut self, table: &Item, owner: &str, key: &str, example: &str) {
        if table.get(key).is_none() && !matches!(table.value, crate::config::load::tree::Value::Rejected) {
            self.problems.error(table.at, format!("{owner} has no `{key}`"), format!("add `{key} = \"{example}\"`"));
        }
    }

    pub fn require_both(&mut self, table: &Item, first: &str, second: &str) {
        if table.get(first).is_some() != table.get(second).is_some() {
            self.problems.error(table.at, format!("`{first}` and `{second}` go together"), "set both, or neither");
        }
    }

    pub fn login(
        &mut self,
        table: &Item,
        username: Option<String>,
        password: Option<schema::Secret>,
    ) -> Option<(String, SecretRef)> {
        self.require_both(table, "username", "password");
        username.zip(password.and_then(|secret| self.secret(table.near("password"), secret)))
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
            text => Ok(beside(&folder, text)),
        })
    }

    pub fn secret(&mut self, item: &Item, secret: schema::Secret) -> Option<SecretRef> {
        match (secret.env, secret.file, secret.command, secret.sops, secret.key) {
            (Some(name), None, None, None, None) if !name.trim().is_empty() => {
                Some(SecretRef::Env(name.trim().to_owned()))
            }
            (None, file @ Some(_), None, None, None) => self.path(item, "file", file).map(SecretRef::File),
            (None, None, Some(words), None, None) if !words.is_empty() => {
                Some(SecretRef::Command { words, folder: self.folder(item).to_owned() })
            }
            (None, None, None, file @ Some(_), key) => {
                let file = self.path(item, "sops", file)?;
                if self.source.read(&file).is_err() {
                    let message = format!("{} cannot be read here, so its secret is not checked", file.display());
                    self.problems.warning(item.at, message, "it must be there for a plan of the cluster");
                }
                let secret = self.in_sops_file(file, key.as_deref().unwrap_or_default().trim());
                secret.map_err(|(message, hint)| self.problems.error(item.at, message, hint)).ok()
            }
            _ => {
                let hint = "write { env = \"NAME\" }, { file = \"PATH\" }, { command = [\"PROGRAM\", ...] } \
                    or { sops = \"PATH\", key = \"a.b\" }";
                self.problems.error(item.at, "a secret needs exactly one source", hint);
                None
            }
        }
    }

    /// Like any secret's file, it may be missing here. Only one of YAML or JSON shows its keys.
    fn in_sops_file(&mut self, file: PathBuf, dotted: &str) -> Result<SecretRef, (String, &'static str)> {
        let documents = self.text(&file).and_then(|text| manifest::documents(&text)).unwrap_or_default();
        let Some(document) = documents.first().filter(|document| document.is_object()) else {
            let key = dotted.split_terminator('.').map(Into::into).collect();
            return Ok(SecretRef::Sops { file, key, ciphertext: None });
        };
        if !sops::is_encrypted(document) {
            return Err((
                format!("{} is not encrypted with SOPS", file.display()),
                "encrypt it, or name it with `file`",
            ));
        }
        let absent = || {
            (format!("{} has no key `{dotted}`", file.display()), "write the keys that lead to it, with dots between")
        };
        Ok(sops::reference(&file, document, sops::path_in(document, dotted).ok_or_else(absent)?))
    }
}
