//! Puts any text into Markdown so that it stays text.
//!
//! Escaping is not enough: forges turn `@name`, `#1` and addresses into mentions and links after
//! rendering. They leave code alone, so whatever is not a plain word becomes code.

use clusterplan_engine::types::words::printable;

/// Backticks that are more than any run of them in `text`.
pub fn fence(text: &str, at_least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}

pub fn code(text: &str) -> String {
    // A pipe ends a table's cell even inside code, and its escape would show outside a table.
    let text = printable(text).replace('|', "¦");
    let fence = fence(&text, 1);
    let padding = if text.is_empty() || text.contains('`') { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// A sentence of ours, which may quote the user's text and has `backticks` around keys.
pub fn prose(text: &str) -> String {
    let text = printable(text);
    let mut words = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let quoted = rest.strip_prefix('`').and_then(|inside| inside.find('`')).map_or(0, |length| length + 2);
        let end = rest[quoted..].find(' ').map_or(rest.len(), |length| quoted + length);
        words.push(word(&rest[..end]));
        rest = rest[end..].trim_start();
    }
    words.join(" ")
}

/// As many of the lines as fit in `budget` bytes, below the heading.
pub fn fit(heading: String, lines: impl IntoIterator<Item = String>, budget: usize) -> String {
    let cut = format!("\n_Detail was cut to fit {budget} bytes. The answer as text or JSON is whole._\n");
    let mut text = heading;
    for line in lines {
        if text.len() + line.len() + cut.len() > budget {
            return text + &cut;
        }
        text += &line;
    }
    text
}

fn word(text: &str) -> String {
    let opened = text.strip_prefix('(').unwrap_or(text);
    let core = opened.trim_end_matches([',', ';', ':', '.', ')']);
    let is_plain = core.chars().all(|c| c.is_ascii_alphabetic() || c == '\'')
        || core.chars().all(|c| c.is_ascii_digit())
        || core == "K3s";
    if is_plain {
        return text.to_owned();
    }
    let bare = core.strip_prefix('`').and_then(|inside| inside.strip_suffix('`')).unwrap_or(core);
    format!("{}{}{}", &text[..text.len() - opened.len()], code(bare), &opened[core.len()..])
}
