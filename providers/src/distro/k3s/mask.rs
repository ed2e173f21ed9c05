//! Turns a node's files into masked documents. Files that we are about to write and files found on
//! a host pass through the same code, so equal files give equal documents.

use std::collections::BTreeMap;
use std::sync::Arc;

use clusterplan_engine::types::document::{
    API_PORT_SETTING, BIND_ADDRESS_SETTING, BoundSetting, Configuration, DATA_DIR_SETTING, Documents, HIDDEN, Line,
};
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::secret::{Fingerprint, FingerprintKey, looks_sensitive, may_embed_credentials};

use super::keys::{self, Type};
use super::{config, files, layout};

pub struct Masker {
    pub key: FingerprintKey,
    /// The documents that all servers share, and those that all agents do.
    common: BTreeMap<Role, Documents>,
}

impl Masker {
    pub fn new(key: FingerprintKey) -> Self {
        let mut masker = Masker { key, common: BTreeMap::new() };
        for role in [Role::Server, Role::Agent] {
            let unit = layout::unit(role);
            let documents =
                masker.documents(role, |path| (path == layout::unit_path(role)).then(|| unit.clone()), |_| true);
            masker.common.insert(role, documents);
        }
        masker
    }

    pub fn desired(&self, role: Role, config: &str, files: Documents) -> Configuration {
        let mut documents = self.common.get(&role).cloned().unwrap_or_default();
        documents.insert(layout::CONFIG.into(), self.config(config));
        documents.extend(files);
        configuration(role, documents)
    }

    /// `is_intact` tells whether a private file still equals its original.
    pub fn documents(
        &self,
        role: Role,
        read: impl Fn(&str) -> Option<String>,
        is_intact: impl Fn(&str) -> bool,
    ) -> Documents {
        let unit = layout::unit_path(role);
        let mut documents = Documents::new();
        documents.extend(read(layout::CONFIG).map(|text| (layout::CONFIG.into(), self.config(&text))));
        documents.extend(read(&unit).map(|text| (unit.into(), self.unit(role, &text))));
        for &path in layout::private_files(role) {
            let line = if is_intact(path) { Line::plain(HIDDEN) } else { self.hide("", "not the original") };
            documents.insert(path.into(), Arc::new([line]));
        }
        documents
    }

    pub fn fingerprint(&self, secret: &str) -> Fingerprint {
        self.key.fingerprint(secret)
    }

    fn hide(&self, shown_start: &str, line: &str) -> Line {
        Line { shown: format!("{shown_start}{HIDDEN}"), hidden: Some(self.key.fingerprint(line)) }
    }

    fn unit(&self, role: Role, text: &str) -> Arc<[Line]> {
        let ours = layout::unit(role);
        let mask = |line: &str| match line.split_once('=') {
            _ if ours.lines().any(|known| known == line) => Line::plain(line),
            Some((key, _))
                if key.len() < 32 && key.starts_with(char::is_uppercase) && key.chars().all(char::is_alphabetic) =>
            {
                self.hide(&format!("{key}="), line)
            }
            _ => self.hide("", line),
        };
        text.split_terminator('\n').map(mask).collect()
    }

    fn config(&self, text: &str) -> Arc<[Line]> {
        let mut key = "";
        let mask = |line| {
            let (start, value) = match (split_item(line), split_entry(line)) {
                _ if line == config::HEADER || line.is_empty() => return Line::plain(line),
                (Some(parts), _) => parts,
                (_, Some((name, parts))) => {
                    key = name;
                    parts
                }
                _ => {
                    key = "";
                    return self.hide("", line);
                }
            };
            match shown_part(key, value) {
                shown if shown == value => Line::plain(line),
                shown => self.hide(&format!("{start}{shown}"), line),
            }
        };
        text.split_terminator('\n').map(mask).collect()
    }
}

/// `  - VALUE`, split before the value.
fn split_item(line: &str) -> Option<(&str, &str)> {
    let value = line.trim_start_matches(' ').strip_prefix("- ")?;
    Some(line.split_at(line.len() - value.len()))
}

/// `KEY: VALUE`: the key, and the line split before the value.
fn split_entry(line: &str) -> Option<(&str, (&str, &str))> {
    let (key, rest) = line.split_once(':')?;
    let is_key = key.len() < 48
        && key.starts_with(|c: char| c.is_ascii_lowercase())
        && key.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    (is_key && (rest.is_empty() || rest.starts_with(' ')))
        .then(|| (key, line.split_at(line.len() - rest.trim_start().len())))
}

