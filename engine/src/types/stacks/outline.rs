//! An object as masked lines that read like YAML, so that two can be compared and shown.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::object::Object;
use crate::types::document::{DiffLine, Line, diff_lines};
use crate::types::masking::{HIDDEN, KeyContext, Lines};
use crate::types::secret::FingerprintKey;
use crate::types::sops;

pub fn outline(value: &Value, key: &FingerprintKey) -> Vec<Line> {
    outline_showing(value, key, None)
}

/// With `public`, any other value is hidden.
pub fn outline_showing(value: &Value, key: &FingerprintKey, public: Option<&BTreeSet<String>>) -> Vec<Line> {
    let mut writer = Writer { key, public, lines: Vec::new() };
    match value {
        Value::Object(table) => writer.table(table, "", "", KeyContext::Ordinary),
        other => writer.entry("", "", other, KeyContext::Ordinary),
    }
    writer.lines
}

/// A new object's content. A definition's schema is left out: it can run to many thousands of lines.
pub fn addition(object: &Object, key: &FingerprintKey) -> Vec<DiffLine> {
    let is_chart = object.id.is_chart() || object.id.is("helm.cattle.io", "HelmChartConfig");
    let mut body = if is_chart { object.id.chart_settings(&object.body) } else { &object.body }.clone();
    let versions = body.pointer_mut("/spec/versions").and_then(Value::as_array_mut).filter(|_| object.id.is_crd());
    versions
        .into_iter()
        .flatten()
        .filter_map(|version| version.get_mut("schema"))
        .for_each(|schema| *schema = "(left out)".into());
    diff_lines(&[], &outline_showing(&body, key, object.readable.as_deref()))
}

struct Writer<'a> {
    key: &'a FingerprintKey,
    public: Option<&'a BTreeSet<String>>,
    lines: Vec<Line>,
}

impl Writer<'_> {
    /// `first` begins the first line, and `indent` the others.
    fn table(&mut self, table: &Map<String, Value>, first: &str, indent: &str, context: KeyContext) {
        let is_secret = table.get("kind").is_some_and(|kind| kind == "Secret");
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| *name != "name");
        for (position, (name, value)) in entries.into_iter().enumerate() {
            let inner = match name.as_str() {
                "data" | "stringData" if is_secret => KeyContext::Sealed,
                // Tools keep copies of a whole Secret in its annotations.
                "metadata" if is_secret => KeyContext::OfSecret,
                "binaryData" | "chartContent" => KeyContext::Sealed,
                name => context.of_entry(name, table),
            };
            let values =
                value.as_str().filter(|_| name == "valuesContent").and_then(|text| serde_saphyr::from_str(text).ok());
            let (margin, at) = (if position == 0 { first } else { indent }, self.lines.len());
            let shown = KeyContext::Ordinary.mask(name);
            self.entry(&format!("{margin}{shown}:"), &format!("{indent}  "), values.as_ref().unwrap_or(value), inner);
            if shown != *name {
                self.lines[at].hidden = Some(self.key.fingerprint(format!("{name}{value}")));
            }
        }
    }

    fn entry(&mut self, start: &str, indent: &str, value: &Value, context: KeyContext) {
        let text = match value {
            Value::Object(table) if !table.is_empty() => {
                self.lines.push(Line::plain(start));
                return self.table(table, indent, indent, context);
            }
            Value::Array(list) if !list.is_empty() => {
                self.lines.push(Line::plain(start));
                return self.list(list, indent, context);
            }
            Value::String(text) => text.clone(),
            Value::Number(number) => number.to_string(),
            other => return self.lines.push(Line::plain(format!("{start} {other}"))),
        };
        let is_sealed = context == KeyContext::Sealed || self.public.is_some_and(|public| !public.contains(&text));
        if sops::is_ciphertext(&text) {
            self.push(format!("{start} "), sops::SHOWN, &text);
        } else if is_sealed || (text.contains('\n') && context == KeyContext::Credential) {
            self.push(format!("{start} "), HIDDEN, &value.to_string());
        } else if text.contains('\n') {
            self.lines.push(Line::plain(format!("{start} |")));
            let lines: Vec<_> = text.split_terminator('\n').collect();
            for (line, shown) in lines.iter().zip(Lines::at(context).mask_all(&lines)) {
                self.push(indent.into(), if context == KeyContext::AmongCredentials { HIDDEN } else { &shown }, line);
            }
        } else {
            let shown = context.mask(&text);
            // Quotes tell "1" from 1.
            let needs_quotes = shown == text && (text.is_empty() || serde_json::from_str::<Value>(&text).is_ok());
            match needs_quotes {
                true => self.lines.push(Line::plain(format!("{start} {value}"))),
                false => self.push(format!("{start} "), &shown, &text),
            }
        }
    }

    fn list(&mut self, list: &[Value], indent: &str, context: KeyContext) {
        let deeper = format!("{indent}  ");
        // What a short flag means depends on its program.
        let command = list.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ");
        let masked = std::cell::LazyCell::new(|| KeyContext::Ordinary.mask(&command));
        for (position, element) in list.iter().enumerate() {
            let former = list[..position].last().and_then(Value::as_str);
            let flag = former.filter(|flag| flag.starts_with('-') && !flag.contains([' ', '=']));
            let is_flag = element.as_str().is_some_and(|text| text.starts_with("--"));
            let has_password = element.as_str().is_some_and(|text| text.starts_with("-p") && !masked.contains(text));
            let context = match flag.filter(|_| !is_flag) {
                _ if has_password => KeyContext::Credential,
                Some(flag @ ("-a" | "-p" | "-u" | "--user"))
                    if !masked.contains(&format!("{flag} {}", element.as_str().unwrap_or_default())) =>
                {
                    KeyContext::Credential
                }
                Some(flag) => context.under(flag),
                None => context,
            };
            match element.as_object().filter(|table| !table.is_empty()) {
                Some(table) => self.table(table, &format!("{indent}- "), &deeper, context),
                None => self.entry(&format!("{indent}-"), &deeper, element, context),
            }
        }
    }

    fn push(&mut self, start: String, shown: &str, whole: &str) {
        self.lines.push(Line { shown: start + shown, hidden: (shown != whole).then(|| self.key.fingerprint(whole)) });
    }
}
