//! Files that only some nodes have. The host keeps a copy of each, under a line that says how it was written.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use clusterplan_engine::config::tuning::{Content, HostFile};
use clusterplan_engine::config::{Node, SettingError};
use clusterplan_engine::types::document::{Documents, HIDDEN, Line};
use clusterplan_engine::types::names::DistributionKind;
use clusterplan_engine::types::outline::{outline, text_lines};
use clusterplan_engine::types::secret::{FingerprintKey, looks_sensitive};

use super::marker;
use super::report::Report;
use crate::local::Secrets;

/// Defines the shell functions that write and report them.
pub const FUNCTIONS: &str = include_str!("scripts/files.sh");

/// It may hold a secret, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct File {
    pub path: String,
    pub mode: u32,
    pub style: Style,
    pub restarts: bool,
    pub text: String,
}

/// How a file is masked.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Style {
    Text,
    Json,
    Secret,
}

const STYLES: [(Style, &str); 3] = [(Style::Text, "text"), (Style::Json, "json"), (Style::Secret, "secret")];

/// Has a service wait for the disk of `data_dir`. Without that, it would start afresh in the empty mount point.
pub fn data_drop_in(node: &Node, service: &str) -> Option<File> {
    Some(File {
        path: format!("/etc/systemd/system/{service}.service.d/95-clusterplan-data.conf"),
        mode: 0o644,
        style: Style::Text,
        restarts: true,
        text: format!("[Unit]\nRequiresMountsFor={}\n", node.data_dir.as_ref()?),
    })
}

/// Masked files, split by whether a change takes a restart.
#[derive(Default)]
pub struct Masked {
    pub restarting: Documents,
    pub live: Documents,
}

impl Masked {
    fn add(&mut self, file: &File, lines: Arc<[Line]>) {
        let documents = if file.restarts { &mut self.restarting } else { &mut self.live };
        documents.insert(file.path.as_str().into(), lines);
    }
}

impl File {
    pub fn json(path: impl Into<String>, value: &serde_json::Value, restarts: bool) -> Self {
        File { path: path.into(), mode: 0o600, style: Style::Json, restarts, text: format!("{value:#}\n") }
    }

    fn lines(&self, key: &FingerprintKey) -> Arc<[Line]> {
        // A host reports lines, so a final newline cannot be told.
        let text = self.text.strip_suffix('\n').unwrap_or(&self.text);
        let content = match (self.style, serde_json::from_str(text)) {
            (Style::Json, Ok(value)) => outline(&value, key),
            (Style::Text, _) => text_lines(text, key).collect(),
            _ => vec![Line { shown: HIDDEN.into(), hidden: Some(key.fingerprint(text)) }],
        };
        std::iter::once(Line::plain(format!("(mode {:04o})", self.mode))).chain(content).collect()
    }

    /// The file in the host's copy, and whether it has been applied.
    fn parse(path: &str, copy: &str) -> Option<(Self, bool)> {
        let (heading, text) = copy.split_once('\n')?;
        let [effect, style, mode] = heading.split(' ').collect::<Vec<_>>()[..] else { return None };
        let (style, _) = STYLES.into_iter().find(|(_, name)| *name == style)?;
        let written = u32::from_str_radix(mode, 8).ok();
        let file = File {
            path: path.into(),
            mode: written.unwrap_or(0),
            style,
            restarts: effect == "restart",
            text: text.into(),
        };
        Some((file, written.is_some()))
    }
}

pub fn static_pod_file(folder: &str, name: &str) -> String {
    format!("{folder}/clusterplan-{name}.json")
}

pub fn static_pods(node: &Node, folder: &str) -> impl Iterator<Item = File> {
    node.tuning.static_pods.iter().map(move |(name, pod)| File::json(static_pod_file(folder, name), pod, false))
}