pub fn is_shown(key: &str, value: &str) -> bool {
    shown_part(key, value) == value
}

/// The start of `value` that is known to be harmless.
fn shown_part<'a>(key: &str, value: &'a str) -> &'a str {
    let Some(kind) = keys::known(key).map(|key| key.kind) else { return "" };
    let is_switch = |text: &str| matches!(text.trim_matches('"'), "true" | "false");
    if kind == Type::Boolean && is_switch(value) {
        return value;
    }
    let holds_credentials = (looks_sensitive(key) && !key.ends_with("-file") && key != "secrets-encryption-provider")
        || key.starts_with("datastore-");
    if holds_credentials || value.contains(" #") {
        return "";
    }
    match value.split_once('=').filter(|_| key.ends_with("-arg")) {
        Some((flag, rest)) => {
            let is_key = flag.contains("key") && !flag.ends_with("-file");
            match (looks_sensitive(value) || is_key) && !is_switch(rest) {
                true if may_embed_credentials(flag) => "",
                true => &value[..=flag.len()],
                false => value,
            }
        }
        None if may_embed_credentials(value) || (key.ends_with("-arg") && looks_sensitive(value)) => "",
        None => value,
    }
}

/// Adds the settings that are tied down.
pub fn configuration(role: Role, documents: Documents) -> Configuration {
    let lines = documents.get(layout::CONFIG).map_or(&[][..], |lines| lines);
    let mut bound = BTreeMap::new();
    for entry in lines.chunk_by(|_, next| split_item(&next.shown).is_some()) {
        let Some((key, (_, first))) = split_entry(&entry[0].shown) else { continue };
        let Some((binding, default)) = keys::binding(role, key) else { continue };
        let items = entry[1..].iter().filter_map(|line| Some(split_item(&line.shown)?.1));
        let values: Vec<&str> = std::iter::once(first)
            .chain(items)
            .map(|value| value.trim_matches('"'))
            .filter(|value| !value.is_empty())
            .collect();
        let value = values.join(",");
        // Messages name the key that the user wrote.
        let name = match (key, value.as_str()) {
            ("cluster-cidr", _) => "pod_cidr",
            ("service-cidr", _) => "service_cidr",
            ("flannel-backend", "none") => "cni",
            ("docker", _) => "runtime",
            ("https-listen-port", _) => API_PORT_SETTING,
            ("bind-address", _) => BIND_ADDRESS_SETTING,
            ("data-dir", _) => DATA_DIR_SETTING,
            _ => key,
        };
        let value = if name == "cni" && documents.keys().any(|path| path.ends_with(files::CILIUM)) {
            "cilium".into()
        } else if key == "docker" && value == "true" {
            "docker".into()
        } else {
            value
        };
        if value != default {
            bound.insert(name.to_owned(), BoundSetting { binding, value });
        }
    }
    Configuration { documents, bound }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let lines = Masker::new(FingerprintKey::new(b"key")).config(text);
        lines.iter().map(|line| format!("{}\n", line.shown)).collect()
    }

    #[test]
    fn hides_whatever_is_not_known_to_be_harmless() {
        for text in [
            "token: MARK",
            "unheard-of: MARK",
            "# MARK",
            "debug: true # MARK",
            "log: MARK # secret",
            "etcd-s3-proxy: \"http://me:MARK@proxy\"",
            "etcd-s3-secret-key: >-\n  MARK\n  - MARK",
            "etcd-s3-access-key:\n  - MARK",
            "kubelet-arg:\n- db-password=MARK",
            "kubelet-arg: [max-pods=1, token=MARK]",
            "kube-apiserver-arg:\n  - \"hook=https://example.com/x?sig=MARK\"",
            "{\"token\": \"MARK\"}",
            "vpn-auth: name=tailscale,joinKey=MARK",
        ] {
            assert!(!shown(text).contains("MARK"), "{}", shown(text));
        }
    }

    #[test]
    fn shows_ordinary_settings() {
        let text = "kubelet-arg:\n  - max-pods=200\nsecrets-encryption: true\ntoken-file: /etc/rancher/k3s/token\n";
        assert_eq!(shown(text), text);
    }
}
