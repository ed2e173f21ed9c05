//! Kubernetes's rules for labels and taints.

use crate::types::names::is_dns_name;
use crate::types::taint::{Taint, TaintEffect};

fn is_name(text: &str) -> bool {
    let is_end = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_end)
        && text.ends_with(is_end)
        && text.chars().all(|c| is_end(c) || "-_.".contains(c))
}

pub fn key(text: &str) -> Result<String, &'static str> {
    let valid = match text.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix, 253) && is_name(name),
        None => is_name(text),
    };
    valid
        .then(|| text.to_owned())
        .ok_or("use at most 63 letters, digits, `-`, `_` and `.`, after an optional `DOMAIN/`")
}

pub fn value(text: &str) -> Result<String, &'static str> {
    (text.is_empty() || is_name(text))
        .then(|| text.to_owned())
        .ok_or("use at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end")
}

pub fn taint(text: &str) -> Result<Taint, &'static str> {
    const FORM: &str = "write KEY=VALUE:EFFECT, where EFFECT is NoSchedule, PreferNoSchedule or NoExecute";
    let (pair, effect) = text.rsplit_once(':').ok_or(FORM)?;
    let effect = match effect.trim().to_lowercase().as_str() {
        "noschedule" => TaintEffect::NoSchedule,
        "prefernoschedule" => TaintEffect::PreferNoSchedule,
        "noexecute" => TaintEffect::NoExecute,
        _ => return Err(FORM),
    };
    let (name, content) = pair.split_once('=').unwrap_or((pair, ""));
    Ok(Taint { key: key(name.trim())?, value: value(content.trim())?, effect })
}
