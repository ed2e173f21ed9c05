//! What the file says of a node that is added. Its name and host are left out, so that nodes which are alike are shown once.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::config::Node;
use crate::types::document::{Diff, DiffLine, Documents, Line, diff, diff_lines};
use crate::types::secret::FingerprintKey;
use crate::types::stacks::outline::outline;

/// Begins the name of each of these diffs.
pub const NEW_NODE: &str = "new ";

/// Tables that are already masked. Masking is slow, and a pool's nodes have the same table.
pub type MaskedTables = HashMap<Value, Vec<DiffLine>>;

pub fn settings(node: &Node, masked: &mut MaskedTables) -> Vec<Diff> {
    let (tuning, rendered) = (&node.tuning, &node.rendered);
    let mut table = vec![
        ("protect", json!(node.protect.then_some(true))),
        ("labels", json!(node.labels)),
        ("annotations", json!(node.annotations)),
        ("taints", node.taints.iter().map(ToString::to_string).collect()),
        ("host", node.needs.iter().map(ToString::to_string).collect()),
    ];
    // A system's documents are made of the file's settings and nothing else.
    if rendered.system.is_none() {
        let args = tuning.args.iter().map(|(component, flags)| (component.key(), json!(flags)));
        table.extend([
            ("kubelet", json!(tuning.kubelet)),
            ("args", args.collect()),
            ("static_pods", json!(tuning.static_pods)),
        ]);
    }
    let empty = [Value::Null, json!([]), json!({})];
    table.retain(|(_, value)| !empty.contains(value));
    let mut diffs = Vec::new();
    if !table.is_empty() {
        let mask = |table: &Value| diff_lines(&[], &outline(table, &FingerprintKey::new(b"")));
        let lines = masked.entry(table.into_iter().collect()).or_insert_with_key(mask).clone();
        diffs.push(Diff { file: "settings".into(), lines });
    }
    let documents = rendered.configuration.documents.iter().chain(&rendered.files).filter_map(|(path, lines)| {
        let is_whole = rendered.system.is_some() || tuning.files.contains_key(&**path);
        // Of the distribution's own file, the entries that the node's table of settings has.
        let is_set =
            |entry: &&[Line]| entry[0].shown.split_once(':').is_some_and(|(key, _)| node.settings.contains_key(key));
        let entries = lines.chunk_by(|_, next| next.shown.starts_with(' ')).filter(|entry| is_whole || is_set(entry));
        let lines: Arc<[Line]> = entries.flatten().cloned().collect();
        (!lines.is_empty()).then(|| (path.clone(), lines))
    });
    diffs.extend(diff(&Documents::new(), &documents.collect()));
    diffs.into_iter().map(|diff| Diff { file: format!("{NEW_NODE}{}", diff.file), ..diff }).collect()
}