/// Adds the node's `files`. No path may begin with one that the distribution has `reserved`, in which `$` is the end.
pub fn add_declared(
    files: &mut Vec<File>,
    node: &Node,
    secrets: &Secrets,
    (reserved, owner): (&[&str], DistributionKind),
    is_read_at_start: impl Fn(&str) -> bool,
) -> Result<(), SettingError> {
    for (path, HostFile { content, mode, restarts }) in &node.tuning.files {
        let mut starts = reserved.iter().chain(&[marker::FOLDER, "/proc/", "/sys/", "/dev/"]);
        if starts.any(|start| format!("{path}$").starts_with(start)) || files.iter().any(|file| file.path == *path) {
            return Err(SettingError::new(
                "",
                format!("{path} cannot be in `files`"),
                format!("clusterplan, {owner} or the kernel writes it"),
            ));
        }
        let (style, text) = match content {
            // Such files, `.pgpass` for one, have no word in front of a password.
            Content::Text(text) if path.rsplit('/').next().is_some_and(looks_sensitive) => {
                (Style::Secret, text.to_string())
            }
            Content::Text(text) => (Style::Text, text.to_string()),
            Content::Secret(secret) => (
                Style::Secret,
                secrets.reveal(secret).map_err(|cause| SettingError::lacking_secret("", "a secret", &cause))? + "\n",
            ),
        };
        files.push(File {
            path: path.clone(),
            mode: *mode,
            style,
            restarts: restarts.unwrap_or_else(|| is_read_at_start(path)),
            text,
        });
    }
    Ok(())
}

/// A line for each, as the scripts take them.
pub fn listing(files: &[File]) -> String {
    let line = |file: &File| {
        let style = STYLES.iter().find(|(style, _)| *style == file.style).map_or("", |(_, name)| name);
        let effect = if file.restarts { "restart" } else { "live" };
        format!("{} {effect} {style} {:o} {}\n", file.path, file.mode, BASE64_STANDARD.encode(&file.text))
    };
    files.iter().map(line).collect()
}

/// The lines of each file, masked under one key. Thousands of nodes may have the same file.
#[derive(Default)]
pub struct SharedLines(Mutex<HashMap<File, Arc<[Line]>>>);

impl SharedLines {
    pub fn mask(&self, files: &[File], key: &FingerprintKey) -> Masked {
        let (mut masked, mut known) = (Masked::default(), crate::util::lock(&self.0));
        for file in files {
            masked.add(file, Arc::clone(known.entry(file.clone()).or_insert_with(|| file.lines(key))));
        }
        masked
    }
}

/// The files as they were last applied, and as they are. Only lines that we wrote, or would write, are shown.
pub fn read(report: &Report<'_>, node: Option<&Node>, key: &FingerprintKey) -> (Masked, Masked) {
    let wanted: Vec<_> =
        node.iter().flat_map(|node| [&node.rendered.configuration.documents, &node.rendered.files]).collect();
    let (mut applied, mut on_disk) = (Masked::default(), Masked::default());
    for path in report.all("extra") {
        let copy = report.file(&format!("{}/files/{}", marker::FOLDER, path.replace('/', "%")));
        let Some((file, was_applied)) = copy.and_then(|copy| File::parse(path, &copy)) else { continue };
        let written = file.lines(key);
        if let Some(mode) = report.one(&format!("mode{path}")).and_then(|mode| u32::from_str_radix(mode, 8).ok()) {
            let present = File { mode, text: report.file(path).unwrap_or_default(), ..file.clone() };
            let known = wanted.iter().filter_map(|documents| documents.get(*path)).chain([&written]);
            let known: HashSet<&Line> = known.flat_map(|lines| lines.iter()).collect();
            let lines = present.lines(key);
            let lines = lines.iter().enumerate().map(|(number, line)| match number == 0 || known.contains(line) {
                true => line.clone(),
                false => line.concealed("", key),
            });
            // Writing a unit again starts it again.
            let stopped = report.one(&format!("stopped{path}")).map(|_| Line::plain("(its service is stopped)"));
            on_disk.add(&file, lines.chain(stopped).collect());
        }
        if was_applied {
            applied.add(&file, written);
        }
    }
    (applied, on_disk)
}
